//! An image or a video as the model sees it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::{env, iter};

use d3pack_base::{Error, Fault, IoContext, Result};
use d3pack_registry::BundleConfig;

use super::pixels::{Grid, RgbImage, Size};
use crate::limits::buckets_serving;

const IMAGE_PAD: &str = "<|image_pad|>";
const VIDEO_PAD: &str = "<|video_pad|>";
const VISION_START: &str = "<|vision_start|>";
const VISION_END: &str = "<|vision_end|>";

/// An image or a video, at the size that the model sees. Clones share their pixels.
#[derive(Clone)]
pub(crate) struct Visual {
    pub grid: Grid,
    pub(super) frames: Frames,
    /// The time of each pair in seconds; `None` for an image.
    pub(super) times: Option<Vec<f64>>,
}

/// Two for each segment. An image is its own pair.
#[derive(Clone)]
pub(super) enum Frames {
    Held(Vec<RgbImage>),
    Spooled(Spooled),
}

impl Visual {
    /// How many grids the tower is given: one for an image, and one for each pair of a video.
    pub fn segments(&self) -> usize {
        self.times.as_ref().map_or(1, Vec::len)
    }

    /// The time of each pair of a video, in seconds.
    pub fn times(&self) -> &[f64] {
        self.times.as_deref().unwrap_or_default()
    }

    /// Its place in the prompt, with a single pad token for each segment.
    pub fn markers(&self) -> String {
        let Some(times) = &self.times else { return image_markers() };
        let pair = |time| format!("<{time:.1} seconds>{VISION_START}{VIDEO_PAD}{VISION_END}");
        format!("{VISION_START}{}{VISION_END}", times.iter().map(pair).collect::<String>())
    }

    /// The two frames of each segment.
    pub fn pairs(&self) -> Result<Vec<[RgbImage; 2]>> {
        Ok(self.frames()?.as_chunks().0.into())
    }

    pub(super) fn frames(&self) -> Result<Vec<RgbImage>> {
        match &self.frames {
            Frames::Held(frames) => Ok(frames.clone()),
            Frames::Spooled(spooled) => spooled.read(),
        }
    }
}

/// An image's place in the prompt, with a single pad token.
pub(crate) fn image_markers() -> String {
    format!("{VISION_START}{IMAGE_PAD}{VISION_END}")
}

/// The pad token and the grid of every segment, in prompt order.
pub(crate) fn grids(visuals: &[Visual], config: &BundleConfig) -> impl Iterator<Item = (u32, Grid)> {
    visuals.iter().flat_map(|visual| {
        let pad = if visual.times.is_some() { config.d3pack.video_token_id } else { config.image_token_id };
        iter::repeat_n((pad, visual.grid), visual.segments())
    })
}

pub(super) fn check_bucket(grid: Grid, config: &BundleConfig) -> Result<()> {
    let patches = grid.patches();
    let largest = config.vision_buckets.last();
    let has_no_graphs = config.graphs().next().is_none();
    if has_no_graphs || largest.is_some_and(|&largest| patches <= largest) {
        return Ok(());
    }
    let bundle = match largest {
        Some(largest) => format!("the bundle's largest vision graph takes {largest}"),
        None => "the bundle has no vision graph".into(),
    };
    let buckets = buckets_serving(&config.vision_buckets, patches);
    Err(Error::input(format!("it needs {patches} patches, but {bundle}"))
        .with_hint(format!("convert the model again with `--patches {buckets}`"))
        .because(Fault::PictureTooLarge { patches, largest: largest.copied() }))
}

/// Resized frames in a temporary file, since five minutes of them can take 700 MB.
pub(super) struct Spool {
    pub file: File,
    pub size: Size,
    /// Each frame's index in the video, ascending.
    pub indices: Vec<usize>,
}

/// Some frames of a spool, by their places in it.
#[derive(Clone)]
pub(super) struct Spooled(pub Arc<Spool>, pub Vec<usize>);

impl Spooled {
    pub fn read(&self) -> Result<Vec<RgbImage>> {
        let Spool { file, size, .. } = &*self.0;
        let frame = |&place: &usize| {
            let mut pixels = vec![0; 3 * size.width * size.height];
            let offset = (place * pixels.len()) as u64;
            file.read_exact_at(&mut pixels, offset).reading(&env::temp_dir())?;
            RgbImage::new(size.width, size.height, pixels)
        };
        self.1.iter().map(frame).collect()
    }
}
