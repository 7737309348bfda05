//! Most of these run `ffmpeg` and `ffprobe`, and fail with a message that says so where those are absent.

use std::io;
use std::process::Command;
use std::time::{Duration, Instant};

use d3pack_base::ErrorKind;
use d3pack_testkit::seeded::{self, Random};

use super::*;
use crate::media::child::Runner;
use crate::media::ffmpeg::FrameSink;
use crate::media::timeline::{Sample, Timeline};
use crate::media::{Footage, sizing, video};
use crate::tests::{assert_says, noise_image, recorded};
use crate::{Cancellation, Fault};

fn times(visual: &Visual) -> Vec<String> {
    let markers = visual.markers();
    markers.split('<').filter_map(|part| Some(part.strip_suffix(" seconds>")?.into())).collect()
}

#[test]
fn sizes_and_samples_are_those_of_transformers() {
    for (width, height, frames, expected) in recorded::<(_, _, _, Option<_>)>("media.json", "frames") {
        let size = sizing::frame_size(Size { width, height }, frames).ok();
        assert_eq!(size.map(|size| (size.width, size.height)), expected, "{frames} of {width}x{height}");
    }
    for (total, fps, indices) in recorded::<(_, _, Vec<usize>)>("media.json", "samples") {
        assert_eq!(sizing::sample_video(total, fps), indices, "{total} at {fps}");
    }
}

/// The frames that stand for a whole video, at their own size.
#[derive(Default)]
struct Sampled {
    samples: Vec<Sample>,
    frames: Vec<RgbImage>,
    seconds: f64,
}

impl FrameSink for Sampled {
    fn choose(&mut self, timeline: &Timeline) -> Vec<usize> {
        *self = Self { samples: timeline.samples(), frames: Vec::new(), seconds: timeline.seconds() };
        self.samples.iter().map(|sample| sample.frame).collect()
    }

    fn take(&mut self, index: usize, frame: RgbImage) -> Result<()> {
        self.frames.extend(self.samples.iter().filter(|sample| sample.frame == index).map(|_| frame.clone()));
        Ok(())
    }
}

fn sampled(folder: &Path, name: &str) -> Sampled {
    let mut sampled = Sampled::default();
    video::pick(&request(json!({"videos": [name]}), &files_in(folder)).media, 0, &mut sampled).unwrap();
    sampled
}

#[test]
fn clips_give_opencvs_frames_and_times() {
    for (name, total, fps, count, expected) in
        recorded::<(String, usize, f64, usize, Vec<String>)>("media.json", "videos")
    {
        let Sampled { frames, seconds, .. } = sampled(&fixture("media"), &name);
        assert_eq!(seconds, total as f64 / fps, "{name}");
        let opencv = decoded(&format!("{name}.png"));
        assert_eq!((frames.len(), frames[0].width()), (count, opencv.width()), "{name}");
        let pixels: Vec<_> = frames.iter().flat_map(RgbImage::pixels).copied().collect();
        let (largest, mean) = difference(&pixels, opencv.pixels());
        // FFmpeg's colour conversion rounds differently from one CPU to another. The next frame is 37 away.
        assert!(mean < 3.0, "{name}: {largest}, {mean}");
        assert_eq!(times(&load(json!({"videos": [name]}), &fixtures())[0]), expected, "{name}");
    }
}

#[test]
fn a_clip_reads_the_same_from_a_data_url_or_an_awkward_name() {
    let frames = |source: &str, policy: &MediaPolicy| {
        load(json!({"videos": [source]}), policy).remove(0).frames().unwrap()
    };
    let expected = frames("plain.mp4", &fixtures());
    assert_eq!(frames(&data_url("video/mp4", &bytes("plain.mp4")), &MediaPolicy::DataUrls), expected);
    let folder = tempfile::tempdir().unwrap();
    for name in ["-i", "concat:a|b", "50%d é?.mp4"] {
        fs::write(folder.path().join(name), bytes("plain.mp4")).unwrap();
        assert_eq!(frames(name, &files_in(folder.path())), expected);
    }
}

