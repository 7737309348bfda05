//! Reads a local video file through `ffprobe` and `ffmpeg`. Ordinary frames get the colours that OpenCV gives them.

use std::ffi::OsString;
use std::io::{BufRead, Read};
use std::path::Path;
use std::process::Command;

use d3pack_base::{Error, Fault, IoContext, Result};
use image::{DynamicImage, ImageBuffer};

use super::child::{Finished, Runner};
use super::probe::{Header, Packets, Stamps};
use super::raster::{Presentation, Raster};
use super::timeline::Timeline;
use super::{RgbImage, Sources, locate};
use crate::limits::MediaLimits;

pub(super) const VIDEO_HINT: &str = "give a whole MP4, QuickTime, WebM or Matroska video";
const INSTALL_HINT: &str = "install FFmpeg 5.1 or later (`brew install ffmpeg` or `apt install ffmpeg`), \
    or give the video as an array of images";

/// Containers that hold their own frames. Playlists, concat lists and image patterns are not among them.
const SERVER_FORMATS: &str = "mov,matroska";
const LOCAL_FORMATS: &str = "mov,matroska,avi,flv,gif,mpeg,mpegts,ogg";
/// The video streams that are not cover art.
const STREAMS: &str = "V";
const MAX_REPORT_BYTES: u64 = 1 << 20;

/// Takes some of a video's frames.
pub(super) trait FrameSink: Send {
    /// Whether `choose` may be called again, to start over. That mostly saves decoding the video twice.
    const CAN_RESTART: bool = true;

    /// Forgets any frames so far, and gives the indices of those that it wants, in any order.
    fn choose(&mut self, timeline: &Timeline) -> Vec<usize>;

    /// Gets each of them once, in the order shown.
    fn take(&mut self, index: usize, frame: RgbImage) -> Result<()>;
}

/// A video that is whole and within the limits.
pub(super) struct Video {
    programs: Programs,
    header: Header,
    packets: Packets,
}

impl Video {
    /// `has_all_bytes` says that the file is as long as its first bytes declare.
    pub fn open(path: &Path, has_all_bytes: bool, sources: &Sources) -> Result<Self> {
        // The prefix keeps a name such as `-x` or `concat:a` from being taken for anything but a file.
        let mut input = OsString::from("file:");
        input.push(std::path::absolute(path).reading(path)?);
        let runner = Runner::new(&sources.policy, sources.cancellation.clone());
        let programs = Programs { input, runner, limits: sources.policy.limits() };

        let header = programs.header()?;
        let (width, height) = header.size();
        locate::check_pixels(width, height, programs.limits.frame_pixels)?;
        programs.check_length(header.least_seconds())?;
        if header.needs_dolby_vision() {
            return Err(Error::input("it is Dolby Vision of profile 5, whose colours cannot be restored")
                .with_hint("export it as SDR, HLG or HDR10"));
        }
        let listing = programs.probe(&["-show_entries", Packets::ENTRIES, "-of", "csv"], |report| {
            Ok(Packets::read(report, &header))
        })?;
        header.check_whole(&listing.output, &listing.last_complaints, has_all_bytes)?;
        Ok(Self { programs, header, packets: listing.output })
    }

    /// Gives `sink` the frames that it chooses from those that really play.
    pub fn read<S: FrameSink>(&self, sink: &mut S) -> Result<()> {
        let listed = self.timeline(&self.packets.stamps)?;
        if self.packets.stand_for_frames && S::CAN_RESTART && self.decode(&listed, sink)? {
            return Ok(());
        }
        // Not every packet is a frame: one may be invisible, half of one, damaged, or ahead of its key frame.
        let mut command = self.ffmpeg(Stamps::FILTERS);
        command.args(["-f", "null", "-"]);
        let decoded = self.programs.run(&mut command, |report| Ok(Stamps::read(report, &self.packets)))?;
        match self.decode(&self.timeline(&decoded.output)?, sink)? {
            true => Ok(()),
            false => Err(Error::input("it is corrupt: its frames do not decode the same way twice")
                .with_hint(VIDEO_HINT)),
        }
    }

