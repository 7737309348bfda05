//! Samples a video or a list of frames, and pairs the frames up.

use std::env;
use std::io::{Read, Write};
use std::path::Path;

use d3pack_base::{Error, IoContext, Result, files};

use super::child::VIDEO_HINT;
use super::ffmpeg::{self, Timing, Video};
use super::locate::{self, Location};
use super::pixels::Size;
use super::resize::resize;
use super::source::{ImageSource, VideoSource};
use super::{Frames, Grid, RgbImage, Sources, Visual, sizing, still};
use crate::limits::{MAX_SAMPLED_FRAMES, VIDEO_FRAMES_PER_SECOND};

/// Opens a video for `work`. An error of either names the file, where there is one.
pub(super) fn open<T>(name: &str, sources: &Sources, work: impl FnOnce(&Video) -> Result<T>) -> Result<T> {
    let Sources { policy, cancellation, .. } = sources;
    let run = |path: &Path, start: &[u8]| match files::impostor(start) {
        Some(what) => Err(Error::input(format!("it is {what}, not a video")).with_hint(VIDEO_HINT)),
        None => work(&Video::new(path, policy, cancellation.clone())?),
    };
    let limit = policy.limits().video_bytes;
    match locate::locate(name, policy, locate::VIDEO_TYPES, limit)? {
        Location::File(path) => {
            let file = files::open(&path)?;
            let mut start = Vec::new();
            (&file).take(256).read_to_end(&mut start).reading(&path)?;
            locate::check_bytes(file.metadata().reading(&path)?.len(), limit)
                .and_then(|()| run(&path, &start))
                .map_err(|error| error.at(format_args!("`{}`", path.display())))
        }
        Location::Bytes(bytes) => {
            // An MP4's index often comes last, so it cannot be read from a pipe.
            let mut file = tempfile::NamedTempFile::with_prefix("d3run-video-").writing(&env::temp_dir())?;
            file.write_all(&bytes).writing(file.path())?;
            run(file.path(), &bytes)
        }
    }
}

pub(super) fn sample(video: &Video) -> Result<Visual> {
    let Timing { frames, fps, is_hdr } = video.timing()?;
    let indices = sizing::sample_video(frames, fps);
    let mut clip = Clip::default();
    video.frames(&indices, |frame| clip.push(frame))?;
    Ok(Visual { is_hdr, ..clip.finish(&indices, fps)? })
}

/// Only the frames that are sampled are read. Errors name the video as `name`, or a frame as `name[3]`.
pub(super) fn from_frames(frames: &[ImageSource], name: &str, sources: &Sources) -> Result<Visual> {
    if frames.is_empty() {
        return Err(Error::input(format!("{name} has no frames")).with_hint("give at least one image"));
    }
    let indices = sizing::spread(frames.len(), frames.len());
    let mut clip = Clip::default();
    for &index in &indices {
        still::read(&frames[index], sources, |frame| clip.push(frame))
            .map_err(|error| error.at(format_args!("{name}[{index}]")))?;
    }
    clip.finish(&indices, VIDEO_FRAMES_PER_SECOND as f64).map_err(|error| error.at(name))
}

/// Gives `each` the frames of a video or a list, as far as they decode, at the ascending indices that
/// `choose` returns. Errors name the video.
pub(super) fn pick(
    sources: &Sources,
    video: usize,
    choose: impl FnOnce(Timing) -> Vec<usize>,
    mut each: impl FnMut(usize, RgbImage) -> Result<()> + Send,
) -> Result<()> {
    let picked = match &sources.videos[video] {
        VideoSource::Named(name) => open(name, sources, |video| {
            let indices = choose(video.timing()?);
            let mut pending = indices.iter();
            if indices.is_empty() {
                return Ok(());
            }
            video.frames(&indices, |frame| pending.next().map_or(Ok(()), |&index| each(index, frame)))
        }),
        VideoSource::Frames(frames) if frames.is_empty() => {
            Err(Error::input("it has no frames").with_hint("give at least one image"))
        }
        VideoSource::Frames(frames) => {
            let timing = Timing { frames: frames.len(), fps: VIDEO_FRAMES_PER_SECOND as f64, is_hdr: false };
            choose(timing).into_iter().try_for_each(|index| {
                still::read(&frames[index], sources, |frame| each(index, frame))
                    .map_err(|error| error.at(format_args!("frame {index}")))
            })
        }
    };
    picked.map_err(|error| error.at(format_args!("videos[{video}]")))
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

/// Collects frames, shrinking them as they come so that only one is ever held at full size.
#[derive(Default)]
struct Clip {
    original: Option<Size>,
    frames: Vec<RgbImage>,
}

impl Clip {
    fn push(&mut self, frame: RgbImage) -> Result<()> {
        let first = same_size(&mut self.original, &frame)?;
        // The size of tiny frames depends on how many decode, so those wait.
        let size = sizing::frame_size(first, MAX_SAMPLED_FRAMES)?;
        self.frames.push(if size == sizing::frame_size(first, 2)? { resize(&frame, size) } else { frame });
        Ok(())
    }

    /// The frames are those of the first `indices`; any that are missing did not decode.
    fn finish(self, indices: &[usize], fps: f64) -> Result<Visual> {
        let original = self.original.ok_or_else(ffmpeg::no_frames)?;
        let mut timed: Vec<_> =
            self.frames.iter().zip(indices.iter().map(|&index| index as f64 / fps)).collect();
        if !timed.len().is_multiple_of(2) {
            timed.extend_from_within(timed.len() - 1..);
        }
        let size = sizing::frame_size(original, timed.len())?;
        Ok(Visual {
            grid: Grid::of(size),
            is_hdr: false,
            frames: Frames::Held(timed.iter().map(|(frame, _)| resize(frame, size)).collect()),
            times: Some(timed.chunks_exact(2).map(|pair| (pair[0].1 + pair[1].1) / 2.0).collect()),
        })
    }
}
