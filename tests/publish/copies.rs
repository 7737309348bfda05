//! A bundle as other tools leave it.

use std::fs;
use std::os::unix::fs::symlink;

use d3pack_base::hash::sha256_hex;
use d3pack_testkit::cli::{Run, d3run};

use super::world::*;

const SNAPSHOT: &str = "cache/snapshots/commit";

/// Lays the bundle out as the Hub's cache does: read-only links to blobs.
fn link_into_cache(world: &World) {
    for (path, content) in world.files("bundle") {
        let blob = format!("blobs/{}", sha256_hex(&content));
        let link = world.path(SNAPSHOT).join(&path);
        world.write(&format!("cache/{blob}"), content);
        fs::create_dir_all(link.parent().unwrap()).unwrap();
        symlink("../".repeat(path.split('/').count() + 1) + &blob, link).unwrap();
    }
}

#[test]
fn links_litter_and_current_compiled_folders_change_nothing() {
    let world = World::new();
    world.make_key("key");
    world.ok("sign bundle --key key.pem");
    let expected = world.ask("bundle").stdout;
    link_into_cache(&world);
    for folder in [SNAPSHOT, "bundle"] {
        for litter in [
            ".gitattributes",
            ".gitignore",
            ".github/workflows/check.yml",
            ".cache/huggingface/download/registry.json.metadata",
            ".DS_Store",
            "d3_E256.mlpackage/.DS_Store",
            "d3_E256.mlpackage/Data/com.apple.CoreML/weights/.DS_Store",
        ] {
            world.write(&format!("{folder}/{litter}"), "litter");
        }
        let verified = world.ok(&format!("verify {folder} --key key.pub"));
        world.write(&format!("{folder}/d3_E256.mlmodelc/model.mil"), "compiled");
        world.write(&format!("{folder}/d3_E256.mlmodelc/weights/weight.bin"), &WHOLE[TEXT[0]]);
        assert_eq!(verified.stderr.contains("symbolic links"), folder == SNAPSHOT);
        world.inside(d3run(), &format!("verify {folder} --check none")).succeeds();
        assert_eq!(world.ask(folder).stdout, expected);
    }
}

#[test]
fn a_damaged_or_missing_blob_is_found_through_its_link() {
    let world = World::new();
    link_into_cache(&world);
    let blob = |path: &str| format!("cache/blobs/{}", sha256_hex(&WHOLE[path]));
    world.flip(&blob("embeddings.f16"));
    world.remove(&blob("readout.f32"));
    world.exits(&format!("verify {SNAPSHOT}"), 1).says("embeddings.f16: changed").says("readout.f32");
}

#[test]
fn pull_turns_links_into_real_files_and_leaves_the_blobs_alone() {
    let world = World::published();
    link_into_cache(&world);
    let blobs = world.files("cache/blobs");
    assert_eq!(world.ok(&format!("pull {REMOTE} --out {SNAPSHOT} --json")).json()["fetched_bytes"], 0);
    world.assert_installed(SNAPSHOT);
    assert_same(&world.files("cache/blobs"), &blobs);
}
