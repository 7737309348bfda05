use serde_json::json;

use super::*;

#[test]
fn clearing_removes_only_what_d3pack_made() {
    let world = World::with_demo();
    world.d3pack("reproduce bundle").succeeds();
    let compiled = format!("own/coreml/24A335/d3_E64-{}.mlmodelc/program", "a".repeat(64));
    let ours = ["own/python/3.11-x86_64-0123456789ab/numpy/x.py", &compiled, "own/eval/0123456789ab.jsonl"];
    let theirs = [
        "own/python/mine/x.py",
        "own/coreml/mine/a.mlmodelc/program",
        "own/eval/cases.jsonl",
        "own/photos/a",
        "hf/hub/models--acme--model/blobs/theirs",
    ];
    ours.iter().chain(&theirs).for_each(|path| write(&world.scratch.join(path), "12345"));
    std::os::unix::fs::symlink(
        world.scratch.join("own/photos"),
        world.scratch.join(ours[0]).with_file_name("link"),
    )
    .unwrap();
    world.hub.clear_requests();
    let cache = |arguments: &str, status| {
        world
            .d3pack(&format!("cache {arguments}"))
            .env("D3PACK_CACHE", world.scratch.join("own"))
            .exits(status)
    };
    let parts =
        |items: &Value| json!(items.as_array().unwrap().iter().map(|item| &item["part"]).collect::<Vec<_>>());
    let shown = cache("--json", 0).json();
    assert_eq!(parts(&shown["items"]), json!(["models", "compiled", "eval", "python"]));
    let source_bytes: u64 =
        files_under(&world.scratch.checkpoint()).iter().map(|it| it.metadata().unwrap().len()).sum();
    assert_eq!([&shown["items"][0]["bytes"], &shown["items"][1]["bytes"]], [source_bytes, 5]);
    cache("", 0).says(REPO).says("photos");

    cache("clear python --repo acme/model", 2).says("only to models");
    cache("clear --repo acme/other", 0).says("Nothing removed");
    assert_eq!(parts(&cache("clear compiled --json", 0).json()), json!(["compiled"]));
    assert_eq!(parts(&cache("clear --json", 0).json()), json!(["eval", "python", "models"]));
    cache("", 0).says("Nothing cached");
    assert_eq!(ours.map(|path| world.scratch.join(path).exists()), [false; 3]);
    assert_eq!(theirs.map(|path| world.scratch.join(path).exists()), [true; 5]);
    assert!(world.hub.requests().is_empty());
}

#[test]
fn the_doctor_fails_only_for_a_need_and_keeps_secrets() {
    let world = World { hub: MockHub::start(), scratch: Scratch::empty() };
    let item = |found: &Value, name: &str| {
        found.as_array().unwrap().iter().find(|it| it["name"] == name).unwrap().clone()
    };
    let healthy = world.d3pack("doctor").env("HF_TOKEN", "hf_secret").succeeds();
    assert!(!format!("{healthy:?}").contains("hf_secret") && !healthy.stdout.contains("unknown amount"));
    healthy.says("with a token").says("built a graph").says("reads HEIC and AVIF");

    let found = world
        .d3pack("doctor --json")
        .env("PATH", "")
        .env("D3PACK_SIMD", "off")
        .succeeds()
        .says("portable")
        .json();
    assert_eq!(item(&found, "ffmpeg")["ok"], false);
    assert!(item(&found, "libheif")["remedy"].as_str().unwrap().contains("install libheif"));

    let endpoint = world.hub.endpoint().replace("//", "//me:hunter2@");
    let mut broken = world.d3pack("doctor --json");
    let outcome =
        broken.env("D3PACK_PYTHON_ENV", world.scratch.join("")).env("HF_ENDPOINT", endpoint).exits(3);
    assert!(item(&outcome.json(), "python")["remedy"].as_str().unwrap().contains("unset D3PACK_PYTHON_ENV"));
    assert!(!format!("{outcome:?}").contains("hunter2"));
    outcome.says("needs: python, hub");
    assert!(world.hub.requests().is_empty());
}

#[test]
fn bash_completes_both_programs() {
    let complete = |program: &str, words: &str| {
        let script = d3pack().args(["completions", "bash", program]).succeeds().stdout;
        let call = format!(
            r#"COMP_WORDS=({program} {words}); COMP_CWORD=2
            _{program} {program} "${{COMP_WORDS[2]}}" "${{COMP_WORDS[1]}}"; echo "${{COMPREPLY[@]}}""#
        );
        let scratch = Scratch::empty();
        write(&scratch.join("script"), format!("{script}{call}"));
        Command::new("bash").arg(scratch.join("script")).succeeds().stdout
    };
    assert_eq!(complete("d3pack", "convert --buck"), "--buckets\n");
    assert_eq!(complete("d3run", "ask --back"), "--backend\n");
}

#[test]
fn doctor_knows_which_ffmpeg_is_too_old() {
    let scratch = Scratch::empty();
    for (version, is_usable) in [
        ("4.4.2-0ubuntu0.22.04.1", false),
        ("n5.0.3", false),
        ("5.1.6", true),
        ("N-117770-g322b240cea", true),
    ] {
        for program in ["ffmpeg", "ffprobe"] {
            write(&scratch.join(program), format!("#!/bin/sh\necho {program} version {version} Copyright\n"));
            fs::set_permissions(scratch.join(program), std::os::unix::fs::PermissionsExt::from_mode(0o755))
                .unwrap();
        }
        let path = format!("{}:{}", scratch.join("").display(), std::env::var("PATH").unwrap());
        let found = inside(&scratch, "doctor --json").env("PATH", path).succeeds().json();
        let items = found.as_array().unwrap();
        assert_eq!(items.iter().find(|item| item["name"] == "ffmpeg").unwrap()["ok"], is_usable, "{version}");
    }
}
