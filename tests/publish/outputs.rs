//! No output takes the place of something of the user's.

use std::fs;
use std::os::unix::fs::symlink;

use d3pack_testkit::cli::{Run, d3run};
use d3pack_testkit::demo_dir;

use super::world::*;

const CONVERT: &str = "convert --size demo --buckets 256 --patches none";
const CASE: &str = r#"{"state": "Late.", "questions": {"late": {"type": "noul"}}}"#;

/// Each command must be refused with its words, and leave every file as it was.
#[track_caller]
fn assert_refused(world: &World, refusals: &[(&str, &str)]) {
    let before = world.files("");
    for (arguments, words) in refusals {
        world.exits(&arguments.replace("CONVERT", CONVERT), 2).says(words);
    }
    assert_same(&world.files(""), &before);
}

#[test]
fn no_file_is_written_over_an_input_an_index_or_another_output() {
    let world = World::new();
    world.make_key("key");
    world.ok("pack bundle --out bundle.zip");
    world.put("got", &WHOLE);
    // With a page's name, only its being an input protects it.
    world.write("cases.html", CASE);
    world.write("index.html", r#"{"format_version": 1, "bundles": []}"#);
    world.write("photo.png", fs::read(demo_dir().join("media/red-disc.png")).unwrap());
    world.write("book.xlsx", [&b"PK\x03\x04"[..], &[0; 40]].concat());
    world.write("bundle/model.sig", world.read("key.pem"));
    fs::hard_link(world.path("cases.html"), world.path("hard.html")).unwrap();
    symlink("cases.html", world.path("soft.html")).unwrap();
    assert_refused(
        &world,
        &[
            ("CONVERT --out new --cases cases.html --report bundle/../cases.html", "this command reads"),
            ("CONVERT --out new --cases soft.html --report cases.html", "this command reads"),
            ("CONVERT --out new --calibrate cases.html --report hard.html", "this command reads"),
            ("CONVERT --out new --registry new.html --report ./new.html", "also writes"),
            ("CONVERT --out new/bundle --report new", "also writes"),
            ("CONVERT --out new --keep-failed --report new.failed", "inside the bundle"),
            ("CONVERT --out new --report index.html", "is a registry index"),
            ("CONVERT --out new --report photo.png", "is not a page"),
            ("verify bundle.zip --report bundle.zip", "this command reads"),
            ("verify bundle --key key.pub --report key.pub", "this command reads"),
            ("verify bundle --report key.pem", "is not a page"),
            ("pack got --out index.html --force", "is a registry index"),
            ("pack got --out book.xlsx --force", "is not a zip"),
            ("sign bundle --key bundle/model.sig", "this command reads"),
            ("publish bundle --repo acme/coreml --registry bundle/index.json", "inside the bundle"),
        ],
    );
    for (log, words) in
        [("index.html", "is a registry index"), ("bundle/embeddings.f16", "inside the bundle")]
    {
        // With no such bundle, nothing can start to listen.
        world.inside(d3run(), &format!("serve absent --access-log {log}")).exits(2).says(words);
    }
    world.remove("bundle/model.sig");
    for _ in 0..2 {
        world.ok("verify bundle --check none --report findings");
        world.ok("pack bundle --out packed --force");
    }
}

#[test]
fn a_replaced_bundle_takes_no_input_and_no_file_of_the_users_with_it() {
    let world = World::published();
    world.ok("pack bundle --out bundle.zip");
    for folder in ["notes", "clone", "hosts", "new.failed", "zipped"] {
        world.put(folder, &OTHER);
    }
    world.write("notes/checks/mine.txt", "mine");
    world.write("hosts/bin/another-triple/d3run", "mine");
    world.write("clone/.git/HEAD", "ref: refs/heads/main");
    world.write("new.failed/findings.txt", "mine");
    world.write("zipped/bundle.zip", world.read("bundle.zip"));
    world.write("source/config.json", "{}");
    symlink("../bundle/tokenizer.json", world.path("source/tokenizer.json")).unwrap();
    symlink("bundle", world.path("alias")).unwrap();
    assert_refused(
        &world,
        &[
            ("CONVERT --out notes --force", "checks/mine.txt"),
            ("CONVERT --out hosts --force", "another-triple"),
            ("CONVERT --out clone --force", ".git/HEAD"),
            ("CONVERT --out alias/inside", "is inside a bundle"),
            ("CONVERT --out new --keep-failed", "findings.txt"),
            ("CONVERT --out bundle --force --cases alias/checks/probes.jsonl", "is an input"),
            ("convert --checkpoint source --out alias --force", "is an input"),
            ("unpack bundle.zip --out notes --force", "checks/mine.txt"),
            ("unpack zipped/bundle.zip --out zipped --force", "is an input"),
        ],
    );
    world.exits(&format!("pull {REMOTE} --out notes/inside"), 2).says("is inside a bundle");
    world.put("littered", &OTHER);
    for litter in
        [".DS_Store", ".cache/huggingface/.gitignore", "d3_E256.mlmodelc/model.mil", "registry.json"]
    {
        world.write(&format!("littered/{litter}"), "litter");
    }
    world.write("littered/.gitattributes", "mine");
    world.ok("unpack bundle.zip --out littered --force");
    assert_eq!(world.read("littered/.gitattributes"), b"mine");
    world.remove("littered/.gitattributes");
    assert_same(&world.files("littered"), &WHOLE);
}

#[test]
fn a_pull_of_another_bundle_keeps_the_users_files() {
    let world = World::new();
    world.write("bundle/NOTICE", "the publisher's");
    world.reseal("bundle", |entry| {
        drop(entry.files.insert("NOTICE".into(), entry.files["README.md"].clone()))
    });
    world.reseal("bundle", |_| {});
    world.put("tree/d3-demo", &world.files("bundle"));
    world.hub.add_folder(REPO, &commit(1), &world.path("tree"));
    world.put("got", &OTHER);
    world.write("got/d3_E256.mlmodelc/model.mil", "compiled");
    world.write("got/NOTICE", "mine");
    world.exits(&format!("{PULL} --force"), 2).says("NOTICE");
    fs::rename(world.path("got/NOTICE"), world.path("got/notes.txt")).unwrap();
    world.ok(&format!("{PULL} --force"));
    world.write("bundle/notes.txt", "mine");
    assert_same(&world.files("got"), &world.files("bundle"));
}

#[test]
fn flags_that_would_apply_to_nothing_are_refused() {
    let world = World::new();
    world.write("questions.json", r#"{"late": {"type": "noul"}}"#);
    assert_refused(
        &world,
        &[
            ("CONVERT --questions questions.json", "`--cases FILE` or `--calibrate FILE`"),
            ("CONVERT --questions questions.json --calibrate builtin --dry-run", "no such file"),
            ("reproduce bundle --questions questions.json", "`--calibrate FILE`"),
            ("verify bundle --questions questions.json", "`--cases FILE`"),
            ("CONVERT --weights fp16 --keep-fp16 AUTO", "nothing to choose"),
        ],
    );
}
