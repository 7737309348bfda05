use d3pack_registry::format::Entry;
use d3pack_testkit::cli::Run;
use serde_json::json;

use super::world::*;

const SUBSET: &str = "pull hf://acme/coreml/d3-demo --out got --buckets 320 --patches 320";

#[test]
fn a_subset_is_what_a_direct_conversion_gives() {
    let world = World::published();
    let parent = digest(&WHOLE);
    let pulled = world.ok(&format!("{SUBSET} --expect-digest {parent} --json")).json();
    assert_eq!(
        (&pulled["bundle_digest"], &pulled["parent_digest"]),
        (&json!(digest(&NARROW)), &json!(parent))
    );
    assert_eq!(world.count("GET", "256.mlpackage"), 0);
    let subset = world.files("got");
    assert!(subset.keys().eq(NARROW.keys()));
    assert!(subset["coreml_config.json"] == NARROW["coreml_config.json"]);
    let [derived, direct] =
        [&subset, &*NARROW].map(|files| Entry::parse(&files["registry.json"], "").unwrap());
    assert_eq!((derived.recipe, derived.memory), (direct.recipe, direct.memory));
    assert!(String::from_utf8_lossy(&subset["README.md"]).contains(&format!("| A subset of | {parent}")));

    world.ok(&format!("verify got --expect-digest {parent}")).says("passes `--check quick`");
    world.ok("reproduce got");
    assert_eq!(world.ask("got").stdout, world.ask("bundle").stdout);
    assert_eq!(world.ok(&format!("{SUBSET} --json")).json()["fetched"], json!([]));
    world.exits(PULL, 2).says("--force");
    world.ok(&format!("{PULL} --force"));
    assert_same(&world.files("got"), &WHOLE);
}

#[test]
fn either_kind_of_graph_can_be_cut_alone() {
    let world = World::published();
    for (flags, buckets, patches) in [
        ("--buckets 256", json!([256]), json!([256, 320])),
        ("--patches 256", json!([256, 320]), json!([256])),
    ] {
        let pulled = world.ok(&format!("{PULL} {flags} --force --json")).json();
        assert_eq!((&pulled["buckets"], &pulled["patches"]), (&buckets, &patches));
        world.ok("verify got");
    }
    world.exits(&format!("{PULL} --buckets 640"), 2).says("choose among 256,320");
    world.exits(&format!("{PULL} --buckets none"), 2).says("must keep a graph");
}

#[test]
fn a_subset_with_no_vision_graph_is_a_text_only_conversion() {
    let world = World::empty();
    // It has the name of OTHER, and a tower.
    world.ok("convert --size demo --name other --buckets 256,320 --patches 256 --out tree/d3-demo");
    world.hub.add_folder(REPO, &commit(1), &world.path("tree"));
    let parent = digest(&world.files("tree/d3-demo"));
    let pulled = world.ok(&format!("{PULL} --buckets 256 --patches none --json")).json();
    assert_eq!(pulled["bundle_digest"], digest(&OTHER));
    assert_eq!(pulled["memory"], json!(Entry::parse(&OTHER["registry.json"], "").unwrap().memory));
    assert_eq!(world.count("GET", "vision_P") + world.count("GET", "pos_embed"), 0);
    let verify = format!("verify got --expect-digest {parent}");
    assert!(!world.ok(&verify).stderr.contains("warning"));
    world.ok("reproduce got");

    let tensors = String::from_utf8(world.read("got/tensors.json")).unwrap();
    world.write("got/tensors.json", tensors.replacen("one_plus", "none", 1));
    world.reseal("got", |_| {});
    world.exits(&format!("{verify} --check none"), 1).says("`tensors.json` is not its parent's");
}

#[test]
fn fit_keeps_the_largest_graphs_that_load_together() {
    let world = World::published();
    let need = Entry::parse(&NARROW["registry.json"], "").unwrap().memory.d3manager.unwrap().minimum_bytes;
    // The GPU of a small Mac may use two thirds of its memory.
    let gib = (need + 1000) as f64 * 1.5 / f64::from(1 << 30);
    assert_eq!(world.ok(&format!("{PULL} --fit {gib}GB --json")).json()["bundle_digest"], digest(&NARROW));
    world.ok(&format!("{PULL} --fit 16GB --force"));
    assert_same(&world.files("got"), &WHOLE);
    // An iPhone runs d3pack's own host, which loads one graph at a time.
    world.ok(&format!("{PULL} --fit iphone-4gb --force")).says("for d3run");
    assert_same(&world.files("got"), &WHOLE);
    world.exits(&format!("{PULL} --fit iphone-1gb"), 2).says("d3pack list --device");
    world.exits(&format!("{PULL} --fit 0.5GB"), 2).says("the least choice of graphs needs");
    world.command(&format!("{PULL} --fit 16")).exits(2).says("such as 16GB");
}

#[test]
fn a_tampered_subset_cannot_pass_for_part_of_its_parent() {
    let world = World::published();
    world.ok(SUBSET);
    let subset = world.files("got");
    let fails = |tamper: &dyn Fn(), change: fn(&mut Entry), message| {
        world.put("got", &subset);
        tamper();
        world.reseal("got", change);
        world.exits(&format!("verify got --check none --expect-digest {}", digest(&WHOLE)), 1).says(message);
    };
    let weights = || world.flip(&format!("got/{}", TEXT[1]));
    fails(&weights, |_| {}, "is not its parent's");
    let also_in_parent = |entry: &mut Entry| {
        drop(entry.parent.as_mut().unwrap().files.insert(TEXT[1].into(), entry.files[TEXT[1]].clone()))
    };
    fails(&weights, also_in_parent, "do not give `parent.bundle_digest`");
    fails(&|| {}, |entry| entry.parent = None, "not the expected");
    let config = || {
        let config = String::from_utf8_lossy(&subset["coreml_config.json"]);
        world.write("got/coreml_config.json", config.replace("\"temperature\": 1.0", "\"temperature\": 2.0"));
    };
    fails(&config, |_| {}, "in more than its graphs");

    world.put("tree/d3-demo", &world.files("got"));
    world.hub.add_folder(REPO, &commit(1), &world.path("tree"));
    world
        .exits(&format!("pull {REMOTE} --expect-digest {}", digest(&WHOLE)), 1)
        .says("in more than its graphs");
}

#[test]
fn a_subset_of_a_split_bundle_keeps_every_part_of_its_buckets() {
    let world = World::empty();
    world.ok("convert --size demo --buckets 128,256 --patches 64 --part-size 1KB --check full --out bundle");
    world.ok(super::world::PUBLISH);
    world
        .ok(&format!("{PULL} --buckets 256"))
        .says("d3_E256_part1of2, d3_E256_part2of2, vision_P64")
        .says("for d3run");
    world.ok("verify got");
    assert!(!world.path("got/d3_E128_part1of2.mlpackage").exists());
    assert_eq!(world.ask("got").stdout, world.ask("bundle").stdout);
}

#[test]
fn a_compact_calibrated_bundle_is_published_and_cut_like_any_other() {
    let world = World::new();
    let convert = |flags: &str| {
        world.ok(&format!("convert --size demo --layout compact --weights int4 --json {flags}")).json()
    };
    convert("--out small --buckets 256,320 --patches 256,320");
    let direct = convert("--out direct --buckets 320 --patches 320 --check none");
    world.ok("publish small --repo acme/coreml");
    assert_eq!(world.ok(&format!("{SUBSET} --json")).json()["bundle_digest"], direct["bundle_digest"]);
    world.ok("verify got");
    world.ok("reproduce got");
}
