//! A video as Box and Track read it: at a steady rate, in windows that each go into a state of their own.

use std::collections::BTreeSet;
use std::env;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use d3pack_base::{IoContext, Result};
use d3pack_registry::BundleConfig;

use super::ffmpeg::{self, Timing};
use super::pixels::Size;
use super::resize::resize;
use super::sizing::{self, MIN_SAMPLED_FRAMES};
use super::{Frames, Grid, RgbImage, Sources, Visual, check_bucket, video};
use crate::limits::{MAX_SAMPLED_FRAMES, MAX_TRACKED_SECONDS};

/// The frames of a request's only video that some rates need.
pub(crate) struct Footage {
    timing: Timing,
    /// `None` when the video is too long to be read.
    spool: Option<Arc<Spool>>,
}

/// Resized frames in a temporary file, since five minutes of them can take 700 MB.
struct Spool {
    file: File,
    size: Size,
    /// Each frame's index in the video, ascending.
    indices: Vec<usize>,
}

/// Some frames of a spool, by their places in it.
#[derive(Clone)]
pub(super) struct Spooled(Arc<Spool>, Vec<usize>);

impl Footage {
    pub fn read(sources: &Sources, rates: &BTreeSet<usize>, config: &BundleConfig) -> Result<Self> {
        let folder = env::temp_dir();
        let mut file = tempfile::tempfile().writing(&folder)?;
        let (mut footage, mut indices) = (Self { timing: Timing::default(), spool: None }, Vec::new());
        let (mut original, mut size) = (None, None);
        let choose = |timing @ Timing { frames, fps, .. }| {
            footage.timing = timing;
            let needed = rates.iter().filter(|_| !footage.is_too_long());
            let needed: BTreeSet<_> =
                needed.flat_map(|&rate| sizing::sample_moments(frames, fps, rate)).collect();
            needed.into_iter().collect()
        };
        video::pick(sources, 0, choose, |index, frame| {
            // From four frames on, which every window has, the size does not depend on their number.
            let resized = sizing::frame_size(video::same_size(&mut original, &frame)?, MAX_SAMPLED_FRAMES)?;
            check_bucket(Grid::of(resized), config)?;
            size = Some(resized);
            indices.push(index);
            file.write_all(resize(&frame, resized).pixels()).writing(&folder)
        })?;
        if !footage.is_too_long() {
            let size = size.ok_or_else(|| ffmpeg::no_frames().at("videos[0]"))?;
            footage.spool = Some(Arc::new(Spool { file, size, indices }));
        }
        Ok(footage)
    }

    pub fn seconds(&self) -> f64 {
        self.timing.frames as f64 / self.timing.fps
    }

    fn is_too_long(&self) -> bool {
        self.seconds() > MAX_TRACKED_SECONDS as f64
    }

    /// In time order; none for a video that is too long. Frames that did not decode are left out.
    pub fn windows(&self, rate: usize) -> Vec<Visual> {
        let (Timing { frames, fps, is_hdr }, Some(spool)) = (self.timing, &self.spool) else {
            return Vec::new();
        };
        let places: Vec<_> = sizing::sample_moments(frames, fps, rate)
            .filter_map(|index| spool.indices.binary_search(&index).ok())
            .collect();
        let seconds = |place: usize| spool.indices[place] as f64 / fps;
        let window = |places: &[usize]| {
            let mut padded = places.to_vec();
            padded.resize(places.len().next_multiple_of(2).max(MIN_SAMPLED_FRAMES), places[places.len() - 1]);
            Visual {
                grid: Grid::of(spool.size),
                is_hdr,
                times: Some(
                    padded.chunks_exact(2).map(|pair| (seconds(pair[0]) + seconds(pair[1])) / 2.0).collect(),
                ),
                frames: Frames::Spooled(Spooled(Arc::clone(spool), padded)),
            }
        };
        places.chunks(MAX_SAMPLED_FRAMES).map(window).collect()
    }
}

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
