use d3pack_base::hash::FileDigest;
use d3pack_mil::{decode_model, encode_model};
use d3pack_mock_hub::Fault;
use d3pack_registry::format::{Entry, FileRecord};
use serde_json::json;

use super::*;

const TENSOR: &str = "language_model.layers.1.mlp.up_proj.weight";
const MODEL: &str = "d3_E64.mlpackage/Data/com.apple.CoreML/model.mlmodel";

fn damage_tensor(bundle: &Path) {
    let offset = read_json(&bundle.join("tensors.json"))["tensors"][TENSOR]["offset"].as_u64().unwrap();
    flip(&bundle.join(WEIGHTS), offset as usize + 5);
}

/// Makes the entry and the checksums agree with the files again, so that only a rebuild can tell.
fn reseal(bundle: &Path) {
    let (mut entry, _) = Entry::read(bundle).unwrap();
    let record =
        |path: &String| FileRecord::new(path, FileDigest::of_bytes(&fs::read(bundle.join(path)).unwrap()));
    entry.set_files(entry.files.keys().map(|path| (path.clone(), record(path))).collect());
    let bytes = files::json_bytes(&entry);
    write(&bundle.join("SHA256SUMS"), entry.checksums(&bytes));
    write(&bundle.join("registry.json"), bytes);
}

#[test]
fn the_demo_reproduces_with_its_own_name_and_recipe_and_nothing_is_written() {
    let scratch = Scratch::with_demo_bundle(
        "--buckets 64,128 --patches 16 --keep-fp16 down_proj --name mine --check none",
    );
    let before = files_under(&scratch.join(""));
    let found = inside(&scratch, "reproduce bundle --json").succeeds().json();
    assert_eq!(found["rebuilt_digest"], read_json(&scratch.join("bundle/registry.json"))["bundle_digest"]);
    assert_eq!((&found["model_files"], &found["places"]), (&json!(15), &json!(["bundle"])));
    inside(&scratch, "reproduce bundle/registry.json").succeeds().says("no copy of the bundle was checked");
    assert_eq!(files_under(&scratch.join("")), before);
}

#[test]
fn a_resealed_bundle_is_caught_with_the_tensor_the_op_and_the_key() {
    let scratch = Scratch::with_demo_bundle(SMALL);
    let bundle = scratch.bundle();
    damage_tensor(&bundle);
    edit_json(&bundle.join("coreml_config.json"), |config| config["rope"]["theta"] = json!(7.0));
    let mut model = decode_model(&fs::read(bundle.join(MODEL)).unwrap(), MODEL).unwrap();
    let blocks = model.program.as_mut().unwrap().functions.values_mut().flat_map(|it| it.blocks.values_mut());
    let operation = blocks.flat_map(|block| &mut block.operations).find(|it| it.op == "mul").unwrap();
    operation.op = "add".into();
    let op = format!("mul `{}`", operation.outputs[0].name);
    write(&bundle.join(MODEL), encode_model(&model));
    reseal(&bundle);
    for target in ["bundle", "bundle/registry.json"] {
        let outcome = inside(&scratch, &format!("reproduce {target}")).exits(1).says("3 differences");
        outcome.says(WEIGHTS).says(&format!("the tensor `{TENSOR}`")).says(&op).says("the key `/rope/theta`");
    }
    fs::rename(bundle.join("registry.json"), scratch.join("alone.json")).unwrap();
    let found = inside(&scratch, "reproduce alone.json --json").exits(1).json();
    assert_eq!(found["differences"][2]["file"], WEIGHTS);
    assert_eq!(found["differences"][2]["first_difference"], Value::Null);
}

#[test]
fn files_that_are_not_the_entrys_fail_in_a_folder_and_on_the_hub() {
    let world = World::with_demo();
    let publish = |number| {
        let tree = world.scratch.join(format!("tree{number}"));
        copy(&world.scratch.bundle(), &tree.join("mini"));
        world.hub.add_folder("acme/coreml", &commit(number), &tree);
    };
    publish(2);
    damage_tensor(&world.scratch.bundle());
    fs::remove_file(world.scratch.join("bundle/readout.f32")).unwrap();
    publish(3);
    for target in ["bundle", "index.json", "hf://acme/coreml/mini"] {
        let outcome = world.d3pack(&format!("reproduce {target}")).exits(1);
        outcome.says(TENSOR).says("readout.f32\n    missing").says("the source gives the recorded digest");
    }
    let sound = format!("hf://acme/coreml@{}/mini", commit(2));
    world.d3pack(&format!("reproduce {sound} --no-cache")).succeeds().says(&sound);
    world.d3pack("reproduce hf://acme/coreml/other").exits(2).says("is not a bundle");

    edit_json(&world.scratch.join("index.json"), |index| {
        index["bundles"][0]["path"] = Value::Null;
        index["bundles"][0]["published"] =
            json!([{"repo": "acme/coreml", "revision": commit(3), "folder": "mini"}]);
    });
    world.d3pack("reproduce index.json").exits(1).says(TENSOR);

    world.forget();
    world.hub.inject(Fault::NoApi);
    world.d3pack(&format!("reproduce {sound}")).succeeds();
}