#[test]
fn a_bad_video_is_named_and_no_list_is_followed() {
    let folder = tempfile::tempdir().unwrap();
    let policy = files_in(folder.path());
    fs::write(folder.path().join("plain.mp4"), bytes("plain.mp4")).unwrap();
    let playlist = b"#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\nplain.mp4\n#EXT-X-ENDLIST\n";
    for (name, content, cause) in [
        ("empty.mp4", &b""[..], "an empty file"),
        ("cut.mp4", &bytes("plain.mp4")[..900], "corrupt or not a video"),
        ("words.bin", b"just some words", "corrupt or not a video"),
        ("sound.mp4", &bytes("sound.mp4"), "no video stream"),
        ("still.png", &bytes("rgb.png"), "not in a supported video format"),
        ("tiles.heic", &bytes("tiles.heic"), "a HEIC or AVIF image, not a video"),
        ("list.mp4", b"ffconcat version 1.0\nfile plain.mp4\n", "playlists are never followed"),
        ("list.m3u8", playlist, "playlists are never followed"),
    ] {
        fs::write(folder.path().join(name), content).unwrap();
        let error = refusal(json!({"videos": ["plain.mp4", name]}), &policy);
        assert_says(&error, &["videos[1]: ", name, cause]);
        assert_eq!(error.kind(), ErrorKind::Input);
    }
}

#[test]
fn the_servers_limits_are_tighter() {
    for (name, cause) in [("long.mp4", "301.0 seconds, over the limit of 300"), ("large.mp4", "3856x2160")] {
        let media = json!({"videos": [data_url("video/mp4", &bytes(name))]});
        assert_says(&refusal(media.clone(), &MediaPolicy::DataUrls), &["videos[0]", cause]);
        assert_eq!(load(media, &fixtures()).len(), 1);
    }
}

#[test]
fn frame_lists_count_as_two_a_second() {
    let visual = |frames: Vec<&str>| load(json!({"videos": [frames]}), &fixtures()).remove(0);
    assert_eq!(times(&visual(vec!["rgb.png", "l.png", "rgb.png"])), ["0.2", "1.0"]);
    // Of 63 frames every second one is taken, and the others are not even read.
    let long = visual((0..63).map(|index| ["rgb.png", "absent.png"][index % 2]).collect());
    assert_eq!(times(&long), (0..16).map(|pair| format!("{}.5", 2 * pair)).collect::<Vec<_>>());
    assert_says(&refusal(json!({"videos": [[]]}), &fixtures()), &["videos[0] has no frames"]);
    let mixed = refusal(json!({"videos": [["rgb.png", "rgb16.png"]]}), &fixtures());
    assert_says(&mixed, &["videos[0][1]", "rgb16.png", "9x7, but the first is 27x21"]);
}

#[test]
fn videos_share_one_token_budget() {
    let frames = vec![noise_image(256, 256, 0); 32];
    let full =
        (0..16).fold(request(json!({}), &fixtures()), |request, _| request.with_frames(frames.clone()));
    assert!(load_for(&config(), &full).is_ok());
    let over = full.with_frames([noise_image(64, 32, 0)]);
    assert_says(&load_for(&config(), &over).err().unwrap(), &["videos[16]", "16386 tokens", "16384"]);
}

#[test]
fn a_missing_program_is_the_environments_fault() {
    let error = for_seconds(0).run(&mut Command::new("d3pack-absent-program"), |_| Ok(())).err().unwrap();
    assert_eq!(error.fault(), Some(&Fault::MissingProgram { program: "d3pack-absent-program".into() }));
    assert_eq!(error.kind(), ErrorKind::Environment);
}

fn for_seconds(seconds: u64) -> Runner {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    Runner { deadline, cancellation: Cancellation::default(), is_serving: false }
}

#[test]
fn a_program_that_never_ends_is_stopped_by_its_deadline_or_a_cancellation() {
    let run = |runner: &Runner| {
        runner
            .run(&mut Command::new("yes"), |output| Ok(io::copy(output, &mut io::sink()).ok()))
            .err()
            .unwrap()
    };
    assert_says(&run(&for_seconds(0)), &["takes too long"]);
    let runner = for_seconds(60);
    runner.cancellation.cancel();
    assert_eq!(run(&runner).fault(), Some(&Fault::Cancelled));
}

fn ffmpeg(folder: &Path, arguments: &str) {
    let mut ffmpeg = Command::new("ffmpeg");
    ffmpeg.current_dir(folder).args(["-v", "error", "-y"]).args(arguments.split_whitespace());
    assert!(ffmpeg.status().unwrap().success(), "{arguments}");
}

/// Eight seconds at 10 frames a second. Frame N is a grey of 3 N, so each tells when it was taken.
const CLOCK: &str =
    "-f lavfi -i color=size=32x32:rate=10:duration=8,format=gbrp,geq=r=3*N:g=3*N:b=3*N,format=yuv420p";
const SOUND: &str = "-f lavfi -i anullsrc=duration=14:r=8000:cl=mono";

fn taken_at(frame: &RgbImage) -> f64 {
    (f64::from(frame.pixels()[1]) / 3.0).round() / 10.0
}

