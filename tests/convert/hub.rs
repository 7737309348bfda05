//! Sources on a loopback Hub, pins and manifests.

use std::fs;
use std::path::Path;
use std::process::Command;

use d3pack_base::hash::sha256_hex;
use d3pack_mock_hub::{Fault, MockHub};
use d3pack_registry::Family;
use d3pack_testkit::Recipe;
use d3pack_testkit::cli::{Run, Scratch, d3pack};
use serde_json::{Map, json};

use super::support::{SMALL, edit_json, names, read_json};

const COMMIT: &str = "1234567890abcdef1234567890abcdef12345678";
const SHARD: &str = "model-00001-of-00001.safetensors";

fn convert(hub: &MockHub, scratch: &Scratch, flags: &str) -> Command {
    let mut command = d3pack();
    command
        .env_remove("HF_HUB_OFFLINE")
        .env("HF_ENDPOINT", hub.endpoint())
        .env("HF_HOME", scratch.join("hf"));
    command.arg("convert").args(flags.split(' ')).args(SMALL.split(' ')).arg("--out").arg(scratch.bundle());
    command
}

fn serving(repo: &str, commit: &str) -> (MockHub, Scratch) {
    let hub = MockHub::start();
    let scratch = Scratch::with_checkpoint(&Recipe::named("uneven"));
    fs::write(scratch.checkpoint().join("LICENSE"), "the source's licence").unwrap();
    hub.add_folder(repo, commit, &scratch.checkpoint());
    (hub, scratch)
}

#[test]
fn a_repository_converts_like_its_folder_and_then_offline() {
    let (hub, scratch) = serving("owner/my-d3", COMMIT);
    convert(&hub, &scratch, "--repo owner/my-d3 --dry-run").succeeds().says(COMMIT);
    assert!(hub.bytes_sent(SHARD) == 0 && !scratch.bundle().exists());

    hub.inject_at("", 1, Fault::Status(503));
    let fetched = convert(&hub, &scratch, "--repo owner/my-d3 --json").succeeds().json();
    let source = &read_json(&scratch.bundle().join("registry.json"))["source"];
    assert_eq!((&source["repo"], &source["revision"]), (&json!("owner/my-d3"), &json!(COMMIT)));
    assert_eq!(
        source["files"][SHARD]["sha256"],
        sha256_hex(&fs::read(scratch.checkpoint().join(SHARD)).unwrap())
    );
    assert_eq!(fs::read_to_string(scratch.bundle().join("LICENSE")).unwrap(), "the source's licence");
    let local =
        scratch.convert_to(scratch.join("local"), &format!("{SMALL} --name my-d3 --json")).succeeds().json();
    assert_eq!(fetched["bundle_digest"], local["bundle_digest"]);

    hub.clear_requests();
    convert(&hub, &scratch, "--repo owner/my-d3 --force")
        .env("HF_HUB_OFFLINE", "1")
        .succeeds()
        .says("already cached");
    assert!(hub.requests().is_empty());
}

#[test]
fn two_conversions_into_one_cache_download_each_file_once() {
    let (hub, first) = serving("owner/my-d3", COMMIT);
    let second = Scratch::empty();
    let home = first.join("hf");
    let runs = [&first, &second].map(|scratch| convert(&hub, scratch, "--repo owner/my-d3 --json"));
    let [one, two] = std::thread::scope(|scope| {
        let home = &home;
        let runs = runs.map(|mut run| scope.spawn(move || run.env("HF_HOME", home).succeeds().json()));
        runs.map(|run| run.join().unwrap())
    });
    assert_eq!(one["bundle_digest"].as_str().unwrap(), two["bundle_digest"]);
    assert_eq!(hub.bytes_sent(SHARD), first.checkpoint().join(SHARD).metadata().unwrap().len());
}

