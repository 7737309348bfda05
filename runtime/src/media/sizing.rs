//! Upstream's choice of sizes and frames. The order of the f64 operations decides the edge cases.

use d3pack_base::{Error, Result};
use d3pack_registry::bundle_config::Image;

use super::pixels::{MERGE, PATCH, Size};
use crate::limits::{MAX_SAMPLED_FRAME_PIXELS, MAX_SAMPLED_FRAMES, VIDEO_FRAMES_PER_SECOND};

/// The side of one token in pixels.
const TOKEN: f64 = (PATCH * MERGE) as f64;
const MAX_ASPECT_RATIO: f64 = 200.0;
/// Over all the frames of a video.
const MIN_VIDEO_PIXELS: usize = 4096;
pub(super) const MIN_SAMPLED_FRAMES: usize = 4;

pub(super) fn image_size(size: Size, image: &Image) -> Result<Size> {
    check_aspect_ratio(size)?;
    let fitted = fit(size, 1, image.min_pixels.min(image.max_pixels), image.max_pixels);
    // Enlarging rounds up, which only a lowered maximum notices.
    Ok(if fitted.width * fitted.height > image.max_pixels {
        fit(fitted, 1, 0, image.max_pixels)
    } else {
        fitted
    })
}

/// The size for each of a video's `frames`, an even number.
pub(super) fn frame_size(mut size: Size, frames: usize) -> Result<Size> {
    let scale = TOKEN / size.width.min(size.height) as f64;
    if scale > 1.0 {
        size = map_sides(size, |side| side * scale);
    }
    check_aspect_ratio(size)?;
    Ok(fit(size, frames, MIN_VIDEO_PIXELS, MAX_SAMPLED_FRAME_PIXELS * frames))
}

fn check_aspect_ratio(size: Size) -> Result<()> {
    if size.width.max(size.height) as f64 / size.width.min(size.height) as f64 > MAX_ASPECT_RATIO {
        return Err(Error::input(format!(
            "the aspect ratio of {size} is over the limit of {MAX_ASPECT_RATIO}"
        ))
        .with_hint("crop or pad it"));
    }
    Ok(())
}

/// Whole tokens on each side, with about the same shape and with all the frames' pixels within bounds.
fn fit(size: Size, frames: usize, least: usize, most: usize) -> Size {
    let pixels = |size: Size| frames * size.height * size.width;
    let rounded = map_sides(size, |side| (side / TOKEN).round_ties_even() * TOKEN);
    if pixels(rounded) > most {
        let scale = (pixels(size) as f64 / most as f64).sqrt();
        map_sides(size, |side| (side / scale / TOKEN).floor().max(1.0) * TOKEN)
    } else if pixels(rounded) < least {
        let scale = (least as f64 / pixels(size) as f64).sqrt();
        map_sides(size, |side| (side * scale / TOKEN).ceil() * TOKEN)
    } else {
        rounded
    }
}

fn map_sides(size: Size, change: impl Fn(f64) -> f64) -> Size {
    Size { width: change(size.width as f64) as usize, height: change(size.height as f64) as usize }
}

/// The indices to take from a video of `total` frames.
pub(super) fn sample_video(total: usize, fps: f64) -> Vec<usize> {
    spread(total, sample_count(total as f64 / fps))
}

/// How many frames to take from a video of this length, if it has them.
pub(super) fn sample_count(seconds: f64) -> usize {
    ((seconds * VIDEO_FRAMES_PER_SECOND as f64) as usize).clamp(MIN_SAMPLED_FRAMES, MAX_SAMPLED_FRAMES)
}

/// The indices that make `rate` pairs of each second. They repeat where the video has too few frames.
pub(super) fn sample_moments(total: usize, fps: f64, rate: usize) -> impl Iterator<Item = usize> {
    let step = fps / (2 * rate) as f64;
    let count = ((total as f64 / step) as usize).max(1);
    (0..count).map(move |index| ((index as f64 * step).round_ties_even() as usize).min(total - 1))
}

/// Up to `wanted` evenly spaced indices from the first to the last.
pub(super) fn spread(total: usize, wanted: usize) -> Vec<usize> {
    let count = wanted.min(MAX_SAMPLED_FRAMES).min(total);
    let step = total.saturating_sub(1) as f64 / count.saturating_sub(1).max(1) as f64;
    (0..count).map(|index| (index as f64 * step).round_ties_even() as usize).collect()
}
