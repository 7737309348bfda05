//! When a video's frames are shown, and which of them are sampled.

use super::sizing;

/// Upstream's rate for a video that states none.
const FALLBACK_FPS: f64 = 24.0;
/// How far a frame of a steady video may be from its place, as containers round times. The prompt has tenths.
const JITTER_SECONDS: f64 = 0.05;
/// How much longer than the others a steady video's last frame may be shown: the time between two samples.
const HELD_SECONDS: f64 = 0.5;

/// A frame by its index, and a time at which it is on screen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Sample {
    pub frame: usize,
    pub time: f64,
}

/// Times are in seconds from the first frame, of which there is always one.
#[derive(Clone)]
pub(super) struct Timeline {
    starts: Vec<f64>,
    /// The usual time from one frame to the next.
    step: f64,
    seconds: f64,
    /// The rate, if the frames keep to one that the file states.
    steady_fps: Option<f64>,
}

impl Timeline {
    pub fn steady(frames: usize, fps: f64) -> Self {
        let starts = (0..frames).map(|frame| frame as f64 / fps).collect();
        Self { starts, step: 1.0 / fps, seconds: frames as f64 / fps, steady_fps: Some(fps) }
    }

    /// Takes each frame's time stamp, in the order shown, and the last one's duration. A frame follows the one
    /// before at the usual step if either has no stamp, or if the clock goes back or jumps by over `longest_step`.
    pub fn new(
        stamps: &[Option<f64>],
        last_duration: f64,
        stated_rates: &[f64],
        longest_step: f64,
    ) -> Option<Self> {
        stamps.first()?;
        let steps: Vec<_> = (stamps.windows(2))
            .map(|pair| Some(pair[1]? - pair[0]?).filter(|step| (0.0..=longest_step).contains(step)))
            .collect();
        let mut known: Vec<f64> = steps.iter().flatten().copied().filter(|&step| step > 0.0).collect();
        known.sort_by(f64::total_cmp);
        let stated_step = 1.0 / stated_rates.first().unwrap_or(&FALLBACK_FPS);
        let step = known.get(known.len().saturating_sub(1) / 2).copied().unwrap_or(stated_step);
        let mut starts = vec![0.0];
        steps.iter().for_each(|known| starts.push(starts[starts.len() - 1] + known.unwrap_or(step)));
        let last = starts[starts.len() - 1];

        let keeps_to = |fps: &&f64| {
            let is_in_place =
                |(frame, start): (usize, &f64)| (start - frame as f64 / **fps).abs() <= JITTER_SECONDS;
            last_duration <= 1.0 / **fps + HELD_SECONDS && starts.iter().enumerate().all(is_in_place)
        };
        Some(match stated_rates.iter().find(keeps_to) {
            Some(&fps) => Self::steady(starts.len(), fps),
            None => {
                let step = step.min(HELD_SECONDS);
                Self { starts, step, seconds: last + last_duration.max(step), steady_fps: None }
            }
        })
    }

    pub fn frames(&self) -> usize {
        self.starts.len()
    }

    pub fn seconds(&self) -> f64 {
        self.seconds
    }

    /// What stands for the whole video. Upstream spreads its samples over the frames. Where they come so unevenly
    /// that it would skip a stretch, as in a screen recording, the samples are spread over the time.
    pub fn samples(&self) -> Vec<Sample> {
        if let Some(fps) = self.steady_fps {
            return self.at_starts(sizing::sample_video(self.frames(), fps));
        }
        let count = sizing::sample_count(self.seconds);
        let end = self.seconds - self.step;
        let spacing = end / (count - 1) as f64;
        let by_frame = self.at_starts(sizing::spread(self.frames(), count));
        let next_times = by_frame.iter().skip(1).map(|sample| sample.time).chain([end]);
        let skips = by_frame.iter().zip(next_times).any(|(sample, next)| next - sample.time > 2.0 * spacing);
        if by_frame.len() == count && !skips {
            return by_frame;
        }
        (0..count).map(|index| self.at(index as f64 * spacing)).collect()
    }

    /// What makes `rate` pairs of each second. Frames repeat where the video has too few.
    pub fn moments(&self, rate: usize) -> Vec<Sample> {
        if let Some(fps) = self.steady_fps {
            return self.at_starts(sizing::sample_moments(self.frames(), fps, rate));
        }
        let per_second = (2 * rate) as f64;
        let count = ((self.seconds * per_second) as usize).max(1);
        (0..count).map(|index| self.at(index as f64 / per_second)).collect()
    }

    /// The frame for a moment's time, which lies on a frame or half-way to the next, and has been rounded.
    pub fn frame_near(&self, time: f64) -> usize {
        self.at(time + self.step / 4.0).frame
    }

    fn at_starts(&self, frames: impl IntoIterator<Item = usize>) -> Vec<Sample> {
        frames.into_iter().map(|frame| Sample { frame, time: self.starts[frame] }).collect()
    }

    fn at(&self, time: f64) -> Sample {
        // Matroska keeps times in milliseconds.
        Sample { frame: self.starts.partition_point(|&start| start <= time + 1e-3).saturating_sub(1), time }
    }
}
