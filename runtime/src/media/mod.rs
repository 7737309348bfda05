//! A request's images and videos, from their sources to patches.

mod adjusted;
mod buffer;
mod child;
mod decoded;
mod draw;
mod ffmpeg;
mod hdr;
mod heif;
mod heif_boxes;
mod locate;
mod metadata;
mod pixels;
mod probe;
mod raster;
mod resize;
mod sizing;
mod source;
mod still;
#[cfg(test)]
mod tests;
mod timeline;
mod video;
mod visual;
mod windows;

use d3pack_base::{Error, Fault, Result};
use d3pack_registry::BundleConfig;
use source::{ImageSource, VideoSource};
use visual::{Frames, check_bucket};

use crate::limits::{MAX_IMAGES, MAX_VIDEO_TOKENS, MAX_VIDEOS};
pub use buffer::{PixelBuffer, Samples};
pub use child::DECODERS;
pub use draw::Drawing;
pub use locate::MediaPolicy;
pub use pixels::RgbImage;
pub(crate) use pixels::{Grid, content_hash, patches};
pub(crate) use source::Sources;
pub(crate) use visual::{Visual, grids, image_markers};
pub(crate) use windows::Footage;

/// Refuses media that a model cannot take whatever it holds.
pub(crate) fn check_counts(sources: &Sources, config: &BundleConfig) -> Result<()> {
    let counts = [
        (sources.images.len(), MAX_IMAGES, "images"),
        (sources.videos.len(), MAX_VIDEOS, "videos"),
        (sources.assets.len(), MAX_IMAGES, "assets"),
    ];
    for (count, limit, name) in counts {
        if count > 0 && config.vision.is_none() {
            let message = format!("{} reads only text, but the request has media", config.model_name);
            return Err(Error::input(message)
                .with_hint(format!("leave out `{name}`, or use a model with a vision tower"))
                .because(Fault::NoVisionTower));
        }
        if count > limit {
            return Err(Error::input(format!("the request has {count} {name}, over the limit of {limit}"))
                .with_hint("spread them over several requests")
                .because(Fault::OverLimit { unit: name, limit: limit as u64 }));
        }
    }
    Ok(())
}

/// How far a request's media is read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Depth {
    /// Only the images' sizes. The visuals have no pixels, and serve only to count tokens.
    Headers,
    Pixels,
}

/// Reads and resizes the request's `images`. An error names the one at fault.
pub(crate) fn load_images(sources: &Sources, config: &BundleConfig, depth: Depth) -> Result<Vec<Visual>> {
    let load = |(index, source)| {
        load_image(source, sources, config, depth).map_err(|error| error.at(format_args!("images[{index}]")))
    };
    sources.images.iter().enumerate().map(load).collect()
}

/// The same for one asset.
pub(crate) fn load_asset(
    sources: &Sources,
    index: usize,
    config: &BundleConfig,
    depth: Depth,
) -> Result<Visual> {
    let (reference, image) =
        sources.assets.get_index(index).expect("the index is of one of these references");
    load_image(image, sources, config, depth).map_err(|error| error.at(source::asset_name(reference)))
}

/// The same for the videos, each sampled as a whole.
pub(crate) fn load_videos(sources: &Sources, config: &BundleConfig) -> Result<Vec<Visual>> {
    let mut visuals = Vec::new();
    let mut video_tokens = 0;
    for (index, source) in sources.videos.iter().enumerate() {
        let name = format!("videos[{index}]");
        let mut admit = |visual: Visual| {
            video_tokens += visual.segments() * visual.grid.tokens();
            check_video_budget(video_tokens)?;
            check_bucket(visual.grid, config).map(|()| visual)
        };
        let visual = match source {
            VideoSource::Named(source) => video::open(source, sources, |video| admit(video::sample(video)?)),
            VideoSource::Frames(frames) => admit(video::from_frames(frames, &name, sources)?),
        };
        visuals.push(visual.map_err(|error| error.at(name))?);
    }
    Ok(visuals)
}

fn load_image(
    source: &ImageSource,
    sources: &Sources,
    config: &BundleConfig,
    depth: Depth,
) -> Result<Visual> {
    let visual = |original, image: Option<RgbImage>| {
        let size = sizing::image_size(original, &config.image)?;
        let grid = Grid::of(size);
        check_bucket(grid, config)?;
        let frames = image.map(|image| vec![resize::resize(&image, size); 2]).unwrap_or_default();
        Ok(Visual { grid, frames: Frames::Held(frames), times: None })
    };
    match depth {
        Depth::Headers => {
            visual(still::size(source, sources).ok_or_else(|| Error::input("it has no size"))?, None)
        }
        Depth::Pixels => still::read(source, sources, |image| visual(image.size, Some(image))),
    }
}

fn check_video_budget(tokens: usize) -> Result<()> {
    if tokens > MAX_VIDEO_TOKENS {
        let message =
            format!("the videos up to here take {tokens} tokens, over the limit of {MAX_VIDEO_TOKENS}");
        return Err(Error::input(message)
            .with_hint("send fewer or shorter videos")
            .because(Fault::OverLimit { unit: "video tokens", limit: MAX_VIDEO_TOKENS as u64 }));
    }
    Ok(())
}