fn change_file(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn place_of(bytes: &[u8], wanted: &[u8]) -> usize {
    bytes.windows(wanted.len()).position(|found| found == wanted).unwrap()
}

#[test]
fn a_video_is_sampled_by_the_frames_that_play_whatever_its_header_says() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let h264 = "-c:v libx264 -crf 5 -g 20 -sc_threshold 0";
    let outputs = [
        "whole.mp4",
        "-movflags frag_keyframe fragments.mp4",
        "-movflags frag_keyframe+empty_moov streamed.mp4",
        "-output_ts_offset 5000 late.mkv",
        "-output_ts_offset 5000 late.mp4",
        "-output_ts_offset 5000 late.flv",
        "-output_ts_offset 5000 late.ts",
        "-live 1 live.mkv",
        "-seekable 0 streamed.avi",
        "miscounted.avi",
        "-t 4 first.ts",
        "-ss 4 second.ts",
    ];
    ffmpeg(folder, &format!("{CLOCK} {h264} {}", outputs.join(&format!(" {h264} "))));
    ffmpeg(folder, &format!("-i whole.mp4 {SOUND} -c:v copy long-sound.mkv -c:v copy long-sound.mp4"));
    ffmpeg(folder, &format!("-itsoffset 3 -i whole.mp4 {SOUND} -c:v copy early-sound.mkv"));
    let tracks = "-map 0 -map 1 -c copy -disposition:0 0 -disposition:1 default";
    ffmpeg(folder, &format!("-i first.ts -i whole.mp4 {tracks} second-track.mkv"));
    ffmpeg(folder, "-ss 5.5 -i whole.mp4 -c copy cut.mp4");
    fs::copy(folder.join("whole.mp4"), folder.join("trimmed.mp4")).unwrap();
    change_file(&folder.join("trimmed.mp4"), |bytes| {
        // The edit list's one entry, in thousandths of a second.
        let duration = place_of(bytes, b"elst") + 12;
        bytes[duration..][..4].copy_from_slice(&3000_u32.to_be_bytes());
    });
    change_file(&folder.join("miscounted.avi"), |bytes| {
        let length = place_of(bytes, b"strh") + 40;
        bytes[length..][..4].copy_from_slice(&900_u32.to_le_bytes());
    });
    let second = fs::read(folder.join("second.ts")).unwrap();
    change_file(&folder.join("first.ts"), |bytes| bytes.extend(second));
    fs::rename(folder.join("first.ts"), folder.join("joined.ts")).unwrap();
    // A broadcast is joined between two key frames.
    fs::write(folder.join("tuned-in.ts"), &fs::read(folder.join("late.ts")).unwrap()[20 * 188..]).unwrap();

    let whole = "fragments.mp4 streamed.mp4 late.mkv late.mp4 late.flv late.ts live.mkv streamed.avi miscounted.avi \
        joined.ts long-sound.mkv long-sound.mp4 early-sound.mkv second-track.mkv";
    let parts = [("cut.mp4", 5.5, 25), ("trimmed.mp4", 0.0, 30), ("tuned-in.ts", 2.0, 60)];
    for (name, start, total) in whole.split(' ').map(|name| (name, 0.0, 80)).chain(parts) {
        let Sampled { samples, frames, .. } = sampled(folder, name);
        let expected = sizing::sample_video(total, 10.0)
            .into_iter()
            .map(|frame| Sample { frame, time: frame as f64 / 10.0 });
        assert_eq!(samples, Vec::from_iter(expected), "{name}");
        let is_on_time = |(sample, frame): (&Sample, _)| (start + sample.time - taken_at(frame)).abs() < 0.15;
        assert!(frames.len() == samples.len() && samples.iter().zip(&frames).all(is_on_time), "{name}");
    }
}

#[test]
fn packets_that_are_no_frames_shift_nothing() {
    let folder = tempfile::tempdir().unwrap();
    // Every frame is a JPEG, and those from 1.0 to 2.9 seconds are then wiped.
    ffmpeg(folder.path(), &format!("{CLOCK} -c:v mjpeg -q:v 1 -pix_fmt yuvj420p damaged.mov"));
    change_file(&folder.path().join("damaged.mov"), |bytes| {
        let starts: Vec<_> =
            (0..bytes.len()).filter(|&at| bytes[at..].starts_with(b"\xFF\xD8\xFF")).collect();
        bytes[starts[10]..starts[30]].fill(0);
    });
    let Sampled { samples, frames, .. } = sampled(folder.path(), "damaged.mov");
    assert_eq!(frames.len(), 16);
    for (sample, frame) in samples.iter().zip(&frames) {
        let expected = if (1.0..3.0).contains(&sample.time) { 0.9 } else { sample.time };
        assert!((taken_at(frame) - expected).abs() < 0.15, "{sample:?}");
    }
}

