//! A video as Box and Track read it: at a steady rate, in windows that each go into a state of their own.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use d3pack_base::{IoContext, Result};
use d3pack_registry::BundleConfig;

use super::ffmpeg::FrameSink;
use super::pixels::Size;
use super::resize::resize;
use super::sizing::{self, MIN_SAMPLED_FRAMES};
use super::timeline::{Sample, Timeline};
use super::visual::{Frames, Spool, Spooled, Visual, check_bucket};
use super::{Grid, RgbImage, Sources, video};
use crate::limits::{MAX_SAMPLED_FRAMES, MAX_TRACKED_SECONDS};

/// The frames of a request's only video that some rates need.
pub(crate) struct Footage {
    seconds: f64,
    /// By rate.
    moments: BTreeMap<usize, Vec<Sample>>,
    /// `None` when the video is too long to be read.
    spool: Option<Arc<Spool>>,
}

/// Footage while it is being read.
struct Spooler<'a> {
    rates: &'a BTreeSet<usize>,
    config: &'a BundleConfig,
    footage: Footage,
    original: Option<Size>,
    spool: Spool,
}

impl FrameSink for Spooler<'_> {
    fn choose(&mut self, timeline: &Timeline) -> Vec<usize> {
        let rates = self.rates.iter().filter(|_| timeline.seconds() <= MAX_TRACKED_SECONDS as f64);
        self.footage.seconds = timeline.seconds();
        self.footage.moments = rates.map(|&rate| (rate, timeline.moments(rate))).collect();
        self.spool.indices.clear();
        self.footage.moments.values().flatten().map(|sample| sample.frame).collect()
    }

    fn take(&mut self, index: usize, frame: RgbImage) -> Result<()> {
        let Spool { file, size, indices } = &mut self.spool;
        // From four frames on, which every window has, the size does not depend on their number.
        *size = sizing::frame_size(video::same_size(&mut self.original, &frame)?, MAX_SAMPLED_FRAMES)?;
        check_bucket(Grid::of(*size), self.config)?;
        let resized = resize(&frame, *size);
        let offset = (indices.len() * resized.pixels().len()) as u64;
        indices.push(index);
        file.write_all_at(resized.pixels(), offset).writing(&env::temp_dir())
    }
}

impl Footage {
    pub fn read(sources: &Sources, rates: &BTreeSet<usize>, config: &BundleConfig) -> Result<Self> {
        let file = tempfile::tempfile().writing(&env::temp_dir())?;
        let spool = Spool { file, size: Size { width: 0, height: 0 }, indices: Vec::new() };
        let footage = Self { seconds: 0.0, moments: BTreeMap::new(), spool: None };
        let mut spooler = Spooler { rates, config, footage, original: None, spool };
        video::pick(sources, 0, &mut spooler)?;
        let Spooler { footage, spool, .. } = spooler;
        Ok(Self { spool: (!spool.indices.is_empty()).then(|| Arc::new(spool)), ..footage })
    }

    pub fn seconds(&self) -> f64 {
        self.seconds
    }

    /// In time order; none for a video that is too long.
    pub fn windows(&self, rate: usize) -> Vec<Visual> {
        let Some((moments, spool)) = self.moments.get(&rate).zip(self.spool.as_ref()) else {
            return Vec::new();
        };
        let place = |sample: &Sample| spool.indices.partition_point(|&index| index < sample.frame);
        let window = |samples: &[Sample]| {
            let mut padded = samples.to_vec();
            padded.resize(
                samples.len().next_multiple_of(2).max(MIN_SAMPLED_FRAMES),
                samples[samples.len() - 1],
            );
            Visual {
                grid: Grid::of(spool.size),
                times: Some(video::pair_times(&padded)),
                frames: Frames::Spooled(Spooled(Arc::clone(spool), padded.iter().map(place).collect())),
            }
        };
        moments.chunks(MAX_SAMPLED_FRAMES).map(window).collect()
    }
}
