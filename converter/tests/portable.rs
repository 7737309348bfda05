//! What must be the same on every CPU. It needs no Python, so `.ci/check-arm` can run it on Arm.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;

use d3pack_base::hash::FileDigest;
use d3pack_base::{Silent, files};
use d3pack_checkpoint::Checkpoint;
use d3pack_converter::calibration::{Calibrated, Requests};
use d3pack_converter::{Plan, recipe};
use d3pack_registry::format::{Layout, Recipe, Weights};
use d3pack_registry::layout;
use d3pack_runtime::{Backend, Model, Options, RequestReader};
use d3pack_testkit::{demo_dir, fixtures_dir};
use serde_json::json;

const FILES: [&str; 3] = ["d3", "vision", "embeddings"];

/// Writes all of the demo's bundle that the native engine reads, and gives the start of each tensor file's SHA-256.
fn convert(folder: &Path, recipe: Recipe, requests: Option<&Path>) -> BTreeMap<String, String> {
    let source = Checkpoint::open_folder(&demo_dir().join("checkpoint")).unwrap();
    let recipe = recipe::checked(Recipe { buckets: vec![1024], patches: vec![1024], ..recipe }).unwrap();
    let plan = Plan::new(source.config(), &recipe).unwrap();
    let calibrated = requests
        .map(|path| Calibrated::new(&plan, &source, &Requests::open(path, None).unwrap(), &Silent).unwrap());
    fs::write(folder.join(layout::CONFIG), plan.config.to_file()).unwrap();
    fs::write(folder.join(layout::TENSORS), files::json_bytes(&plan.tensor_map())).unwrap();
    fs::write(folder.join(layout::TOKENIZER), source.tokenizer().unwrap().json).unwrap();
    let hash = |file: &d3pack_converter::TensorFile| {
        let path = folder.join(&file.paths[0]);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        file.write(&source, calibrated.as_ref(), &mut File::create(&path).unwrap(), &Silent).unwrap();
        let name = file.paths[0].split(['.', '_']).next().unwrap().to_owned();
        (name, FileDigest::of_file(&path, &Silent).unwrap().sha256[..16].to_owned())
    };
    plan.files.iter().map(hash).collect()
}

/// The bundle answers the demo's requests within `limit` of its source.
fn answers_like_the_source(folder: &Path, limit: f64) {
    let mut options = Options::default();
    options.backend = Backend::Native;
    options.skip_file_check = true;
    let mut models = [
        Model::open(folder, &options).unwrap(),
        Model::open_checkpoint(&demo_dir().join("checkpoint")).unwrap(),
    ];
    for item in RequestReader::open(&demo_dir().join("requests.jsonl")).unwrap() {
        let request = item.request.unwrap();
        let [found, expected] = models.each_mut().map(|model| {
            let answers = model.answer(&request).unwrap().answers;
            Vec::from_iter(answers.into_iter().flat_map(|(_, answer)| answer.unwrap().probabilities()))
        });
        assert!(!d3pack_base::Gap::between(&expected, &found).exceeds(limit), "{found:?}\n{expected:?}");
        assert!(item.line > 1 || found[0] > 0.95, "being charged twice is for billing: {found:?}");
    }
}

#[test]
fn the_default_weights_are_pinned() {
    let folder = tempfile::tempdir().unwrap();
    let hashes = convert(folder.path(), Recipe::default(), None);
    assert_eq!(FILES.map(|file| &hashes[file]), ["88cd98d60246ce42", "1ef04cc4fd9f75e3", "07b293d7b7bd98e3"]);
    answers_like_the_source(folder.path(), 0.02);
}

#[test]
fn the_built_in_calibration_is_frozen() {
    let folder = tempfile::tempdir().unwrap();
    let recipe = Recipe { weights: Weights::Int4, layout: Layout::Compact, ..Recipe::default() };
    let hashes = convert(folder.path(), recipe, Some("builtin".as_ref()));
    assert_eq!(FILES.map(|file| &hashes[file]), ["176d3f06dcaaf5fb", "f9c8276721d79c07", "d5f58b867e36b563"]);
    answers_like_the_source(folder.path(), 0.1);
}

#[test]
fn every_kind_of_image_calibrates_alike() {
    let folder = tempfile::tempdir().unwrap();
    let media = fixtures_dir().with_file_name("host").join("media");
    let request = |name| json!({"images": [media.join(name)], "questions": {"q": {"type": "noul"}}});
    let requests =
        ["rgb.png", "rgb.jpg", "progressive.jpg", "grey.jpg", "cmyk.jpg", "lossy.webp", "opaque.gif"]
            .map(request);
    let path = folder.path().join("requests.json");
    fs::write(&path, json!(requests).to_string()).unwrap();
    assert_eq!(convert(folder.path(), Recipe::default(), Some(&path))["d3"], "e260cf8e48056441");
}
