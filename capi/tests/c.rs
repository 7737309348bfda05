//! The header, and C programs built against it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use d3pack_testkit::cli::{Run, Scratch, cache_dir, d3pack, d3run};
use d3pack_testkit::fixtures_dir;
use serde_json::json;

/// Apple's compiler has no LeakSanitizer.
const FINDS_LEAKS: bool = cfg!(target_os = "linux");

fn own(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The command that runs this program on the bundle of format 1, under LeakSanitizer.
fn compiled(source: &str, scratch: &Scratch) -> Command {
    let archive = fixtures_dir().with_file_name("format-1").join("bundle.zip");
    d3pack().arg("unpack").arg(archive).arg("--out").arg(scratch.bundle()).succeeds();
    let libraries = env::current_exe().unwrap().with_file_name("");
    Command::new("cc")
        .args(["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-pthread"])
        .args(FINDS_LEAKS.then_some("-fsanitize=address"))
        .arg(own(source))
        .arg(format!("-I{}", own("include").display()))
        .arg(format!("-L{0}", libraries.display()))
        .arg(format!("-Wl,-rpath,{}", libraries.display()))
        .args(["-ld3", "-o"])
        .arg(scratch.join("program"))
        .succeeds();
    let mut program = Command::new(scratch.join("program"));
    program.arg(scratch.bundle()).current_dir(scratch.join("")).env("D3PACK_CACHE", cache_dir());
    program
}

#[test]
fn the_header_is_current() {
    let config = cbindgen::Config::from_file(own("cbindgen.toml")).unwrap();
    let mut header = Vec::new();
    cbindgen::Builder::new()
        .with_src(own("src/lib.rs"))
        .with_config(config)
        .generate()
        .unwrap()
        .write(&mut header);
    if env::var_os("D3PACK_UPDATE").is_some() {
        fs::write(own("include/d3.h"), &header).unwrap();
    }
    assert!(fs::read(own("include/d3.h")).unwrap() == header, "run the tests with D3PACK_UPDATE=1");
}

#[test]
fn the_privacy_manifest_declares_what_the_library_calls() {
    let library = env::current_exe().unwrap().with_file_name(format!("libd3{}", env::consts::DLL_SUFFIX));
    let check = || {
        let mut command = Command::new(own("../scripts/check-privacy"));
        command.arg(&library);
        command
    };
    check().succeeds();
    let scratch = Scratch::empty();
    let manifest = fs::read_to_string(own("PrivacyInfo.xcprivacy")).unwrap();
    fs::write(scratch.join("manifest"), manifest.replace("FileTimestamp", "Other")).unwrap();
    check().arg(scratch.join("manifest")).exits(1).says("must declare FileTimestamp");
}

#[test]
fn the_example_answers_as_d3run_does_and_leaks_nothing() {
    let scratch = Scratch::empty();
    let found = compiled("examples/ask.c", &scratch).succeeds().json();
    let inside = |at: u32| (16..48).contains(&at);
    let square =
        image::RgbImage::from_fn(64, 64, |x, y| image::Rgb([255 * u8::from(inside(x) && inside(y)), 0, 0]));
    square.save(scratch.join("square.png")).unwrap();
    let criteria = json!({"red": null, "green": null, "blue": null, "yellow": null});
    let colour = json!({"type": "choice", "instructions": "What colour is the shape?", "criteria": criteria});
    let request = json!({"images": ["square.png"], "questions": {"colour": colour}});
    fs::write(scratch.join("request.json"), request.to_string()).unwrap();
    assert_eq!(
        found,
        d3run().arg("ask").arg(scratch.bundle()).arg(scratch.join("request.json")).succeeds().json()
    );
    assert!(found["answers"]["colour"]["choice"].is_string());
}

#[test]
fn misuse_gives_typed_errors_and_only_a_planted_leak_is_found() {
    let scratch = Scratch::empty();
    let mut program = compiled("tests/misuse.c", &scratch);
    program.succeeds();
    if FINDS_LEAKS {
        program.arg("leak").exits(1).says("LeakSanitizer");
    }
}
