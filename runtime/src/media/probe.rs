//! What `ffprobe` reports of a video: its header, which may claim anything, and its packets, which are what plays.

use std::io::BufRead;

use d3pack_base::{Error, Result};
use serde_json::Value;

use super::hdr::Hdr;
use super::timeline::Timeline;

/// How much shorter than its header says a whole file may be, from rounding and a last frame of no length.
const SLACK_SECONDS: f64 = 0.5;
/// In an MPEG stream, a longer step between frames is a jump of the clock. FFmpeg has the same rule.
const MPEG_JUMP_SECONDS: f64 = 10.0;
/// Scaling to an even size leaves pixels a little off square, which nobody sees.
const SQUARE_ENOUGH: f64 = 0.01;

pub(super) struct Header {
    stream: Value,
    /// The stream's place among the video streams.
    pub track: usize,
    format: Value,
}

impl Header {
    /// What to ask `ffprobe` for, as JSON.
    pub const ENTRIES: &str = "stream=index,codec_name,width,height,sample_aspect_ratio,pix_fmt,nb_frames,\
        avg_frame_rate,r_frame_rate,duration,color_space,color_primaries,color_transfer\
        :stream_disposition=default:stream_tags=alpha_mode:stream_side_data=dv_profile:format=duration,format_name";

    /// Of the video stream that a player starts with. `None` if there is none.
    pub fn new(report: &Value) -> Option<Self> {
        let streams = report["streams"].as_array()?;
        let track = streams.iter().position(|stream| stream["disposition"]["default"] == 1).unwrap_or(0);
        Some(Self { stream: streams.get(track)?.clone(), track, format: report["format"].clone() })
    }

    fn text(&self, key: &str) -> &str {
        self.stream[key].as_str().unwrap_or_default()
    }

    fn is_format(&self, name: &str) -> bool {
        self.format["format_name"].as_str().is_some_and(|names| names.split(',').any(|own| own == name))
    }

    fn stated_rates(&self) -> Vec<f64> {
        ["avg_frame_rate", "r_frame_rate"].iter().filter_map(|&key| positive(&self.stream[key])).collect()
    }

    /// The length by the count of frames, where the header has one.
    fn counted_seconds(&self) -> Option<f64> {
        Some(positive(&self.stream["nb_frames"])? / self.stated_rates().first()?)
    }

    /// A length that the video surely has. Only an MP4's index is good for one.
    pub fn least_seconds(&self) -> f64 {
        let both = self.counted_seconds().zip(positive(&self.stream["duration"]));
        both.filter(|_| self.is_format("mov")).map_or(0.0, |(counted, stated)| counted.min(stated))
    }

    /// The stored width and height.
    pub fn size(&self) -> (u64, u64) {
        let side = |name: &str| self.stream[name].as_u64().unwrap_or(0);
        (side("width"), side("height"))
    }

    pub fn has_square_pixels(&self) -> bool {
        positive(&self.stream["sample_aspect_ratio"]).is_none_or(|ratio| (ratio - 1.0).abs() < SQUARE_ENOUGH)
    }

    pub fn hdr(&self) -> Option<Hdr> {
        Hdr::from_names(self.text("color_primaries"), self.text("color_transfer"))
    }

    pub fn states_matrix(&self) -> bool {
        !matches!(self.text("color_space"), "" | "unknown")
    }

    /// Profile 5 has colours that only Dolby's own processing restores. A phone's profile 8 is also plain HLG.
    pub fn needs_dolby_vision(&self) -> bool {
        self.stream["side_data_list"].as_array().into_iter().flatten().any(|data| data["dv_profile"] == 5)
    }

    pub fn has_alpha(&self) -> bool {
        let names = ["yuva", "ayuv", "gbrap", "rgba", "bgra", "argb", "abgr", "ya", "pal8"];
        self.alpha_decoder().is_some() || names.iter().any(|name| self.text("pix_fmt").starts_with(name))
    }

    /// WebM keeps alpha beside each frame, where only libvpx looks for it.
    pub fn alpha_decoder(&self) -> Option<&'static str> {
        self.stream["tags"].as_object()?.values().find(|&alpha_mode| alpha_mode == "1")?;
        match self.text("codec_name") {
            "vp8" => Some("libvpx"),
            "vp9" => Some("libvpx-vp9"),
            _ => None,
        }
    }

    /// `None` if there are no frames.
    pub fn timeline(&self, stamps: &Stamps) -> Option<Timeline> {
        let is_mpeg = self.is_format("mpegts") || self.is_format("mpeg");
        let longest_step = if is_mpeg { MPEG_JUMP_SECONDS } else { f64::INFINITY };
        Timeline::new(&stamps.times, stamps.last_duration, &self.stated_rates(), longest_step)
    }

    /// Refuses a file that ends early. `complaints` are ffprobe's last on reading the packets, and `has_all_bytes` says
    /// that the file is as long as its first bytes declare.
    pub fn check_whole(&self, packets: &Packets, complaints: &str, has_all_bytes: bool) -> Result<()> {
        let duration = positive(&self.format["duration"]).or_else(|| positive(&self.stream["duration"]));
        // Only the stream's duration follows an edit list.
        let edited = positive(&self.stream["duration"]).filter(|_| self.is_format("mov"));
        // For an AVI that is cut off, ffprobe scales the duration down to the bytes that there are.
        let counted = self.counted_seconds().filter(|_| self.is_format("avi"));
        let stated = edited.or(counted).or(duration).unwrap_or(0.0);
        let slack = SLACK_SECONDS + self.stated_rates().first().map_or(0.0, |fps| 1.0 / fps);
        let seconds = (packets.end - packets.start).max(0.0);
        // Where the clock starts late, a duration may count from zero or from the start.
        let is_short = seconds + slack < stated && (packets.end - stated).abs() > slack;
        let ends_early = if self.is_format("matroska") {
            // A screen recording may hold its last frame without saying so, and a live one has no stated length.
            duration.is_some() && complaints.contains("ended prematurely")
        } else if self.is_format("mov") {
            let lacks_frames =
                positive(&self.stream["nb_frames"]).is_some_and(|all| (packets.count as f64) < all);
            complaints.contains("partial file") || (is_short && lacks_frames)
        } else {
            // The other formats state no length.
            (self.is_format("avi") || self.is_format("flv")) && is_short && !has_all_bytes
        };
        if ends_early {
            let message = format!("it is cut off: it ends after {seconds:.1} of its {stated:.1} seconds");
            return Err(Error::input(message).with_hint("copy or download it again"));
        }
        Ok(())
    }
}

