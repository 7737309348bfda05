//! When a video's frames are really shown, which its header only estimates.

use std::io::BufRead;

/// Half the time between two samples. A frame further than this from its even place would be sampled wrongly.
const UNEVEN_SECONDS: f64 = 0.25;

/// What the packets of a file say.
#[derive(Default)]
pub(super) struct Timeline {
    /// When each frame starts, in order, from the first.
    starts: Vec<f64>,
    /// The packets of the video, including any with no time or before its start.
    pub packets: usize,
    /// When the last packet of any stream ends.
    pub end: f64,
}

impl Timeline {
    /// What to ask `ffprobe` for, as CSV.
    pub const ENTRIES: &str = "packet=stream_index,pts_time,dts_time,duration_time,flags";

    pub fn read(report: &mut dyn BufRead, video_stream: u64) -> Self {
        let mut timeline = Self::default();
        for line in report.lines().map_while(Result::ok) {
            let [stream, shown, decoded, duration, flags, ..] = line.split(',').collect::<Vec<_>>()[..]
            else {
                continue;
            };
            let start = shown.parse::<f64>().or(decoded.parse()).ok();
            timeline.end = timeline.end.max(start.unwrap_or(0.0) + duration.parse().unwrap_or(0.0));
            if stream.parse() == Ok(video_stream) {
                timeline.packets += 1;
                // An edit list discards what comes before its start.
                timeline.starts.extend(start.filter(|_| !flags.contains('D')));
            }
        }
        timeline.starts.sort_by(f64::total_cmp);
        let first = timeline.starts.first().copied().unwrap_or(0.0);
        timeline.starts.iter_mut().for_each(|start| *start -= first);
        timeline
    }

    /// Whether counting frames at `fps` misplaces any.
    pub fn is_uneven(&self, fps: f64) -> bool {
        self.starts
            .iter()
            .enumerate()
            .any(|(index, start)| (start - index as f64 / fps).abs() > UNEVEN_SECONDS)
    }

    /// The frame that is on screen at this time.
    pub fn frame_at(&self, seconds: f64) -> usize {
        // Matroska keeps times in milliseconds.
        self.starts.partition_point(|&start| start <= seconds + 1e-3).saturating_sub(1)
    }
}
