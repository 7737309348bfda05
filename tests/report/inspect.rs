use std::fs;

use d3pack_testkit::cli::{Run, Scratch, d3pack};
use serde_json::{Value, json};

use super::{SMALL, rewrite};

#[test]
fn a_bundle_is_described_without_python_and_left_as_it_was() {
    let scratch = Scratch::with_demo_bundle(SMALL);
    let entry: Value =
        serde_json::from_slice(&fs::read(scratch.bundle().join("registry.json")).unwrap()).unwrap();
    let found =
        scratch.d3pack("inspect", "--json").env("D3PACK_CACHE", scratch.join("cache")).succeeds().json();
    assert!(!scratch.join("cache").exists());
    assert_eq!(found["bundle"]["bundle_digest"], entry["bundle_digest"]);
    let text = &found["packages"][0];
    let vision = &found["packages"][1];
    assert_eq!([&text["name"], &vision["name"]], ["d3_E256.mlpackage", "vision_P256.mlpackage"]);
    assert_eq!(
        json!([text["rules"], text["specification_version"], text["findings"]]),
        json!(["policy", 9, []])
    );
    let main = &text["functions"]["main"];
    assert_eq!(main["opset"], "CoreML8");
    assert!(
        main["inputs"]
            .as_array()
            .unwrap()
            .contains(&json!({"name": "key_valid", "type": "fp16", "shape": [256]}))
    );
    // Each int8 tensor is expanded by one op, and the file's header counts its tensors.
    let (file, by_type) = text["weights"].as_object().unwrap().iter().next().unwrap();
    assert_eq!(by_type["int8"]["tensors"], main["ops"]["constexpr_blockwise_shift_scale"]);
    let header =
        fs::read(scratch.bundle().join("d3_E256.mlpackage/Data/com.apple.CoreML").join(file)).unwrap();
    let tensors: u64 =
        by_type.as_object().unwrap().values().map(|stored| stored["tensors"].as_u64().unwrap()).sum();
    assert_eq!(tensors, u64::from(u32::from_le_bytes(header[..4].try_into().unwrap())));
    scratch
        .d3pack("inspect", "")
        .succeeds()
        .says("int8 weights; buckets 256")
        .says("none under the policy rules");
    scratch.d3run("verify", "--check none").succeeds();
}

#[test]
fn errors_exit_with_1_and_policy_binds_only_our_own_packages() {
    let scratch = Scratch::with_demo_bundle(SMALL);
    let package = scratch.bundle().join("d3_E256.mlpackage");
    let inspect = |flags: &[&str], status| d3pack().arg("inspect").arg(&package).args(flags).exits(status);
    rewrite(&package.join("Manifest.json"), |bytes| bytes.push(b'\n'));
    inspect(&[], 0).says("none under the format rules");
    inspect(&["--policy"], 1).says("[canonical]");
    scratch.d3pack("inspect", "").exits(1).says("errors in d3_E256.mlpackage");
    rewrite(&package.join("Data/com.apple.CoreML/model.mlmodel"), |bytes| bytes.truncate(bytes.len() / 2));
    assert_eq!(inspect(&["--json"], 1).json()["packages"][0]["findings"][0]["rule"], "package");
}

#[test]
fn a_link_in_a_bundle_is_only_a_warning() {
    let scratch = Scratch::with_demo_bundle(SMALL);
    let manifest = scratch.bundle().join("d3_E256.mlpackage/Manifest.json");
    fs::rename(&manifest, scratch.join("blob")).unwrap();
    std::os::unix::fs::symlink(scratch.join("blob"), manifest).unwrap();
    scratch.d3pack("inspect", "").succeeds().says("warning: `Manifest.json` is a symbolic link");
}

#[test]
fn other_paths_are_bad_input() {
    let scratch = Scratch::empty();
    scratch.d3pack("inspect", "").exits(2).says("check the path");
    fs::create_dir(scratch.bundle()).unwrap();
    scratch.d3pack("inspect", "").exits(2).says("neither a bundle nor an .mlpackage");
}
