use d3pack_mock_hub::Fault;
use d3pack_registry::Family;
use serde_json::json;

use super::*;

#[test]
fn only_changes_to_the_model_count_and_no_weight_is_downloaded() {
    let world = World::with_demo();
    let after = |number, status, change: &dyn Fn(&Path)| {
        let folder = world.scratch.join(format!("upstream{number}"));
        copy_demo(&folder);
        change(&folder);
        world.hub.add_folder(REPO, &commit(number), &folder);
        let found = world.d3pack("outdated bundle --json").exits(status).json();
        assert_eq!(found[0]["latest"], commit(number));
        found[0]["changed"].clone()
    };
    world.d3pack("outdated bundle/registry.json").succeeds().says("current");
    let paperwork = ["README.md", "LICENSE", "NOTICE", "MODEL_MANIFEST.json"];
    assert_eq!(after(2, 0, &|at| paperwork.iter().for_each(|name| write(&at.join(name), "new"))), json!([]));
    for (number, name) in
        (3..).zip(["model.safetensors", "tokenizer.json", "config.json", "decision_config.json"])
    {
        assert_eq!(after(number, 1, &|at| flip(&at.join(name), 1000)), json!([name]));
    }
    let name = "preprocessor_config.json";
    assert_eq!(after(7, 1, &|at| write(&at.join(name), "{}")), json!([name]));
    let name = "processor_config.json";
    assert_eq!(after(9, 1, &|at| write(&at.join(name), "{}")), json!([name]));
    let name = "readout.safetensors";
    assert_eq!(after(8, 1, &|at| fs::remove_file(at.join(name)).unwrap()), json!([name]));

    world.hub.set_ref(REPO, "main", &commit(3));
    world.hub.inject(Fault::NoApi);
    world.hub.inject(Fault::NoHubHeaders);
    fs::remove_dir_all(world.scratch.join("hf")).unwrap();
    assert_eq!(world.d3pack("outdated bundle --json").exits(3).json()[0]["state"], "unknown");
    assert_eq!(world.hub.bytes_sent("model.safetensors") + world.hub.bytes_sent(name), 0);
}

#[test]
fn an_index_is_current_again_once_the_new_model_is_in_it() {
    let world = World::with_demo();
    let newer = world.scratch.join("newer");
    copy_demo(&newer);
    flip(&newer.join("readout.safetensors"), 4000);
    world.hub.add_folder(REPO, &commit(2), &newer);
    world.d3pack("outdated index.json").exits(1).says("outdated: readout.safetensors");
    for source in [&format!("--repo {REPO}"), "--size demo"] {
        world.d3pack(&format!("convert {source} --registry index.json {SMALL}")).succeeds();
    }
    let found = world.d3pack("outdated index.json --json").succeeds().json();
    assert_eq!([0, 1, 2].map(|at| found[at]["state"].as_str().unwrap()), ["superseded", "current", "local"]);
}

#[test]
fn asking_about_a_newer_model_leaves_the_cached_one_usable_offline() {
    let world = World::with_demo();
    let convert = format!("convert --repo {REPO} --force {SMALL}");
    world.d3pack(&convert).succeeds();
    flip(&world.scratch.checkpoint().join("readout.safetensors"), 4000);
    world.hub.add_folder(REPO, &commit(2), &world.scratch.checkpoint());
    world.d3pack("outdated bundle").exits(1);
    world.d3pack(&convert).env("HF_HUB_OFFLINE", "1").succeeds().says(&commit(1)[..7]);
}

#[test]
fn with_no_argument_the_pinned_family_is_checked() {
    let world = World { hub: MockHub::start(), scratch: Scratch::empty() };
    copy_demo(&world.scratch.checkpoint());
    let members = &Family::pinned().members;
    members.iter().for_each(|it| world.hub.add_folder(&it.repo, &it.revision, &world.scratch.checkpoint()));
    assert_eq!(world.d3pack("outdated --json").succeeds().json().as_array().unwrap().len(), 8);
    world.hub.add_folder(&members[1].repo, &commit(1), &world.scratch.checkpoint());
    world.d3pack("outdated").exits(1).says("upstream has changed d3-lite\n");
}
