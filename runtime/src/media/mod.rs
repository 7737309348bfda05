//! A request's images and videos, from their sources to patches.

mod pixels;
mod source;

use std::iter;

use d3pack_base::{Error, Result};
use d3pack_registry::BundleConfig;
use d3pack_registry::bundle_config::Image;

pub(crate) use pixels::Grid;
pub use pixels::RgbImage;
pub use source::MediaPolicy;
pub(crate) use source::Sources;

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

pub(crate) fn load(sources: &Sources, _config: &BundleConfig) -> Result<Vec<Visual>> {
    if sources.is_empty() { Ok(Vec::new()) } else { Err(Error::input("this runtime reads only text")) }
}
