//! Pictures that a bundle has no room for, or that upstream would read otherwise.

use std::fs;
use std::process::Command;

use d3pack_testkit::cli::{Run, Scratch};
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
fn an_hdr_video_draws_a_warning() {
    let scratch = Scratch::with_demo_bundle("--buckets 256 --patches 256 --check none");
    for (transfer, is_hdr) in [("smpte2084", true), ("arib-std-b67", true), ("bt709", false)] {
        request(
            &scratch,
            "videos",
            "a.mkv",
            &format!("size=64x64 -pix_fmt yuv420p10le -c:v ffv1 -vf setparams=color_trc={transfer}"),
        );
        assert_eq!(ask(&scratch, "").succeeds().stderr.contains("is HDR"), is_hdr, "{transfer}");
    }
}