#[test]
fn the_pins_refuse_other_files_unless_a_revision_is_given() {
    let member = Family::pinned().by_size("mini").unwrap();
    let (hub, scratch) = serving(&member.repo, &member.revision);
    member
        .files
        .keys()
        .map(|name| scratch.checkpoint().join(name))
        .filter(|path| !path.exists())
        .for_each(|path| fs::write(path, "{}").unwrap());
    hub.add_folder(&member.repo, &member.revision, &scratch.checkpoint());
    convert(&hub, &scratch, "--size mini").exits(1).says("--revision");
    assert!(hub.bytes_sent(SHARD) == 0 && !scratch.bundle().exists());

    let (hub, scratch) = serving(&member.repo, COMMIT);
    convert(&hub, &scratch, "--size Mini --revision main").succeeds().says("not to pinned ones");
    assert_eq!(read_json(&scratch.bundle().join("registry.json"))["name"], "d3-mini");
}

#[test]
fn an_unreachable_hub_and_a_wrong_name_have_different_statuses() {
    let (hub, scratch) = serving("owner/my-d3", COMMIT);
    convert(&hub, &scratch, "--repo owner/other").exits(2).says("owner/other");
    convert(&hub, &scratch, "--repo owner/my-d3").env("HF_HUB_OFFLINE", "1").exits(3).says("HF_HUB_OFFLINE");
}

#[test]
fn too_little_disk_is_refused_before_any_weight_is_fetched() {
    let (hub, scratch) = serving("owner/huge", COMMIT);
    // A thousand layers of 3 GB, in a repository whose weights are never looked at.
    edit_json(&scratch.checkpoint().join("config.json"), |config| {
        let sizes = json!({"hidden_size": 30_000, "intermediate_size": 32_000, "num_hidden_layers": 1024, "layer_types": vec!["full_attention"; 1024],
            "num_attention_heads": 400, "num_key_value_heads": 400});
        config["text_config"].as_object_mut().unwrap().extend(sizes.as_object().unwrap().clone());
    });
    hub.add_folder("owner/huge", COMMIT, &scratch.checkpoint());
    convert(&hub, &scratch, "--repo owner/huge --weights fp16")
        .exits(3)
        .says("too little disk space")
        .says("is free");
    assert_eq!((hub.bytes_sent(SHARD), names(&scratch.join(""))), (0, vec!["hf".into(), "source".into()]));
}

fn write_manifest(folder: &Path, name: &str) {
    let hashes: Map<_, _> = names(folder)
        .into_iter()
        .map(|file| (file.clone(), sha256_hex(&fs::read(folder.join(file)).unwrap()).into()))
        .collect();
    let manifest = json!({"schema": "d3-package-manifest/1", "model_name": name, "files_sha256": hashes, "licence": {"spdx": "Apache-2.0"}});
    fs::write(folder.join("MODEL_MANIFEST.json"), manifest.to_string()).unwrap();
}

#[test]
fn a_manifest_names_the_model_and_is_checked() {
    let scratch = Scratch::with_checkpoint(&Recipe::named("uneven"));
    let folder = scratch.checkpoint();
    let manifest = scratch.checkpoint().join("MODEL_MANIFEST.json");
    write_manifest(&folder, "../tuned");
    d3pack()
        .args(["convert", "--checkpoint", "source"])
        .args(SMALL.split(' '))
        .current_dir(scratch.join(""))
        .succeeds();
    assert_eq!(read_json(&scratch.join("dist/tuned/coreml_config.json"))["model_name"], "../tuned");
    assert!(
        fs::read_to_string(scratch.join("dist/tuned/README.md")).unwrap().contains("license: \"apache-2.0\"")
    );

    edit_json(&manifest, |manifest| manifest["identity"] = json!({"model_sha256": "0".repeat(64)}));
    scratch.convert(SMALL).exits(1).says("the identity is");
    let mut bytes = fs::read(folder.join(SHARD)).unwrap();
    *bytes.iter_mut().nth_back(1).unwrap() ^= 1;
    fs::write(folder.join(SHARD), bytes).unwrap();
    scratch.convert(SMALL).exits(1).says("MODEL_MANIFEST.json").says(SHARD);
    assert!(!scratch.bundle().exists());
}
