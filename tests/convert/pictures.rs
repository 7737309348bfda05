//! Pictures that a bundle has no room for, or that need another program.

use std::fs;
use std::process::Command;

use d3pack_testkit::cli::{Run, Scratch, d3pack};
use d3pack_testkit::fixtures_dir;
use serde_json::json;

/// Writes a test pattern as `name`, and a request that has it under `key`.
fn request(scratch: &Scratch, key: &str, name: &str, options: &str) {
    let arguments = format!("-v error -y -f lavfi -i testsrc=duration=1:{options} {name}");
    Command::new("ffmpeg").current_dir(scratch.join("")).args(arguments.split(' ')).succeeds();
    let request = json!({"state": "A test card.", key: [name], "questions": {"q": {"type": "noul"}}});
    fs::write(scratch.join("request.json"), request.to_string()).unwrap();
}

fn ask(scratch: &Scratch, flags: &str) -> Command {
    let mut command = scratch.d3run("ask", &format!("--backend native {flags}"));
    command.arg(scratch.join("request.json"));
    command
}

#[test]
fn each_way_out_for_a_large_image_works_at_once() {
    let scratch = Scratch::with_demo_bundle("--buckets 192 --patches 1024 --check none");
    let answers = |scratch: &Scratch, flags: &str| {
        assert!(ask(scratch, flags).succeeds().json()["answers"]["q"]["noul"].is_number())
    };
    request(&scratch, "images", "a.png", "size=480x480 -frames:v 1");
    let long = ask(&scratch, "").succeeds().json();
    answers(&scratch, long["answers"]["q"]["message"].as_str().unwrap().rsplit('`').nth(1).unwrap());

    request(&scratch, "images", "a.png", "size=900x700 -frames:v 1");
    let refused = ask(&scratch, "").exits(2).json();
    let flags: Vec<_> = refused["hint"].as_str().unwrap().split('`').skip(1).step_by(2).collect();
    answers(&scratch, flags[0]);
    let larger = Scratch::with_demo_bundle(&format!("{} --check none", flags[1]));
    request(&larger, "images", "a.png", "size=900x700 -frames:v 1");
    answers(&larger, "");
}

#[test]
fn a_missing_program_is_named_with_what_to_install() {
    let scratch = Scratch::empty();
    let bundle = fixtures_dir().with_file_name("format-1").join("bundle.zip");
    d3pack().arg("unpack").arg(bundle).arg("--out").arg(scratch.bundle()).succeeds();
    for (key, name, program, package) in
        [("images", "turned.heic", "heif-dec", "libheif"), ("videos", "single.mp4", "ffprobe", "FFmpeg")]
    {
        let path = fixtures_dir().with_file_name("host").join("media").join(name);
        let request = json!({key: [path], "questions": {"q": {"type": "noul"}}});
        fs::write(scratch.join("request.json"), request.to_string()).unwrap();
        assert!(ask(&scratch, "").succeeds().json()["answers"]["q"]["noul"].is_number());
        ask(&scratch, "").env("PATH", "").exits(3).says(program).says(&format!("install {package}"));
    }
}
