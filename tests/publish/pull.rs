use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use d3pack_testkit::cli::Run;
use serde_json::json;

use super::world::*;

#[test]
fn a_repair_fetches_only_what_is_damaged() {
    let world = World::published();
    world.ok(PULL);
    world.flip("got/embeddings.f16");
    world.remove("got/readout.f32");
    // These two have a sound twin.
    world.flip(&format!("got/{}", TEXT[0]));
    world.write(&format!("got/{}", VISION[1]), "version https://git-lfs.github.com/spec/v1\n");
    world.write("got/registry.json", "{");
    world.write("got/notes/mine.txt", "mine");
    world.forget();
    let pulled = world.ok(&format!("{PULL} --json")).json();
    assert_eq!(pulled["fetched"], json!(["embeddings.f16", "readout.f32"]));
    let describing = ["registry.json", "SHA256SUMS", "coreml_config.json", "tensors.json"];
    for (path, content) in WHOLE.iter() {
        let is_fetched = describing.iter().chain(&["embeddings.f16", "readout.f32"]).any(|name| name == path);
        assert_eq!(world.downloaded(path), if is_fetched { content.len() } else { 0 }, "{path}");
    }
    assert_eq!(world.read("got/notes/mine.txt"), b"mine");
    world.remove("got/notes");
    assert_same(&world.files("got"), &WHOLE);
    world.assert_installed("got");
}

#[test]
fn a_plain_copy_is_linked_and_its_host_made_executable_with_no_download() {
    let world = World::published();
    world.put("got", &WHOLE);
    let host = world.path("got").join(host());
    fs::set_permissions(&host, fs::Permissions::from_mode(0o600)).unwrap();
    assert_eq!(world.ok(&format!("{PULL} --json")).json()["fetched"], json!([]));
    world.assert_installed("got");
    Command::new(host).succeeds().says("host");
}

#[test]
fn a_failed_repair_leaves_the_folder_as_it_was() {
    let world = World::published();
    world.put("got", &WHOLE);
    world.flip("got/embeddings.f16");
    world.remove("got/readout.f32");
    let before = world.files("got");
    world.hub.inject_at("readout.f32", usize::MAX, d3pack_mock_hub::Fault::FlipByte);
    world.exits(PULL, 3);
    assert_same(&world.files("got"), &before);
}

#[test]
fn the_expected_digest_is_enforced_before_any_weight_moves() {
    let world = World::published();
    let wrong = format!("--expect-digest {}", "0".repeat(64));
    world.exits(&format!("{PULL} {wrong}"), 1).says("not the expected").says(&digest(&WHOLE));
    world.exits(&format!("verify {REMOTE} {wrong}"), 1).says("not the expected");
    world.exits(&format!("{PULL} --expect-digest abc"), 2).says("64 hex digits");
    assert_eq!((world.names(), world.count("GET", "weight.bin")), (vec!["bundle".into()], 0));
    world.ok(&format!("{PULL} --expect-digest sha256:{}", digest(&WHOLE).to_uppercase()));
}

#[test]
fn stale_compiled_folders_are_dropped_and_current_ones_kept() {
    let world = World::published();
    world.ok(PULL);
    for (graph, weights) in
        [("d3_E256", TEXT[0]), ("d3_E320", TEXT[1]), ("vision_P256", VISION[0]), ("d3_E640", TEXT[0])]
    {
        world.write(&format!("got/{graph}.mlmodelc/weights/weight.bin"), &WHOLE[weights]);
        world.write(&format!("got/{graph}.mlmodelc/model.mil"), "compiled");
    }
    world.flip("got/d3_E320.mlmodelc/weights/weight.bin");
    world.write("got/Mine.mlmodelc/weights/weight.bin", "mine");
    world.flip("got/vision_P256.mlpackage/Data/com.apple.CoreML/model.mlmodel");
    world.exits("verify got --check none", 1).says("stale");
    let dropped = &world.ok(&format!("{PULL} --json")).json()["dropped"];
    assert_eq!(*dropped, json!(["d3_E320.mlmodelc", "d3_E640.mlmodelc", "vision_P256.mlmodelc"]));
    world.ok("verify got --check none");
    assert!(world.files("got/d3_E256.mlmodelc").keys().eq(["model.mil", "weights/weight.bin"]));
    assert_eq!(world.read("got/Mine.mlmodelc/weights/weight.bin"), b"mine");
    world.remove("got/d3_E256.mlmodelc");
    world.remove("got/Mine.mlmodelc");
    assert_same(&world.files("got"), &WHOLE);
}

