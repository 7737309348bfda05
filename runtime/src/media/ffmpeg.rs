//! Reads a local video file through `ffprobe` and `ffmpeg`, following OpenCV's FFmpeg backend.

use std::ffi::OsString;
use std::io::{BufRead, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;
use std::time::Instant;

use d3pack_base::{Error, IoContext, Result};
use serde_json::Value;

use super::child::{self, Deadline, INSTALL_HINT, VIDEO_HINT};
use super::timeline::Timeline;
use super::{MediaPolicy, RgbImage, locate};
use crate::Cancellation;
use crate::limits::MediaLimits;

/// Containers that hold their own frames. Playlists, concat lists and image patterns are not among them.
const SERVER_FORMATS: &str = "mov,matroska";
const LOCAL_FORMATS: &str = "mov,matroska,avi,flv,gif,mpeg,mpegts,ogg";
/// The first video stream that is not cover art.
const STREAM: &str = "V:0";
const MAX_REPORT_BYTES: u64 = 1 << 20;
/// Upstream's rate for a video that states none, or an absurd one.
const FALLBACK_FPS: f64 = 24.0;
/// How much shorter than its header says a whole file may be, from rounding and a last frame of no length.
const SLACK_SECONDS: f64 = 0.5;

pub(super) struct Video {
    input: OsString,
    serving: bool,
    limits: MediaLimits,
    deadline: Deadline,
    /// Set by [`Self::timing`] for a video that must be sampled by time, with its stated rate.
    uneven: OnceLock<(Timeline, f64)>,
}

/// What the container says, as upstream takes it. The sound may outlast the frames, so fewer may decode.
#[derive(Clone, Copy, Default)]
pub(super) struct Timing {
    pub frames: usize,
    pub fps: f64,
    /// Whether its transfer function is PQ or HLG.
    pub is_hdr: bool,
}

impl Video {
    pub fn new(path: &Path, policy: &MediaPolicy, cancellation: Cancellation) -> Result<Self> {
        // The prefix keeps a name such as `-x` or `concat:a` from being taken for anything but a file.
        let mut input = OsString::from("file:");
        input.push(std::path::absolute(path).reading(path)?);
        let (serving, limits) = (*policy == MediaPolicy::DataUrls, policy.limits());
        Ok(Self {
            input,
            serving,
            limits,
            deadline: Deadline { time: Instant::now() + limits.decoding_time, cancellation },
            uneven: OnceLock::new(),
        })
    }

    /// Refuses a video past the limits on pixels and length, or one that ends early.
    pub fn timing(&self) -> Result<Timing> {
        let entries = "stream=index,width,height,nb_frames,avg_frame_rate,r_frame_rate,duration,color_transfer:format=duration,format_name";
        let report = self.probe(&["-show_entries", entries])?;
        let stream = &report["streams"][0];
        if stream.is_null() {
            return Err(Error::input("it has no video stream").with_hint(VIDEO_HINT));
        }
        let side = |name: &str| stream[name].as_u64().unwrap_or(0);
        locate::check_pixels(side("width"), side("height"), self.limits.frame_pixels)?;
        let stated_fps = positive(&stream["avg_frame_rate"]).or_else(|| positive(&stream["r_frame_rate"]));
        let seconds = positive(&report["format"]["duration"]).or_else(|| positive(&stream["duration"]));
        let estimate = seconds.zip(stated_fps).map(|(seconds, fps)| (seconds * fps + 0.5).floor());
        let stated_frames = positive(&stream["nb_frames"]).or(estimate).filter(|&frames| frames >= 1.0);
        let fps = stated_fps.filter(|fps| (0.1..=1000.0).contains(fps)).unwrap_or(FALLBACK_FPS);
        stated_frames.iter().try_for_each(|frames| self.check_length(frames / fps))?;

        let (timeline, complaint) = self.timeline(stream["index"].as_u64().unwrap_or(0))?;
        let frames = stated_frames
            .or(Some(timeline.packets as f64).filter(|&packets| packets >= 1.0))
            .ok_or_else(no_frames)?;
        self.check_length(frames / fps)?;
        let stated_end =
            seconds.unwrap_or(0.0).max(positive(&stream["nb_frames"]).map_or(0.0, |frames| frames / fps));
        let is_short = timeline.end + SLACK_SECONDS + 1.0 / fps < stated_end;
        let ends_early = match report["format"]["format_name"].as_str().unwrap_or_default() {
            // A screen recording may hold its last frame without saying so, and a live one has no stated length.
            name if name.contains("matroska") => seconds.is_some() && complaint.contains("ended prematurely"),
            name if name.contains("mov") => {
                complaint.contains("partial file") || (is_short && (timeline.packets as f64) < frames)
            }
            _ => is_short,
        };
        if ends_early {
            let message =
                format!("it is cut off: it ends after {:.1} of its {stated_end:.1} seconds", timeline.end);
            return Err(Error::input(message).with_hint("copy or download it again"));
        }
        // With the right count upstream sees the whole video, however unevenly, and its frames are kept.
        if frames as usize != timeline.packets && timeline.is_uneven(fps) {
            self.uneven.get_or_init(|| (timeline, fps));
        }
        let is_hdr = matches!(stream["color_transfer"].as_str(), Some("smpte2084" | "arib-std-b67"));
        Ok(Timing { frames: frames as usize, fps, is_hdr })
    }

    fn check_length(&self, seconds: f64) -> Result<()> {
        let limit = self.limits.video_seconds;
        if seconds > limit as f64 {
            return Err(Error::input(format!("it lasts {seconds:.1} seconds, over the limit of {limit}"))
                .with_hint("cut it into shorter clips"));
        }
        Ok(())
    }

    /// Reads the whole file and decodes none of it.
    fn timeline(&self, stream: u64) -> Result<(Timeline, String)> {
        let mut command = self.command("ffprobe");
        command.args(["-show_entries", Timeline::ENTRIES, "-of", "csv=p=0", "-i"]).arg(&self.input);
        child::run_noting(&mut command, &self.deadline, |report| Ok(Timeline::read(report, stream)))
    }

    /// Gives `each` the frames at these ascending indices, one at a time, as far as they decode. An index
    /// of an uneven video stands for a time, and gives the frame that is on screen then.
    pub fn frames(
        &self,
        indices: &[usize],
        mut each: impl FnMut(RgbImage) -> Result<()> + Send,
    ) -> Result<()> {
        let Some((timeline, fps)) = self.uneven.get() else { return self.decode(indices, each) };
        let shown: Vec<_> = indices.iter().map(|&index| timeline.frame_at(index as f64 / fps)).collect();
        let mut runs = shown.chunk_by(usize::eq);
        let distinct: Vec<_> = runs.clone().map(|run| run[0]).collect();
        self.decode(&distinct, |frame| {
            runs.next().unwrap_or_default().iter().try_for_each(|_| each(frame.clone()))
        })
    }

    fn decode(&self, indices: &[usize], mut each: impl FnMut(RgbImage) -> Result<()> + Send) -> Result<()> {
        let filters = format!("select='{}',scale=flags=bicubic,format=bgr24", any_of(indices));
        let mut command = self.command("ffmpeg");
        // A change of size in mid-stream would otherwise restart the filters, and their count of frames.
        command.args(["-nostdin", "-reinit_filter", "0", "-i"]).arg(&self.input);
        command.args(["-map", &format!("0:{STREAM}"), "-vf", &filters, "-fps_mode", "passthrough"]);
        command.args(["-frames:v", &indices.len().to_string()]);
        // PPM states each frame's size, which rotation may have changed.
        command.args(["-c:v", "ppm", "-pix_fmt", "rgb24", "-f", "image2pipe", "pipe:1"]);
        child::run(&mut command, &self.deadline, |output| {
            while let Some(frame) = read_ppm(output, self.limits.frame_pixels)? {
                each(frame)?;
            }
            Ok(())
        })
    }

    fn probe(&self, options: &[&str]) -> Result<Value> {
        let mut command = self.command("ffprobe");
        command.args(["-select_streams", STREAM, "-of", "json"]).args(options).arg("-i").arg(&self.input);
        // A failed run prints no whole report, and its own complaint says more than the parser's would.
        let report = child::run(&mut command, &self.deadline, |output| {
            Ok(serde_json::from_reader(output.take(MAX_REPORT_BYTES)).ok())
        })?;
        report.ok_or_else(|| garbled("ffprobe"))
    }

    fn command(&self, program: &str) -> Command {
        // Decoders count their own padding, and a frame just over the limit gets a clearer message from us.
        let max_pixels = (2 * self.limits.frame_pixels).to_string();
        let formats = if self.serving { SERVER_FORMATS } else { LOCAL_FORMATS };
        let mut command = Command::new(program);
        if self.serving {
            // Ctrl-C goes to the whole foreground group, and a server finishes its requests after one.
            command.process_group(0);
        }
        command.args(["-v", "error", "-protocol_whitelist", "file", "-format_whitelist", formats]);
        command.args(["-max_pixels", &max_pixels]).env("AV_LOG_FORCE_NOCOLOR", "1").env_remove("FFREPORT");
        command
    }
}

/// A filter expression that holds for these frames. It is a balanced tree, since FFmpeg limits the depth.
fn any_of(indices: &[usize]) -> String {
    match indices {
        [] => "0".into(),
        [index] => format!("eq(n,{index})"),
        _ => {
            let (early, late) = indices.split_at(indices.len() / 2);
            format!("({}+{})", any_of(early), any_of(late))
        }
    }
}

pub(super) fn no_frames() -> Error {
    Error::input("it has no frame that can be decoded").with_hint(VIDEO_HINT)
}

fn garbled(program: &str) -> Error {
    Error::environment(format!("the output of `{program}` cannot be read")).with_hint(INSTALL_HINT)
}

/// A number above zero, which ffprobe writes as a string such as `4.2` or `30000/1001`.
fn positive(value: &Value) -> Option<f64> {
    let text = value.as_str()?;
    let (numerator, denominator) = text.split_once('/').unwrap_or((text, "1"));
    let number = numerator.parse::<f64>().ok()? / denominator.parse::<f64>().ok()?;
    (number.is_finite() && number > 0.0).then_some(number)
}

/// The next frame, or `None` at the end.
fn read_ppm(output: &mut dyn BufRead, max_pixels: u64) -> Result<Option<RgbImage>> {
    let mut header = String::new();
    for _ in 0..3 {
        output.take(32).read_line(&mut header).map_err(|_| garbled("ffmpeg"))?;
    }
    let (width, height) = match header.split_ascii_whitespace().collect::<Vec<_>>()[..] {
        [] => return Ok(None),
        ["P6", width, height, "255"] => {
            width.parse().ok().zip(height.parse().ok()).ok_or_else(|| garbled("ffmpeg"))?
        }
        _ => return Err(garbled("ffmpeg")),
    };
    locate::check_pixels(width, height, max_pixels)?;
    let mut pixels = vec![0; (3 * width * height) as usize];
    output.read_exact(&mut pixels).map_err(|_| garbled("ffmpeg"))?;
    RgbImage::new(width as usize, height as usize, pixels).map(Some)
}
