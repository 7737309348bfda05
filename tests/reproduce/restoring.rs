//! `reproduce --expect-digest` and `--out`.

use std::fs;

use d3pack_testkit::cli::{Run, Scratch};

use super::{WEIGHTS, edit_json, flip, inside, read_json};

#[test]
fn an_entry_and_its_source_restore_the_bundle() {
    let scratch = Scratch::with_demo_bundle("--buckets 256 --patches none");
    let run = |arguments: &str| inside(&scratch, arguments);
    let digest =
        read_json(&scratch.join("bundle/registry.json"))["bundle_digest"].as_str().unwrap().to_owned();
    fs::create_dir(scratch.join("kept")).unwrap();
    fs::copy(scratch.join("bundle/registry.json"), scratch.join("kept/entry.json")).unwrap();
    run(&format!("reproduce kept/entry.json --expect-digest {:064} --out new", 0)).exits(1).says(&digest);
    run("reproduce kept/entry.json --out bundle").exits(2).says("is not empty");
    run(&format!("reproduce kept/entry.json --expect-digest {digest} --out new")).succeeds().says("are new");
    run(&format!("verify new --expect-digest {digest}")).succeeds().says("drift");

    edit_json(&scratch.join("kept/entry.json"), |entry| entry["recipe"]["weights"] = "fp16".into());
    run(&format!("reproduce kept/entry.json --expect-digest {digest} --out other"))
        .exits(1)
        .says("does not reproduce");
    assert!(!scratch.join("other").exists());
}

#[test]
fn a_damaged_copy_gives_back_the_very_bundle() {
    let scratch = Scratch::with_demo_bundle(super::SMALL);
    flip(&scratch.bundle().join(WEIGHTS), 200);
    let said = inside(&scratch, "reproduce bundle/registry.json --out new").succeeds();
    assert!(!said.stderr.contains("warning"), "{}", said.stderr);
    let [old, new] =
        ["bundle", "new"].map(|folder| fs::read(scratch.join(folder).join("SHA256SUMS")).unwrap());
    assert!(old == new);
    inside(&scratch, "verify new --check none").succeeds();
}