#[test]
fn another_bundle_is_replaced_only_by_force_and_anything_else_never() {
    let world = World::published();
    world.put("got", &OTHER);
    world.exits(PULL, 2).says("holds a different bundle").says("--force");
    assert_same(&world.files("got"), &OTHER);
    world.ok(&format!("{PULL} --force"));
    assert_same(&world.files("got"), &WHOLE);
    assert_eq!(world.downloaded(TEXT[0]), 0, "the old bundle had the same text weights");

    world.write("papers/thesis.txt", "mine");
    for out in ["papers", "papers/thesis.txt"] {
        world.exits(&format!("pull {REMOTE} --out {out} --force"), 2).says("never replaced");
    }
    assert_eq!(world.read("papers/thesis.txt"), b"mine");
}

#[test]
fn published_files_that_are_not_the_entrys_are_the_bundles_fault() {
    // The mock lists the SHA-256 of the first, as it does for any file of 10 MB, and a git hash for the second.
    for (path, content) in
        [("embeddings.f16", vec![7; 10_000_000]), ("readout.f32", vec![7; WHOLE["readout.f32"].len()])]
    {
        let world = World::empty();
        world.put("tree/d3-demo", &WHOLE);
        world.write(&format!("tree/d3-demo/{path}"), &content);
        world.hub.add_folder(REPO, &commit(1), &world.path("tree"));
        world.exits(&format!("verify {REMOTE}"), 1).says(&format!("{path}: changed"));
        world.exits(PULL, 1).says(path).says("does not agree with registry.json");
        assert!(!world.path("got").exists());
        assert!(!world.files(".got.d3pack-download").values().any(|kept| *kept == content));
    }
}

#[test]
fn extra_published_files_fail_remote_verify_and_are_not_pulled() {
    let world = World::empty();
    let extras = ["notes.txt", "d3_E256.mlpackage/more/registry.json"];
    world.put("tree/d3-demo", &WHOLE);
    extras.iter().for_each(|path| world.write(&format!("tree/d3-demo/{path}"), "{}"));
    world.hub.add_folder(REPO, &commit(1), &world.path("tree"));
    world.exits(&format!("verify {REMOTE}"), 1).says(extras[0]).says(extras[1]);
    world.ok(PULL);
    assert_same(&world.files("got"), &WHOLE);
}

#[test]
fn an_entry_cannot_lead_a_pull_out_of_its_folder() {
    let world = World::empty();
    world.put("tree/d3-demo", &WHOLE);
    world.reseal("tree/d3-demo", |entry| {
        drop(entry.files.insert("../up".into(), entry.files["README.md"].clone()))
    });
    world.hub.add_folder(REPO, &commit(1), &world.path("tree"));
    world.exits(PULL, 1).says("outside the bundle");
    assert_eq!(world.names(), ["tree"]);
}

#[test]
fn a_wrong_place_is_explained() {
    let world = World::published();
    world.exits("pull hf://acme/coreml", 2).says("choose among hf://acme/coreml@main/d3-demo");
    world.exits("pull hf://acme/coreml@v9/d3-demo", 2).says("no revision `v9`");
    world.exits("pull hf://acme/absent", 2).says("does not exist");
    world.exits("pull acme/coreml", 2).says("hf://OWNER/REPO");
    world.exits(&format!("verify {REMOTE} --check full"), 2).says("d3pack pull");
}

#[test]
fn a_card_that_was_edited_on_the_hub_leads_to_the_commit_before() {
    let world = World::published();
    let before = world.head();
    world.put("tree", &world.on_hub(""));
    world.write("tree/d3-demo/README.md", "Edited");
    world.hub.add_folder(REPO, &commit(1), &world.path("tree"));
    world.exits(PULL, 1).says("README.md").says("`@COMMIT`");
    world.ok(&format!("pull hf://{REPO}@{before}/d3-demo"));
}