/// A number above zero, which ffprobe writes as a string such as `4.2`, `30000/1001` or `4:3`.
fn positive(value: &Value) -> Option<f64> {
    let text = value.as_str()?;
    let (numerator, denominator) = text.split_once(['/', ':']).unwrap_or((text, "1"));
    let number = numerator.parse::<f64>().ok()? / denominator.parse::<f64>().ok()?;
    (number.is_finite() && number > 0.0).then_some(number)
}

/// The time stamp of each frame.
#[derive(Default)]
pub(super) struct Stamps {
    times: Vec<Option<f64>>,
    last_duration: f64,
}

impl Stamps {
    /// Filters that make `ffmpeg` print each frame's time in microseconds. `ffprobe` could list them too, but it
    /// gets other frames out of a damaged stream.
    pub const FILTERS: &str = "settb=AVTB,metadata=mode=add:key=shown:value=1,metadata=mode=print:file=-";

    /// How long the last frame lasts is taken from `packets`.
    pub fn read(report: &mut dyn BufRead, packets: &Packets) -> Self {
        let time = |line: String| {
            let stamp = line.split_whitespace().find_map(|word| word.strip_prefix("pts:"))?;
            Some(stamp.parse::<f64>().ok().map(|microseconds| microseconds / 1e6))
        };
        let times = report.lines().map_while(Result::ok).filter_map(time).collect();
        Self { times, last_duration: packets.stamps.last_duration }
    }
}

/// What the packets of a file say, with none decoded.
pub(super) struct Packets {
    /// One for each packet of the video that is to be shown.
    pub stamps: Stamps,
    /// Whether those are likely to be the frames': all have a time, by one clock, and the first is a key frame.
    pub stand_for_frames: bool,
    /// The packets of the video, including those that an edit list discards.
    count: usize,
    /// When the first packet of any stream starts, and when the last one ends.
    start: f64,
    end: f64,
}

impl Packets {
    /// What to ask `ffprobe` for, as CSV.
    pub const ENTRIES: &str = "packet=stream_index,pts_time,dts_time,duration_time,flags";

    pub fn read(report: &mut dyn BufRead, header: &Header) -> Self {
        let mut packets = Self {
            stamps: Stamps::default(),
            stand_for_frames: true,
            count: 0,
            start: f64::INFINITY,
            end: f64::NEG_INFINITY,
        };
        let mut shown_times = Vec::new();
        let mut last_shown = f64::NEG_INFINITY;
        let mut last_decoded = f64::NEG_INFINITY;
        for line in report.lines().map_while(Result::ok) {
            let ["packet", stream, shown, decoded, duration, flags, ..] =
                line.split(',').collect::<Vec<_>>()[..]
            else {
                continue;
            };
            let [shown, decoded, duration] = [shown, decoded, duration].map(|text| text.parse::<f64>().ok());
            let duration = duration.unwrap_or(0.0);
            let is_discarded = flags.contains('D');
            let start = shown.or(decoded).filter(|_| !is_discarded);
            if let Some(start) = start {
                packets.start = packets.start.min(start);
                packets.end = packets.end.max(start + duration);
            }
            if stream.parse().ok() != header.stream["index"].as_u64() {
                continue;
            }
            let goes_back = decoded.is_some_and(|decoded| decoded < last_decoded);
            packets.stand_for_frames &=
                shown.is_some() && !goes_back && (packets.count > 0 || flags.contains('K'));
            packets.count += 1;
            last_decoded = decoded.unwrap_or(last_decoded);
            if let Some(start) = start.filter(|&start| start >= last_shown) {
                last_shown = start;
                packets.stamps.last_duration = duration;
            }
            if !is_discarded {
                shown_times.extend(shown);
                packets.stamps.times.push(decoded);
            }
        }
        // Otherwise the times of decoding stay, which are at least in order, and give the length.
        if packets.stand_for_frames {
            shown_times.sort_by(f64::total_cmp);
            packets.stamps.times = shown_times.into_iter().map(Some).collect();
        }
        packets
    }
}
