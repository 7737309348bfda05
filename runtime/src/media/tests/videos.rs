//! Most of these run `ffmpeg` and `ffprobe`, and fail with a message that says so where those are absent.

use std::io;
use std::process::Command;
use std::time::{Duration, Instant};

use d3pack_base::ErrorKind;

use super::*;
use crate::media::ffmpeg::Video;
use crate::media::pixels::Size;
use crate::media::{child, sizing};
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

#[test]
fn clips_give_opencvs_frames_and_times() {
    for (name, total, fps, count, expected) in
        recorded::<(String, usize, f64, usize, Vec<String>)>("media.json", "videos")
    {
        let video = Video::new(&fixture("media").join(&name), &fixtures(), Cancellation::default()).unwrap();
        let (timing, mut frames) = (video.timing().unwrap(), Vec::new());
        assert_eq!((timing.frames, timing.fps), (total, fps), "{name}");
        let keep = |frame| {
            frames.push(frame);
            Ok(())
        };
        video.frames(&sizing::sample_video(total, fps), keep).unwrap();
        if name == "paused.mkv" {
            // OpenCV runs out of frames here, and loses the video's second half.
            assert_eq!((count, frames.len()), (4, 7));
            continue;
        }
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
    let error =
        child::run(&mut Command::new("d3pack-absent-program"), &in_seconds(0), |_| Ok(())).unwrap_err();
    assert_says(&error, &["needs `d3pack-absent-program`"]);
    assert_eq!(error.kind(), ErrorKind::Environment);
}

fn in_seconds(seconds: u64) -> child::Deadline {
    child::Deadline {
        time: Instant::now() + Duration::from_secs(seconds),
        cancellation: Cancellation::default(),
    }
}

#[test]
fn a_program_that_never_ends_is_stopped_by_its_deadline_or_a_cancellation() {
    let run = |deadline: &child::Deadline| {
        child::run(&mut Command::new("yes"), deadline, |output| Ok(io::copy(output, &mut io::sink()).ok()))
            .unwrap_err()
    };
    assert_says(&run(&in_seconds(0)), &["takes too long"]);
    let deadline = in_seconds(60);
    deadline.cancellation.cancel();
    assert_eq!(run(&deadline).fault(), Some(&Fault::Cancelled));
}

/// Eight seconds at 30 frames a second, each second one grey of 30 more than the last.
fn ramp(folder: &Path, name: &str, select: &str, options: &str) {
    let source =
        format!("color=size=64x64:rate=30:duration=8,format=gray,geq=lum='30*floor(T)',select='{select}'");
    let mut ffmpeg = Command::new("ffmpeg");
    ffmpeg.args(["-v", "error", "-f", "lavfi", "-i", &source, "-fps_mode", "vfr", "-pix_fmt", "yuv420p"]);
    assert!(ffmpeg.args(options.split_whitespace()).arg(folder.join(name)).status().unwrap().success());
}

#[test]
fn a_file_that_ends_early_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    for (name, options) in [("a.mp4", "-movflags +faststart"), ("a.mkv", ""), ("a.avi", ""), ("a.flv", "")] {
        ramp(folder.path(), name, "1", &format!("-g 1 {options}"));
        assert_eq!(times(&load(json!({"videos": [name]}), &files_in(folder.path()))[0]).len(), 8, "{name}");
        let whole = fs::read(folder.path().join(name)).unwrap();
        fs::write(folder.path().join(name), &whole[..whole.len() * 2 / 3]).unwrap();
        assert_says(&refusal(json!({"videos": [name]}), &files_in(folder.path())), &[name, "is cut off"]);
    }
}

#[test]
fn a_recording_that_skips_still_frames_is_sampled_by_time() {
    let folder = tempfile::tempdir().unwrap();
    ramp(folder.path(), "screen.mkv", "lt(t,1)+not(mod(n,30))+eq(n,239)", "");
    let video =
        Video::new(&folder.path().join("screen.mkv"), &files_in(folder.path()), Cancellation::default())
            .unwrap();
    let (timing, mut seconds) = (video.timing().unwrap(), Vec::new());
    assert_eq!((timing.frames, timing.fps), (240, 30.0));
    let note = |frame: RgbImage| {
        seconds.push((f32::from(frame.pixels()[0]) / 30.0).round());
        Ok(())
    };
    video.frames(&[0, 29, 30, 45, 100, 119, 200, 239], note).unwrap();
    assert_eq!(seconds, [0.0, 0.0, 1.0, 1.0, 3.0, 3.0, 6.0, 7.0]);
}