#[test]
fn a_local_source_must_be_named_and_be_the_recorded_one() {
    let scratch = Scratch::empty();
    copy_demo(&scratch.checkpoint());
    flip(&scratch.join("source/readout.safetensors"), 4000);
    scratch.convert(SMALL).succeeds();
    inside(&scratch, "reproduce bundle").exits(2).says("--checkpoint DIR");
    inside(&scratch, "reproduce bundle --checkpoint source").succeeds();
    flip(&scratch.join("source/readout.safetensors"), 4004);
    inside(&scratch, "reproduce bundle --checkpoint source")
        .exits(2)
        .says("differs in `readout.safetensors`");
}

#[test]
fn entries_that_misstate_their_origin_are_refused() {
    let world = World::with_demo();
    let zeros = json!("0".repeat(64));
    for (pointer, value, status, message) in [
        ("/recipe/graph_version", json!(99), 2, "reproduce it with d3pack 7.1.0"),
        ("/recipe/buckets", json!([0]), 2, "the entry's recipe"),
        ("/recipe/weights", json!("fp16"), 1, WEIGHTS),
        ("/format_version", json!(4), 2, "upgrade d3pack"),
        ("/bundle_digest", zeros.clone(), 1, "`bundle_digest` is 000"),
        ("/source/model_sha256", zeros.clone(), 1, "`model_sha256` is 000"),
        ("/source/files/model.safetensors/sha256", zeros.clone(), 1, "model.safetensors"),
        ("/source/files/config.json/sha256", zeros, 1, "config.json"),
        ("/source/files", json!({}), 1, "which the entry does not record"),
    ] {
        let mut entry = read_json(&world.scratch.join("bundle/registry.json"));
        entry["toolchain"]["d3pack"] = json!("7.1.0");
        *entry.pointer_mut(pointer).unwrap() = value;
        write(&world.scratch.join("entry.json"), entry.to_string());
        for flag in ["", "--no-cache"].iter().take(if pointer.contains("/files") { 2 } else { 1 }) {
            world.d3pack(&format!("reproduce entry.json {flag}")).exits(status).says(message);
        }
    }
    for (target, message) in
        [("absent", "check the path"), ("source", "not a bundle"), ("hf://a", "OWNER/REPO")]
    {
        world.d3pack(&format!("reproduce {target}")).exits(2).says(message);
    }
}

#[test]
fn a_source_may_lie_in_a_sub_folder_of_its_repository() {
    let world = World { hub: MockHub::start(), scratch: Scratch::empty() };
    copy_demo(&world.scratch.checkpoint().join("runs/best"));
    world.hub.add_folder(REPO, &commit(1), &world.scratch.checkpoint());
    let convert = |source: &str| world.d3pack(&format!("convert {source} {SMALL} --force --json"));
    convert(&format!("--repo {REPO}")).exits(2).says("`--repo acme/model/runs/best`");
    let expected = convert("--checkpoint source/runs/best").succeeds().json();
    for place in [format!("{REPO}/runs/best"), format!("hf://{REPO}@{}/runs/best", commit(1))] {
        assert_eq!(
            convert(&format!("--repo {place}")).succeeds().json()["bundle_digest"],
            expected["bundle_digest"]
        );
    }
    let out = expected["out"].as_str().unwrap();
    for flags in ["", "--no-cache"] {
        world.forget();
        world.d3pack(&format!("reproduce {out} {flags}")).succeeds();
    }
    flip(&world.scratch.checkpoint().join("runs/best/readout.safetensors"), 4000);
    world.hub.add_folder(REPO, &commit(2), &world.scratch.checkpoint());
    world.d3pack(&format!("outdated {out}")).exits(1).says("outdated: readout.safetensors");
}

#[test]
fn an_index_takes_a_checkpoint_for_each_local_source() {
    let scratch = Scratch::empty();
    for (name, offset) in [("a", 4000), ("b", 4004)] {
        copy_demo(&scratch.join(name));
        flip(&scratch.join(name).join("readout.safetensors"), offset);
        inside(&scratch, &format!("convert --checkpoint {name} --registry index.json {SMALL}")).succeeds();
    }
    inside(&scratch, "reproduce index.json --checkpoint b").exits(2).says("differs in `readout.safetensors`");
    let found = inside(&scratch, "reproduce index.json --checkpoint b --checkpoint a --json").succeeds();
    assert_eq!(found.json_lines().len(), 2);
}
