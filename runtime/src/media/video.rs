//! Samples a video or a list of frames, and pairs the frames up.

use std::env;
use std::io::{Read, Write};
use std::path::Path;

use d3pack_base::{Error, IoContext, Result, files};

use super::ffmpeg::{FrameSink, VIDEO_HINT, Video};
use super::locate::{self, Location};
use super::pixels::Size;
use super::resize::resize;
use super::source::{ImageSource, VideoSource};
use super::timeline::{Sample, Timeline};
use super::visual::{Frames, Visual};
use super::{Grid, RgbImage, Sources, heif_boxes, sizing, still};
use crate::limits::VIDEO_FRAMES_PER_SECOND;

/// Opens a video for `work`. An error of either names the file, where there is one.
pub(super) fn open<T>(name: &str, sources: &Sources, work: impl FnOnce(&Video) -> Result<T>) -> Result<T> {
    let run = |path: &Path, start: &[u8], length: u64| match files::impostor(start) {
        Some(what) => Err(Error::input(format!("it is {what}, not a video")).with_hint(VIDEO_HINT)),
        None if heif_boxes::is_heif(start) => Err(Error::input("it is a HEIC or AVIF image, not a video")
            .with_hint("give it under `images`; convert an animated one to MP4")),
        None => work(&Video::open(path, is_whole_riff(start, length), sources)?),
    };
    let limit = sources.policy.limits().video_bytes;
    match locate::locate(name, &sources.policy, locate::VIDEO_TYPES, limit)? {
        Location::File(path) => {
            let file = files::open(&path)?;
            let mut start = Vec::new();
            (&file).take(256).read_to_end(&mut start).reading(&path)?;
            let length = file.metadata().reading(&path)?.len();
            locate::check_bytes(length, limit)
                .and_then(|()| run(&path, &start, length))
                .map_err(|error| error.at(format_args!("`{}`", path.display())))
        }
        Location::Bytes(bytes) => {
            // An MP4's index often comes last, so it cannot be read from a pipe.
            let mut file = tempfile::NamedTempFile::with_prefix("d3run-video-").writing(&env::temp_dir())?;
            file.write_all(&bytes).writing(file.path())?;
            run(file.path(), &bytes, bytes.len() as u64)
        }
    }
}

/// Whether it is an AVI of the size that it declares, or one that was streamed and so declares none.
fn is_whole_riff(start: &[u8], length: u64) -> bool {
    let size =
        start.strip_prefix(b"RIFF").and_then(<[u8]>::first_chunk).map(|size| u32::from_le_bytes(*size));
    size.is_some_and(|size| size == u32::MAX || u64::from(size) + 8 == length)
}

pub(super) fn sample(video: &Video) -> Result<Visual> {
    let mut clip = Clip::default();
    video.read(&mut clip)?;
    Ok(clip.finish())
}

/// Only the frames that are sampled are read. Errors name the video as `name`, or a frame as `name[3]`.
pub(super) fn from_frames(frames: &[ImageSource], name: &str, sources: &Sources) -> Result<Visual> {
    if frames.is_empty() {
        return Err(Error::input(format!("{name} has no frames")).with_hint("give at least one image"));
    }
    let mut clip = Clip::default();
    read_list(frames, sources, &mut clip, |index| format!("{name}[{index}]"))?;
    Ok(clip.finish())
}

/// Gives `sink` the frames that it chooses of a video or a list. Errors name the video.
pub(super) fn pick(sources: &Sources, video: usize, sink: &mut impl FrameSink) -> Result<()> {
    let picked = match &sources.videos[video] {
        VideoSource::Named(name) => open(name, sources, |video| video.read(sink)),
        VideoSource::Frames(frames) if frames.is_empty() => {
            Err(Error::input("it has no frames").with_hint("give at least one image"))
        }
        VideoSource::Frames(frames) => read_list(frames, sources, sink, |index| format!("frame {index}")),
    };
    picked.map_err(|error| error.at(format_args!("videos[{video}]")))
}

fn read_list(
    frames: &[ImageSource],
    sources: &Sources,
    sink: &mut impl FrameSink,
    place: impl Fn(usize) -> String,
) -> Result<()> {
    let mut indices = sink.choose(&Timeline::steady(frames.len(), VIDEO_FRAMES_PER_SECOND as f64));
    indices.sort_unstable();
    indices.dedup();
    indices.into_iter().try_for_each(|index| {
        still::read(&frames[index], sources, |frame| sink.take(index, frame))
            .map_err(|error| error.at(place(index)))
    })
}

/// The size of a video's first frame, which every other must have.
pub(super) fn same_size(first: &mut Option<Size>, frame: &RgbImage) -> Result<Size> {
    let first = *first.get_or_insert(frame.size);
    if frame.size != first {
        return Err(Error::input(format!("the frame is {}, but the first is {first}", frame.size))
            .with_hint("give frames of one size"));
    }
    Ok(first)
}

/// The time of each pair of these samples.
pub(super) fn pair_times(samples: &[Sample]) -> Vec<f64> {
    samples.chunks_exact(2).map(|pair| (pair[0].time + pair[1].time) / 2.0).collect()
}

/// The samples of a whole video. Frames shrink as they come, so that only one is ever held at full size.
#[derive(Default)]
struct Clip {
    /// An even number.
    samples: Vec<Sample>,
    original: Option<Size>,
    /// One for each sample so far.
    frames: Vec<RgbImage>,
}

impl FrameSink for Clip {
    fn choose(&mut self, timeline: &Timeline) -> Vec<usize> {
        let mut samples = timeline.samples();
        samples.resize(samples.len().next_multiple_of(2), samples[samples.len() - 1]);
        *self = Self { samples, ..Self::default() };
        self.samples.iter().map(|sample| sample.frame).collect()
    }

    fn take(&mut self, index: usize, frame: RgbImage) -> Result<()> {
        let size = sizing::frame_size(same_size(&mut self.original, &frame)?, self.samples.len())?;
        self.frames
            .resize(self.samples.partition_point(|sample| sample.frame <= index), resize(&frame, size));
        Ok(())
    }
}

impl Clip {
    fn finish(self) -> Visual {
        let grid = Grid::of(self.frames[0].size);
        Visual { grid, frames: Frames::Held(self.frames), times: Some(pair_times(&self.samples)) }
    }
}