#[test]
fn a_file_that_ends_early_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let policy = files_in(folder.path());
    let outputs = "-movflags frag_keyframe fragments.mp4 -g 1 -movflags +faststart a.mp4 -g 1 a.mkv -g 1 a.avi -g 1 a.flv -g 1 -output_ts_offset 50 late.flv";
    ffmpeg(folder.path(), &format!("-f lavfi -i testsrc=size=64x64:rate=10:duration=8 {outputs}"));
    for name in ["fragments.mp4", "a.mp4", "a.mkv", "a.avi", "a.flv", "late.flv"] {
        assert_eq!(times(&load(json!({"videos": [name]}), &policy)[0]).len(), 8, "{name}");
        change_file(&folder.path().join(name), |bytes| bytes.truncate(bytes.len() * 2 / 3));
        assert_says(&refusal(json!({"videos": [name]}), &policy), &[name, "is cut off"]);
    }
}

#[test]
fn uneven_frames_keep_their_times_and_no_stretch_is_skipped() {
    let folder = tempfile::tempdir().unwrap();
    // The screen changes only at whole seconds after its second; the camera drops every other frame after four.
    let screen = "-vf select=lt(t\\,2)+not(mod(n\\,10))+eq(n\\,79) -fps_mode vfr -crf 5";
    let camera = "-vf select=lt(t\\,4)+mod(n\\,2) -fps_mode vfr -crf 5";
    ffmpeg(folder.path(), &format!("{CLOCK} {screen} screen.mkv {screen} screen.mp4 {camera} camera.mp4"));
    let on_screen = |time: f64| {
        if (2.0..7.89).contains(&time) { time.floor() } else { (time * 10.0 + 0.01).floor() / 10.0 }
    };
    for name in ["screen.mkv", "screen.mp4"] {
        let Sampled { samples, frames, .. } = sampled(folder.path(), name);
        assert_eq!(frames.len(), 16, "{name}");
        for (index, (sample, frame)) in samples.iter().zip(&frames).enumerate() {
            assert!((sample.time - index as f64 * 7.9 / 15.0).abs() < 0.01, "{name}: {sample:?}");
            assert!((taken_at(frame) - on_screen(sample.time)).abs() < 0.15, "{name}: {sample:?}");
        }
        let sources = request(json!({"videos": [name]}), &files_in(folder.path())).media;
        let window = Footage::read(&sources, &[1].into(), &config()).unwrap().windows(1).remove(0);
        assert_eq!(window.times(), Vec::from_iter((0..8).map(|second| f64::from(second) + 0.25)), "{name}");
        for (index, frame) in window.frames().unwrap().iter().enumerate() {
            assert!((taken_at(frame) - on_screen(index as f64 / 2.0)).abs() < 0.15, "{name}: {index}");
        }
    }
    let Sampled { samples, frames, .. } = sampled(folder.path(), "camera.mp4");
    assert_eq!(Vec::from_iter(samples.iter().map(|sample| sample.frame)), sizing::spread(60, 16));
    assert!(samples.iter().zip(&frames).all(|(sample, frame)| (sample.time - taken_at(frame)).abs() < 0.15));
}

#[test]
fn any_samples_are_frames_on_screen_from_start_to_end() {
    for case in 0..seeded::cases(500) {
        let mut random = Random::new("samples", case);
        let mut starts = vec![0.0];
        for _ in 0..random.below(200) {
            let step = if random.one_in(20) { random.below(5000) } else { random.below(60) };
            starts.push(starts[starts.len() - 1] + (10 + step) as f64 / 1000.0);
        }
        let stamps: Vec<_> = starts.iter().map(|start| Some(start + 70.0)).collect();
        let timeline = Timeline::new(&stamps, 0.0, &[], f64::INFINITY).unwrap();
        let samples = timeline.samples();
        assert_eq!(
            (samples[0].frame, samples[samples.len() - 1].frame),
            (0, starts.len() - 1),
            "case {case}"
        );
        let spacing = starts[starts.len() - 1] / (samples.len() - 1) as f64;
        let is_close =
            |pair: &[Sample]| (0.0..=2.0 * spacing + 1e-6).contains(&(pair[1].time - pair[0].time));
        assert!(samples.windows(2).all(is_close), "case {case}");
        for Sample { frame, time } in samples.into_iter().chain(timeline.moments(2)) {
            let until = starts.get(frame + 1).unwrap_or(&f64::INFINITY);
            assert!(starts[frame] - 0.002 <= time && time < *until, "case {case}");
        }
    }
}

