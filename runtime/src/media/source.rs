//! What a request says about its media, and where that media may come from.

use std::path::PathBuf;

use d3pack_base::{Error, Result};

use super::RgbImage;
use crate::json::Json;
use crate::limits::{LOCAL_MEDIA, MediaLimits, SERVER_MEDIA};

/// Where a request's images and videos may come from. No policy fetches a URL.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MediaPolicy {
    /// Data URLs, and any path, taken from this folder if relative. For requests that you trust.
    Files(PathBuf),
    /// Only the data URLs that upstream's server takes, within its limits. For other people's requests.
    DataUrls,
}

impl Default for MediaPolicy {
    /// Files, from the current folder.
    fn default() -> Self {
        Self::Files(PathBuf::new())
    }
}

impl MediaPolicy {
    /// The largest media that this policy lets in.
    pub fn limits(&self) -> MediaLimits {
        match self {
            Self::Files(_) => LOCAL_MEDIA,
            Self::DataUrls => SERVER_MEDIA,
        }
    }
}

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
    pub policy: MediaPolicy,
}

impl Sources {
    pub fn parse(images: Json, videos: Json) -> Result<Self> {
        let images = list(images, "images", parse_image)?;
        let videos = list(videos, "videos", |video, name| match video {
            Json::String(text) => Ok(VideoSource::Named(text)),
            Json::Array(_) => list(video, name, parse_image).map(VideoSource::Frames),
            other => Err(Error::input(format!("{name} is {}, not a video", other.sort()))
                .with_hint("give a path, a data URL or an array of images")),
        })?;
        Ok(Self { images, videos, policy: MediaPolicy::default() })
    }

    pub fn is_empty(&self) -> bool {
        self.images.is_empty() && self.videos.is_empty()
    }

    pub fn add_image(&mut self, image: RgbImage) {
        self.images.push(ImageSource::Decoded(image));
    }

    pub fn add_frames(&mut self, frames: impl IntoIterator<Item = RgbImage>) {
        self.videos.push(VideoSource::Frames(frames.into_iter().map(ImageSource::Decoded).collect()));
    }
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