    fn timeline(&self, stamps: &Stamps) -> Result<Timeline> {
        let timeline = self.header.timeline(stamps).ok_or_else(no_frames)?;
        self.programs.check_length(timeline.seconds()).map(|()| timeline)
    }

    /// Says whether the video has as many frames as `timeline`, without which `sink` may have got the wrong ones.
    fn decode(&self, timeline: &Timeline, sink: &mut impl FrameSink) -> Result<bool> {
        let mut chosen = sink.choose(timeline);
        if chosen.is_empty() {
            return Ok(true);
        }
        chosen.sort_unstable();
        // The last frame must come, and none after it.
        let mut indices = [&chosen[..], &[timeline.frames() - 1, timeline.frames()]].concat();
        indices.dedup();

        let presentation = Presentation { hdr: self.header.hdr(), ..Presentation::default() };
        let mut command = self.ffmpeg(&self.filters(&indices));
        // PAM states each frame's size, which rotation may have changed.
        command.args(["-c:v", "pam", "-f", "image2pipe", "pipe:1"]);
        let finished = self.programs.run(&mut command, |output| {
            let mut pending = indices.iter();
            while let Some(pixels) = read_pam(output, self.programs.limits.frame_pixels)? {
                if let Some(&index) = pending.next().filter(|index| chosen.binary_search(index).is_ok()) {
                    sink.take(index, Raster { pixels, presentation }.seen()?)?;
                }
            }
            Ok(pending.len() == 1)
        });
        Ok(finished?.output)
    }

    /// A command that sends every frame through `filters`, and lacks only its output.
    fn ffmpeg(&self, filters: &str) -> Command {
        let mut command = self.programs.command("ffmpeg");
        command.args(self.header.alpha_decoder().into_iter().flat_map(|decoder| ["-c:v", decoder]));
        // A change of size in mid-stream would otherwise restart the filters, and their count of frames.
        command.args(["-nostdin", "-reinit_filter", "0", "-i"]).arg(&self.programs.input);
        // An encoder refuses times that do not rise.
        command.args([
            "-map",
            &format!("0:{STREAMS}:{}", self.header.track),
            "-vf",
            &format!("{filters},setpts=N/TB"),
        ]);
        command.args(["-fps_mode", "passthrough"]);
        command
    }

    fn filters(&self, indices: &[usize]) -> String {
        let header = &self.header;
        let width = if header.has_square_pixels() { "iw" } else { "round(iw*sar)" };
        let colours = match (header.hdr(), header.has_alpha()) {
            (Some(_), _) if header.states_matrix() => ",format=rgba64be",
            (Some(_), _) => ":in_color_matrix=bt2020,format=rgba64be",
            (None, true) => ",format=rgba",
            // OpenCV's way, which rounds otherwise than going straight to RGB.
            (None, false) => ",format=bgr24,format=rgb24",
        };
        format!("select='{}',scale=w={width}:h=ih:flags=bicubic{colours}", any_of(indices))
    }
}

/// FFmpeg's two programs, on one file.
struct Programs {
    input: OsString,
    runner: Runner,
    limits: MediaLimits,
}

impl Programs {
    fn header(&self) -> Result<Header> {
        let options = ["-select_streams", STREAMS, "-show_entries", Header::ENTRIES, "-of", "json"];
        // A failed run prints no whole report, and its own complaint says more than the parser's would.
        let report =
            self.probe(&options, |report| Ok(serde_json::from_reader(report.take(MAX_REPORT_BYTES)).ok()))?;
        Header::new(&report.output.ok_or_else(|| garbled("ffprobe"))?)
            .ok_or_else(|| Error::input("it has no video stream").with_hint(VIDEO_HINT))
    }

    fn check_length(&self, seconds: f64) -> Result<()> {
        let limit = self.limits.video_seconds;
        if seconds > limit as f64 {
            return Err(Error::input(format!("it lasts {seconds:.1} seconds, over the limit of {limit}"))
                .with_hint("cut it into shorter clips"));
        }
        Ok(())
    }

    fn probe<T: Send>(
        &self,
        options: &[&str],
        consume: impl FnOnce(&mut dyn BufRead) -> Result<T> + Send,
    ) -> Result<Finished<T>> {
        self.run(self.command("ffprobe").args(options).arg("-i").arg(&self.input), consume)
    }