#[test]
fn frames_have_the_shape_and_the_transparency_that_they_play_with() {
    let folder = tempfile::tempdir().unwrap();
    // Blue at a fifth of its strength on the left, and nothing on the right.
    let source =
        "-f lavfi -i color=size=32x32:rate=2:duration=1,format=gbrap,geq=r=0:g=0:b=255:a=51*lt(X\\,16)";
    let outputs = "-c:v png a.mov -c:v prores_ks -profile:v 4444 prores.mov -c:v libvpx-vp9 -pix_fmt yuva420p a.webm \
        -vf setsar=3/2 -c:v ffv1 wide.mkv";
    ffmpeg(folder.path(), &format!("{source} {outputs}"));
    for (name, width) in [("a.mov", 32), ("prores.mov", 32), ("a.webm", 32), ("wide.mkv", 48)] {
        let frame = sampled(folder.path(), name).frames.remove(1);
        assert_eq!(frame.size, Size { width, height: 32 }, "{name}");
        let corners = [&frame.pixels()[..3], &frame.pixels()[3 * width - 3..][..3]].concat();
        assert!(difference(&corners, &[204, 204, 255, 255, 255, 255]).0 <= 2, "{name}: {corners:?}");
    }
    let gif = sampled(&fixture("media"), "animated.gif").frames.remove(0);
    assert_eq!(gif, decoded("animated.gif"));
}

#[test]
fn hdr_is_tone_mapped() {
    // SDR colours, and their signals in BT.2020 with white at 203 nits: PQ's from zimg, and HLG's from BT.2100's
    // formulas. The last two are that white and 1,000 nits, which BT.2390 brings to 159 and 203 nits.
    let pq = [
        ([0, 0, 0], [0, 0, 0]),
        ([17335, 17335, 17335], [60, 60, 60]),
        ([29654, 29654, 29654], [150, 150, 150]),
        ([29016, 21318, 16859], [170, 70, 50]),
        ([24245, 29196, 22272], [60, 150, 80]),
        ([21625, 22430, 31010], [70, 90, 170]),
        ([38055, 38055, 38055], [230, 230, 230]),
        ([49271, 49271, 49271], [255, 255, 255]),
    ];
    let hlg = [
        ([0, 0, 0], [0, 0, 0]),
        ([13744, 13744, 13744], [60, 60, 60]),
        ([34294, 34294, 34294], [150, 150, 150]),
        ([35048, 18208, 11733], [170, 70, 50]),
        ([22479, 33881, 18874], [60, 150, 80]),
        ([19008, 20453, 40153], [70, 90, 170]),
        ([49143, 49143, 49143], [230, 230, 230]),
        ([65535, 65535, 65535], [255, 255, 255]),
    ];
    let folder = tempfile::tempdir().unwrap();
    for (transfer, colours) in [("smpte2084", pq), ("arib-std-b67", hlg)] {
        let row = colours.iter().flat_map(|(signal, _): &([u16; 3], [u8; 3])| signal.repeat(16));
        fs::write(folder.path().join("a.raw"), row.flat_map(u16::to_le_bytes).collect::<Vec<_>>().repeat(16))
            .unwrap();
        let tags = format!("setparams=color_trc={transfer}:color_primaries=bt2020:colorspace=bt2020nc");
        let source = format!("-f rawvideo -pix_fmt rgb48le -s {}x16 -i a.raw", 16 * colours.len());
        ffmpeg(
            folder.path(),
            &format!("{source} -vf scale=out_color_matrix=bt2020,format=yuv420p10le,{tags} -c:v ffv1 a.mkv"),
        );
        let frame = sampled(folder.path(), "a.mkv").frames.remove(0);
        for (index, (_, expected)) in colours.iter().enumerate() {
            let found = &frame.pixels()[3 * (16 * index + 8)..][..3];
            assert!(difference(found, expected).0 <= 4, "{transfer}: {found:?} for {expected:?}");
        }
    }
}

#[test]
fn dolby_vision_with_no_ordinary_colours_is_refused() {
    let with_profile = |profile: u8| {
        let mut file = bytes("plain.mp4");
        // The box of bit rates has room for Dolby's.
        let place = place_of(&file, b"btrt");
        file[place..][..9].copy_from_slice(&[b'd', b'v', b'c', b'C', 1, 0, profile << 1, 5, 0]);
        request(json!({"videos": [data_url("video/mp4", &file)]}), &fixtures())
    };
    assert_says(&load_for(&config(), &with_profile(5)).err().unwrap(), &["Dolby Vision"]);
    assert!(load_for(&config(), &with_profile(8)).is_ok());
}
