use serde_json::{Value, json};

use super::world::*;

fn edit(world: &World, change: impl FnOnce(&mut Value)) {
    let mut index = serde_json::from_slice(&world.read("index.json")).unwrap();
    change(&mut index);
    world.write("index.json", index.to_string());
}

#[test]
fn each_publication_is_recorded_once_and_earlier_ones_stay() {
    let world = World::new();
    world.put("other", &OTHER);
    let publish = |arguments: &str, folder: &str| {
        world.ok(&format!(
            "publish {arguments} --public --repo {REPO} --folder {folder} --registry index.json"
        ));
        json!({"repo": REPO, "revision": world.head(), "folder": folder})
    };
    let first = publish("bundle", "latest");
    assert_eq!(publish("bundle", "latest"), first);
    let second = publish("bundle", "v1");
    let third = publish("other", "latest");
    let index: Value = serde_json::from_slice(&world.read("index.json")).unwrap();
    let item = |bundle: &Files, published| {
        let entry: Value = serde_json::from_slice(&bundle["registry.json"]).unwrap();
        json!({"entry": entry, "path": null, "published": published})
    };
    assert_eq!(index["bundles"], json!([item(&WHOLE, json!([first, second])), item(&OTHER, json!([third]))]));
    // The first is gone from `main`, and still there at its commit.
    assert_eq!(world.ok("verify index.json --json").json_lines().len(), 3);

    world.write("index.json", "{");
    world.forget();
    world.exits(&format!("{PUBLISH} --registry index.json"), 2).says("index.json");
    assert!(world.hub.requests().is_empty());
}

#[test]
fn verify_holds_every_copy_to_the_index() {
    let world = World::new();
    world.put("other", &OTHER);
    world.ok("publish bundle other --repo acme/coreml --registry index.json");
    edit(&world, |index| index["bundles"][0]["path"] = json!("bundle"));
    let verdicts = |flags: &str, status| -> Vec<bool> {
        let reports = world.exits(&format!("verify index.json --json {flags}"), status).json_lines();
        reports.iter().map(|report| report["passed"] == true).collect()
    };
    assert_eq!(verdicts("", 0), [true; 3]);
    assert_eq!(verdicts(&format!("--expect-digest {}", digest(&OTHER)), 0), [true]);
    assert!(verdicts(&format!("--expect-digest {}", "0".repeat(64)), 1).is_empty());

    let full = |bundle, status| {
        world.exits(&format!("verify index.json --check full --expect-digest {}", digest(bundle)), status)
    };
    full(&WHOLE, 0).says("passes `--check full`");
    full(&OTHER, 2).says("need the weights");

    world.flip("bundle/readout.f32");
    assert_eq!(verdicts("", 1), [false, true, true]);
    // A wrong bundle outranks one that cannot be reached.
    let offline =
        |status| world.finish(world.command("verify index.json").env("HF_HUB_OFFLINE", "1"), status);
    offline(1).says("3 of 3");
    world.remove("bundle");
    offline(3).says("2 of 2");
    world.ok("verify index.json").says("is not there");

    edit(&world, |index| index["bundles"][0]["published"][0]["folder"] = json!("other"));
    world.exits("verify index.json", 1).says("1 of 2").says("not the expected");
}
