//! What a request says about its media.

use d3pack_base::hash::{FileDigest, sha256_hex};
use d3pack_base::{Error, Result, Silent};
use indexmap::IndexMap;

use super::RgbImage;
use super::locate::{self, Location, MediaPolicy};
use crate::Cancellation;
use crate::limits::MAX_REFERENCE_BYTES;
use crate::request::json::Json;

#[derive(Clone, Debug)]
pub(super) enum ImageSource {
    /// A path or a data URL.
    Named(String),
    Decoded(RgbImage),
}

#[derive(Clone, Debug)]
pub(super) enum VideoSource {
    Named(String),
    Frames(Vec<ImageSource>),
}

/// A request's media, not yet read.
#[derive(Clone, Debug)]
pub(crate) struct Sources {
    pub(super) images: Vec<ImageSource>,
    pub(super) videos: Vec<VideoSource>,
    /// By reference.
    pub(super) assets: IndexMap<String, ImageSource>,
    pub policy: MediaPolicy,
    pub cancellation: Cancellation,
    /// Only requests of the same client share the tower's output.
    pub client: u64,
}

impl Sources {
    pub fn parse(images: Json, videos: Json, assets: Json) -> Result<Self> {
        let images = list(images, "images", parse_image)?;
        let videos = list(videos, "videos", |video, name| match video {
            Json::String(text) => Ok(VideoSource::Named(text)),
            Json::Array(_) => list(video, name, parse_image).map(VideoSource::Frames),
            other => Err(Error::input(format!("{name} is {}, not a video", other.sort()))
                .with_hint("give a path, a data URL or an array of images")),
        })?;
        let assets = match assets {
            Json::Null => IndexMap::new(),
            Json::Object(entries) => {
                let parse = |(reference, image): (String, _)| {
                    parse_image(image, &asset_name(&reference)).map(|image| (reference, image))
                };
                entries.into_iter().map(parse).collect::<Result<_>>()?
            }
            other => {
                return Err(Error::input(format!("`assets` must be an object, not {}", other.sort()))
                    .with_hint("give each image under the reference by which the text names it"));
            }
        };
        Ok(Self {
            images,
            videos,
            assets,
            policy: MediaPolicy::default(),
            cancellation: Cancellation::default(),
            client: 0,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.images.is_empty() && self.videos.is_empty() && self.assets.is_empty()
    }

    pub fn image_count(&self) -> usize {
        self.images.len()
    }

    pub fn video_count(&self) -> usize {
        self.videos.len()
    }

    /// An asset's index is its place here.
    pub fn references(&self) -> Vec<&str> {
        self.assets.keys().map(String::as_str).collect()
    }

    /// By their places among the references.
    pub fn keep_assets(&mut self, places: &[usize]) {
        let mut all = 0..;
        self.assets.retain(|_, _| all.next().is_some_and(|place| places.contains(&place)));
    }

    pub fn has_video_file(&self) -> bool {
        self.videos.iter().any(|video| matches!(video, VideoSource::Named(_)))
    }

    /// Every path and data URL, as it was written.
    pub fn names(&self) -> Vec<&str> {
        let mut names = Vec::new();
        let mut images = Vec::from_iter(self.images.iter().chain(self.assets.values()));
        for video in &self.videos {
            match video {
                VideoSource::Named(name) => names.push(name.as_str()),
                VideoSource::Frames(frames) => images.extend(frames),
            }
        }
        for image in images {
            if let ImageSource::Named(name) = image {
                names.push(name);
            }
        }
        names
    }

    /// Each item's place in the request, with the SHA-256 of its content.
    pub fn hashes(&self) -> Result<Vec<(String, String)>> {
        let policy = &self.policy;
        let limits = self.policy.limits();
        let of_named = |name: &str, types, limit| match locate::locate(name, policy, types, limit)? {
            Location::Bytes(bytes) => Ok(sha256_hex(&bytes)),
            Location::File(path) => FileDigest::of_file(&path, &Silent).map(|file| file.sha256),
        };
        let of_image = |image: &ImageSource| match image {
            ImageSource::Named(name) => of_named(name, locate::IMAGE_TYPES, limits.image_bytes),
            ImageSource::Decoded(image) => Ok(format!("{} {}", image.size.width, sha256_hex(&image.pixels))),
        };
        let of_video = |video: &VideoSource| match video {
            VideoSource::Named(name) => of_named(name, locate::VIDEO_TYPES, limits.video_bytes),
            VideoSource::Frames(frames) => frames.iter().map(of_image).collect(),
        };
        let images = self
            .images
            .iter()
            .enumerate()
            .map(|(index, image)| (format!("images[{index}]"), of_image(image)));
        let videos = self
            .videos
            .iter()
            .enumerate()
            .map(|(index, video)| (format!("videos[{index}]"), of_video(video)));
        let assets = self.assets.iter().map(|(reference, image)| (asset_name(reference), of_image(image)));
        images
            .chain(videos)
            .chain(assets)
            .map(|(place, hash)| Ok((place.clone(), hash.map_err(|error| error.at(place))?)))
            .collect()
    }

    pub fn add_asset(&mut self, reference: String, image: RgbImage) {
        self.assets.insert(reference, ImageSource::Decoded(image));
    }

    pub fn add_image(&mut self, image: RgbImage) {
        self.images.push(ImageSource::Decoded(image));
    }

    pub fn add_frames(&mut self, frames: impl IntoIterator<Item = RgbImage>) {
        self.videos.push(VideoSource::Frames(frames.into_iter().map(ImageSource::Decoded).collect()));
    }
}

/// How an error names an asset. The reference may not have been checked yet, so it is cut short.
pub(super) fn asset_name(reference: &str) -> String {
    format!("assets[{:?}]", &reference[..reference.floor_char_boundary(MAX_REFERENCE_BYTES)])
}

fn list<T>(value: Json, name: &str, parse: impl Fn(Json, &str) -> Result<T>) -> Result<Vec<T>> {
    match value {
        Json::Null => Ok(Vec::new()),
        Json::Array(items) => items
            .into_iter()
            .enumerate()
            .map(|(index, item)| parse(item, &format!("{name}[{index}]")))
            .collect(),
        other => Err(Error::input(format!("`{name}` must be an array, not {}", other.sort()))
            .with_hint("put even a single item in square brackets")),
    }
}

fn parse_image(image: Json, name: &str) -> Result<ImageSource> {
    match image {
        Json::String(text) => Ok(ImageSource::Named(text)),
        other => Err(Error::input(format!("{name} is {}, not an image", other.sort()))
            .with_hint("give a path or a data URL")),
    }
}