    fn command(&self, program: &str) -> Command {
        // Decoders count their own padding, and a frame just over the limit gets a clearer message from us.
        let max_pixels = (2 * self.limits.frame_pixels).to_string();
        let formats = if self.runner.is_serving { SERVER_FORMATS } else { LOCAL_FORMATS };
        let mut command = self.runner.command(program);
        command.args(["-v", "error", "-protocol_whitelist", "file", "-format_whitelist", formats]);
        command.args(["-max_pixels", &max_pixels]).env("AV_LOG_FORCE_NOCOLOR", "1").env_remove("FFREPORT");
        command
    }

    /// A program that fails is an error.
    fn run<T: Send>(
        &self,
        command: &mut Command,
        consume: impl FnOnce(&mut dyn BufRead) -> Result<T> + Send,
    ) -> Result<Finished<T>> {
        let finished = self.runner.run(command, consume).map_err(|error| match error.fault() {
            Some(Fault::MissingProgram { .. }) => error.with_hint(INSTALL_HINT),
            _ => error,
        })?;
        let Finished { status, complaint, .. } = &finished;
        let program = command.get_program().display();
        if status.success() {
            Ok(finished)
        } else if complaint.starts_with("Unknown decoder") {
            Err(Error::environment(format!(
                "its transparency needs libvpx, which this FFmpeg lacks ({complaint})"
            ))
            .with_hint(INSTALL_HINT))
        } else if status.code().is_none() || complaint.starts_with("Unrecognized option") {
            Err(Error::environment(format!("`{program}` failed ({status}) {complaint}"))
                .with_hint(INSTALL_HINT))
        } else if complaint.contains("not on whitelist") {
            Err(Error::input("it is not in a supported video format; playlists are never followed")
                .with_hint(VIDEO_HINT))
        } else {
            Err(Error::input(format!("it is corrupt or not a video ({program}: {complaint})"))
                .with_hint(VIDEO_HINT))
        }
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

fn no_frames() -> Error {
    Error::input("it has no frame that can be decoded").with_hint(VIDEO_HINT)
}

fn garbled(program: &str) -> Error {
    Error::environment(format!("the output of `{program}` cannot be read")).with_hint(INSTALL_HINT)
}

/// The next frame, or `None` at the end.
fn read_pam(output: &mut dyn BufRead, max_pixels: u64) -> Result<Option<DynamicImage>> {
    let mut header = String::new();
    for _ in 0..7 {
        output.take(32).read_line(&mut header).map_err(|_| garbled("ffmpeg"))?;
    }
    let (width, height, depth, largest) = match header.split_ascii_whitespace().collect::<Vec<_>>()[..] {
        [] => return Ok(None),
        ["P7", "WIDTH", width, "HEIGHT", height, "DEPTH", depth, "MAXVAL", largest, _, _, "ENDHDR"] => {
            (width, height, depth, largest)
        }
        _ => return Err(garbled("ffmpeg")),
    };
    let (width, height): (u32, u32) =
        width.parse().ok().zip(height.parse().ok()).ok_or_else(|| garbled("ffmpeg"))?;
    locate::check_pixels(width.into(), height.into(), max_pixels)?;
    let mut read = |pixel_bytes: usize| {
        let mut bytes = vec![0; pixel_bytes * width as usize * height as usize];
        output.read_exact(&mut bytes).map(|()| bytes).map_err(|_| garbled("ffmpeg"))
    };
    let frame = match (depth, largest) {
        ("3", "255") => ImageBuffer::from_raw(width, height, read(3)?).map(DynamicImage::ImageRgb8),
        ("4", "255") => ImageBuffer::from_raw(width, height, read(4)?).map(DynamicImage::ImageRgba8),
        ("4", "65535") => {
            let samples = read(8)?.as_chunks().0.iter().map(|&pair| u16::from_be_bytes(pair)).collect();
            ImageBuffer::from_raw(width, height, samples).map(DynamicImage::ImageRgba16)
        }
        _ => None,
    };
    frame.map(Some).ok_or_else(|| garbled("ffmpeg"))
}
