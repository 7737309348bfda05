//! Our packages against stock coremltools, which `stock.py` drives.

use std::fs;
use std::path::Path;
use std::process::Command;

use d3pack_testkit::cli::{Run, Scratch, cache_dir, d3pack};
use d3pack_testkit::{Recipe, Requests};

use super::support::{names, probabilities, tree};

/// `stock.py` with the packages that a conversion has installed.
fn stock(task: &str) -> Command {
    let root = cache_dir().join("python");
    let installed = names(&root)
        .into_iter()
        .filter(|name| name.starts_with(d3pack_graphs::python::VERSION))
        .map(|name| root.join(name));
    let newest = installed.max_by_key(|folder| folder.metadata().unwrap().modified().unwrap());
    let mut command = Command::new(d3pack_graphs::python::PROGRAM);
    command
        .arg("-S")
        .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/convert/stock.py"))
        .arg(task)
        .env("PYTHONPATH", newest.unwrap());
    command
}

#[test]
fn apples_reader_loads_every_package_and_changes_none() {
    for (recipe, weights) in [
        (Recipe::named("uneven"), "int8"),
        (Recipe::named("causal"), "fp16"),
        (Recipe::in_blocks(), "int4 --layout compact"),
        (Recipe::named("prefix-causal"), "int8 --layout compact"),
    ] {
        let scratch = Scratch::with_checkpoint(&recipe);
        scratch
            .convert(&format!("--buckets 64,128,768 --patches 64,6400 --weights {weights} --check none"))
            .succeeds();
        let before = tree(&scratch.bundle());
        let read = stock("read").arg(scratch.bundle()).succeeds().json();
        assert_eq!(read, serde_json::json!(["d3_E128", "d3_E64", "d3_E768", "vision_P64", "vision_P6400"]));
        assert_eq!(tree(&scratch.bundle()), before);
    }
}

#[test]
fn our_int8_is_that_of_linear_quantize_weights() {
    let scratch = Scratch::empty();
    let edit = |tensor: &mut d3pack_testkit::Tensor| {
        if tensor.name.ends_with("_proj.weight") {
            // A row of zeros, one with a subnormal scale, one whose scale rounds to zero, and a huge one.
            for (row, factor) in
                tensor.values.chunks_mut(tensor.shape[1]).zip([0.0, 1.0 / 1024.0, 1.0 / 262_144.0, 16_384.0])
            {
                row.iter_mut().for_each(|value| *value *= factor);
            }
        }
        true
    };
    Recipe::named("uneven").write_edited(&scratch.checkpoint(), edit).unwrap();
    for weights in ["int8", "fp16"] {
        scratch
            .convert_to(
                scratch.join(weights),
                &format!("--buckets 64 --patches none --weights {weights} --check none"),
            )
            .succeeds();
    }
    let compared = stock("quantise")
        .args(["int8", "fp16"].map(|name| scratch.join(name).join("d3_E64.mlpackage")))
        .succeeds()
        .json();
    // Three linear layers with six projections each, and two full layers with seven.
    assert_eq!(compared["matrices"], 32);
    assert!(compared["zero_rows"].as_u64() >= Some(20));
}

#[test]
fn apples_decompression_gives_our_values() {
    let scratch = Scratch::with_checkpoint(&Recipe::in_blocks());
    scratch.convert("--buckets 64 --patches none --weights int4 --check none").succeeds();
    let theirs = stock("decompress").arg(scratch.bundle().join("d3_E64.mlpackage")).succeeds().json();
    let ours = d3pack_runtime::lab::Weights::of_bundle(&scratch.opened()).unwrap();
    for name in ["mlp.down_proj", "mlp.up_proj", "linear_attn.out_proj"] {
        let name = format!("language_model.layers.1.{name}.weight");
        let rounded = ours.values(&name).into_iter().map(|value| half::f16::from_f32(value).to_f64());
        assert_eq!(theirs[name.replace('.', "_")], serde_json::json!(Vec::from_iter(rounded)), "{name}");
    }
}

#[test]
fn the_same_programs_through_apples_passes_give_the_same_answers() {
    ["", "--layout compact --weights int4"].into_iter().for_each(survives_apples_passes);
}

fn survives_apples_passes(flags: &str) {
    let scratch = Scratch::with_checkpoint(&Recipe::in_blocks());
    scratch.convert(&format!("--buckets 448 --patches 320 --check none {flags}")).succeeds();
    let requests = scratch.join("requests.jsonl");
    let folder = Requests::Media.path().with_file_name("media");
    std::os::unix::fs::symlink(folder, scratch.join("media")).unwrap();
    fs::write(&requests, format!("{}\n{}\n", Requests::Text.lines()[0], Requests::Media.lines()[0])).unwrap();
    let ask = || {
        let responses = scratch
            .d3run("ask", "--backend mil --precision fp32 --no-file-check")
            .arg(&requests)
            .succeeds()
            .json_lines();
        responses
            .iter()
            .flat_map(|response| response["answers"].as_object().unwrap().values().flat_map(probabilities))
            .collect::<Vec<_>>()
    };
    let ours = ask();
    let before = tree(&scratch.bundle());
    stock("reconvert").arg(scratch.bundle()).succeeds();
    assert_ne!(tree(&scratch.bundle()), before);
    let theirs = ask();
    assert!(
        ours.len() == theirs.len() && ours.iter().zip(&theirs).all(|(a, b)| (a - b).abs() < 1e-4),
        "{ours:?}\n{theirs:?}"
    );
}

#[test]
fn a_pipeline_is_inspected_model_by_model() {
    let scratch = Scratch::with_demo_bundle("--buckets 64 --patches none --check none");
    let package = scratch.join("detector.mlpackage");
    stock("pipeline").arg(&package).succeeds();
    let inspect = |status| d3pack().args(["inspect", "--json"]).arg(&package).exits(status);
    let found = &inspect(0).says("model 2 of 2 is no ML Program").json()["packages"][0];
    assert_eq!(found["functions"]["main"]["ops"]["linear"], 1);
    fs::write(package.join("Data/com.apple.CoreML/weights/weight.bin"), [1, 0, 0, 0, 2, 0, 0, 0].repeat(8))
        .unwrap();
    inspect(1).says("cut off");
}
