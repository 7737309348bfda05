//! A base and its tuned or unmerged variants: published, and pulled for the price of what differs.

use std::os::unix::fs::{MetadataExt, symlink};

use d3pack_testkit::fixtures_dir;

use super::world::*;
use crate::tune::write_sheets;

const TUNE: &str = "tune bundle train.csv --questions questions.json --out tuned";

fn is_shared(world: &World, [a, b]: [&str; 2], path: &str) -> bool {
    let inode = |folder: &str| world.path(folder).join(path).metadata().unwrap().ino();
    inode(a) == inode(b)
}

#[test]
fn a_tuned_bundle_is_signed_published_pulled_cut_and_restored() {
    let world = World::published();
    write_sheets(&world.path(""));
    let tuned = world.ok(&format!("{TUNE} --json")).json();
    let digest = tuned["bundle_digest"].as_str().unwrap();
    let card = String::from_utf8(world.read("tuned/README.md")).unwrap();
    assert!(card.contains("| team | its readout | 64 |"), "{card}");
    world.make_key("key");
    world.ok("sign tuned --key key.pem");
    world.exits("publish tuned --repo acme/coreml", 2).says("--public");
    world.ok("publish tuned --repo acme/coreml --public");

    world.ok("pull hf://acme/coreml/d3-demo --out app/base");
    world.forget();
    let pull = format!("pull hf://acme/coreml/d3-demo-tuned --key key.pub --expect-digest {digest}");
    let pulled = world.ok(&format!("{pull} --out app/tuned --json")).json();
    assert!(pulled["fetched_bytes"].as_u64() <= tuned["added_bytes"].as_u64(), "{pulled}");
    assert_eq!(world.count("GET", "weight.bin"), 0);
    assert!([TEXT[0], VISION[1], "embeddings.f16"].iter().all(|path| is_shared(
        &world,
        ["app/base", "app/tuned"],
        path
    )));
    world.remove("app/base");
    world.ok("verify app/tuned --key key.pub");

    world.ok(&format!("{pull} --out cut --buckets 256 --patches none"));
    world.ok(&format!("verify cut --expect-digest {digest}"));
    for bundle in ["tuned", "cut"] {
        world.ok(&format!("eval {bundle} test.csv --questions questions.json --min-accuracy team=0.9"));
        world
            .ok(&format!("reproduce {bundle}"))
            .says("the tuned readouts and temperatures are taken as given");
    }
    world.ok(&format!("reproduce tuned --out restored --expect-digest {digest}"));
    world.ok(&format!("verify restored --expect-digest {digest}"));
    world.write("alone/entry.json", world.read("tuned/registry.json"));
    world.exits("reproduce alone/entry.json --out lost", 2).says("tuned.f32");

    world.ok("pack tuned --out tuned.zip");
    world.ok("unpack tuned.zip --out unpacked");
    world.flip("unpacked/tuned.f32");
    world.exits("verify unpacked --check none", 1).says("tuned.f32");
}

#[test]
fn an_unmerged_variant_costs_its_adapter_and_a_damaged_neighbour_lends_nothing_bad() {
    let world = World::published();
    symlink(fixtures_dir().with_file_name("adapters/demo"), world.path("lora")).unwrap();
    world.ok(&format!(
        "convert --size demo --adapter lora --name d3-demo-lora --unmerged --out variant {FLAGS}"
    ));
    world.ok("publish variant --repo acme/coreml --public");
    world.ok("pull hf://acme/coreml/d3-demo --out app/base");
    world.flip("app/base/embeddings.f16");
    world.forget();
    world.ok("pull hf://acme/coreml/d3-demo-lora --out app/variant").says("from the bundles beside it");
    assert_eq!(world.count("GET", "/weight.bin"), 0);
    assert!(world.hub.bytes_sent("d3-demo-lora/embeddings.f16") > 0);
    assert!(TEXT.iter().chain(&VISION).all(|path| is_shared(&world, ["app/base", "app/variant"], path)));
    assert_same(&world.files("app/variant"), &world.files("variant"));
}
