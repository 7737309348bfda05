//! Each place where a file names a path, pointed at a good copy outside the bundle in each way that leads there.

use std::fs;
use std::path::Path;

use d3pack_base::{Result, files};
use d3pack_mil::manifest::{MANIFEST_FILE, MODEL_FILE, WEIGHT_FILE};
use d3pack_mil::{decode_model, encode_model};
use d3pack_registry::format::Entry;
use d3pack_registry::layout;
use d3pack_registry::layout::Graph;
use d3pack_registry::tensors::weights_of;
use d3pack_runtime::Backend;

use crate::package::check_and_run;
use crate::sandbox::{Sandbox, TEXT, replace};
use crate::{bundle, source};

/// `file` holds paths that are joined to `base`. `point` rewrites it to name `decoy` by the path that it is given.
#[track_caller]
fn is_refused(
    [file, base, decoy]: [&str; 3],
    point: impl Fn(&[u8], &str) -> Vec<u8>,
    target: impl Fn(&Path) -> Result<()>,
    words: &str,
) {
    let sandbox = Sandbox::new();
    let file = sandbox.join(file);
    let climb = "../".repeat(base.split('/').count());
    let good = fs::read(&file).unwrap();
    target(&file).unwrap();
    let absolute = sandbox.join("outside").join(decoy).display().to_string();
    for path in [absolute, format!("{climb}outside/{decoy}"), format!("./{climb}outside/{decoy}")] {
        assert!(sandbox.join(base).join(&path).is_file(), "{path} must lead to the decoy");
        replace(&file, &point(&good, &path));
        let error = target(&file).expect_err(&path);
        assert!(error.to_string().contains(words) && !sandbox.was_left(), "{path}: {error}");
    }
}

fn in_place_of(old: &str) -> impl Fn(&[u8], &str) -> Vec<u8> {
    move |content, path| String::from_utf8_lossy(content).replace(old, path).into_bytes()
}

#[test]
fn a_manifests_item() {
    is_refused(
        [
            &format!("bundle/{TEXT}/{MANIFEST_FILE}"),
            &format!("bundle/{TEXT}/Data"),
            &format!("{TEXT}/{MODEL_FILE}"),
        ],
        in_place_of("com.apple.CoreML/model.mlmodel"),
        check_and_run,
        "outside the package",
    );
}

#[test]
fn a_models_weight_file() {
    let file = format!("bundle/{TEXT}/{MODEL_FILE}");
    let base = format!("bundle/{TEXT}/Data/com.apple.CoreML");
    for prefix in ["@model_path/", ""] {
        let point = |content: &[u8], path: &str| {
            let mut model = decode_model(content, "the model").unwrap();
            let functions = model.program.iter_mut().flat_map(|program| program.functions.values_mut());
            let operations =
                functions.flat_map(|it| it.blocks.values_mut()).flat_map(|it| &mut it.operations);
            for blob in operations.flat_map(|it| it.attributes.values_mut()).flat_map(|value| &mut value.blob)
            {
                blob.file_name = format!("{prefix}{path}");
            }
            encode_model(&model)
        };
        is_refused(
            [&file, &base, &format!("{TEXT}/{WEIGHT_FILE}")],
            point,
            check_and_run,
            "outside the package",
        );
    }
}

#[test]
fn a_tensors_file() {
    is_refused(
        ["bundle/tensors.json", "bundle", &format!("{TEXT}/{WEIGHT_FILE}")],
        in_place_of(&weights_of(Graph::Text(128))[0]),
        |file| bundle::open_and_ask(file.parent().unwrap(), Backend::Native),
        "names no file of the bundle",
    );
}

#[test]
fn an_entrys_file() {
    let point = |content: &[u8], path: &str| {
        let mut entry = Entry::parse(content, layout::ENTRY).unwrap();
        entry.files.insert(path.into(), entry.files[layout::CARD].clone());
        files::json_bytes(&entry)
    };
    is_refused(
        ["bundle/registry.json", "bundle", layout::CARD],
        point,
        bundle::use_entry,
        "outside the bundle",
    );
}

#[test]
fn a_checkpoints_shard() {
    let shard = "model-00001-of-00001.safetensors";
    let places = ["source/model.safetensors.index.json", "source", shard];
    is_refused(places, in_place_of(shard), source::open_and_ask, "not a safetensors file in the checkpoint");
}
