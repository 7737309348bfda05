//! A request's images and videos, from their sources to patches.

mod child;
mod decoded;
mod ffmpeg;
mod locate;
mod pixels;
mod resize;
mod sizing;
mod source;
mod still;
#[cfg(test)]
mod tests;
mod video;

use std::iter;

use d3pack_base::{Error, Result};
use d3pack_registry::BundleConfig;
use d3pack_registry::bundle_config::Image;

use crate::limits::{MAX_IMAGES, MAX_VIDEO_TOKENS, MAX_VIDEOS};
use crate::prompt::buckets_serving;
pub(crate) use pixels::Grid;
pub use pixels::RgbImage;
pub use source::MediaPolicy;
pub(crate) use source::Sources;
use source::VideoSource;

pub(crate) const IMAGE_PAD: &str = "<|image_pad|>";
pub(crate) const VIDEO_PAD: &str = "<|video_pad|>";
const VISION_START: &str = "<|vision_start|>";
const VISION_END: &str = "<|vision_end|>";

/// An image or a video, at the size that the model sees.
pub(crate) struct Visual {
    pub grid: Grid,
    /// Two for each segment. An image is its own pair.
    frames: Vec<RgbImage>,
    /// The time of each pair in seconds; `None` for an image.
    times: Option<Vec<f64>>,
}

impl Visual {
    /// How many grids the tower is given: one for an image, and one for each pair of a video.
    pub fn segments(&self) -> usize {
        self.frames.len() / 2
    }

    /// Its place in the prompt, with a single pad token for each segment.
    pub fn markers(&self) -> String {
        let pair = |time| format!("<{time:.1} seconds>{VISION_START}{VIDEO_PAD}{VISION_END}");
        let inside =
            self.times.as_ref().map_or(IMAGE_PAD.into(), |times| times.iter().map(pair).collect::<String>());
        format!("{VISION_START}{inside}{VISION_END}")
    }

    pub fn patches(&self, image: &Image) -> Vec<f32> {
        pixels::patches(&self.frames, self.grid, image)
    }
}

/// The pad token and the grid of every segment, in prompt order.
pub(crate) fn grids(visuals: &[Visual], config: &BundleConfig) -> impl Iterator<Item = (u32, Grid)> {
    visuals.iter().flat_map(|visual| {
        let pad = if visual.times.is_some() { config.d3pack.video_token_id } else { config.image_token_id };
        iter::repeat_n((pad, visual.grid), visual.segments())
    })
}

/// Reads and resizes the images and then the videos. An error names the one at fault.
pub(crate) fn load(sources: &Sources, config: &BundleConfig) -> Result<Vec<Visual>> {
    let Sources { images, videos, policy } = sources;
    if !sources.is_empty() && config.vision.is_none() {
        return Err(Error::input(format!(
            "{} reads only text, but the request has media",
            config.model_name
        ))
        .with_hint("leave out `images` and `videos`, or use a model with a vision tower"));
    }
    for (count, limit, name) in [(images.len(), MAX_IMAGES, "images"), (videos.len(), MAX_VIDEOS, "videos")] {
        if count > limit {
            return Err(Error::input(format!("the request has {count} {name}, over the limit of {limit}"))
                .with_hint("spread them over several requests"));
        }
    }
    let mut visuals = Vec::new();
    for (index, source) in images.iter().enumerate() {
        let visual = still::read(source, policy, |image| from_image(&image, config));
        visuals.push(visual.map_err(|error| error.at(format_args!("images[{index}]")))?);
    }
    let mut video_tokens = 0;
    for (index, source) in videos.iter().enumerate() {
        let name = format!("videos[{index}]");
        let mut admit = |visual: Visual| {
            video_tokens += visual.segments() * visual.grid.tokens();
            check_video_budget(video_tokens)?;
            check_bucket(visual.grid, config).map(|()| visual)
        };
        let visual = match source {
            VideoSource::Named(source) => video::read(source, policy, admit),
            VideoSource::Frames(frames) => admit(video::from_frames(frames, &name, policy)?),
        };
        visuals.push(visual.map_err(|error| error.at(name))?);
    }
    Ok(visuals)
}

fn from_image(image: &RgbImage, config: &BundleConfig) -> Result<Visual> {
    let size = sizing::image_size(image.size, &config.image)?;
    let grid = Grid::of(size);
    check_bucket(grid, config)?;
    Ok(Visual { grid, frames: vec![resize::resize(image, size); 2], times: None })
}

fn check_bucket(grid: Grid, config: &BundleConfig) -> Result<()> {
    let (patches, largest) = (grid.patches(), config.vision_buckets.last());
    let has_no_graphs = config.graphs().next().is_none();
    if has_no_graphs || largest.is_some_and(|&largest| patches <= largest) {
        return Ok(());
    }
    let bundle = match largest {
        Some(largest) => format!("the bundle's largest vision graph takes {largest}"),
        None => "the bundle has no vision graph".into(),
    };
    let buckets = buckets_serving(&config.vision_buckets, patches);
    Err(Error::input(format!("it needs {patches} patches, but {bundle}; `--patches {buckets}` would serve"))
        .with_hint("convert the model again with that option, or scale the picture down yourself"))
}

fn check_video_budget(tokens: usize) -> Result<()> {
    if tokens > MAX_VIDEO_TOKENS {
        let message =
            format!("the videos up to here take {tokens} tokens, over the limit of {MAX_VIDEO_TOKENS}");
        return Err(Error::input(message).with_hint("send fewer or shorter videos"));
    }
    Ok(())
}
