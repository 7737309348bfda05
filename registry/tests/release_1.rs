//! A program written against release 1's types: its literals and matches compile, and its files are ours.

use d3pack_registry::entry::{Recipe, Weights};
use d3pack_registry::tensors::Storage;
use d3pack_registry::{Entry, Index, IndexItem, Memory, Publication, format};
use serde_json::json;

fn entry_file(weights: &str) -> Vec<u8> {
    let entry = json!({
        "format_version": 1, "name": "test", "files": {}, "bundle_digest": "d",
        "source": {"repo": null, "revision": null, "model_sha256": "", "files": {}},
        "recipe": {"buckets": [64], "patches": [], "weights": weights, "keep_fp16": ["mlp"], "graph_version": 2},
        "toolchain": {"d3pack": "", "coremltools": ""}, "check": {"level": "none", "passed": true},
        "memory": Memory::new(&Default::default(), 0, None, false),
    });
    entry.to_string().into_bytes()
}

#[test]
fn literals_and_matches_are_exhaustive() {
    let Entry { recipe, .. } = Entry::parse(&entry_file("int8"), "entry").unwrap();
    let (buckets, keep_fp16) = (vec![64], vec!["mlp".into()]);
    assert_eq!(
        recipe,
        Recipe {
            buckets,
            patches: vec![],
            weights: Weights::Int8,
            keep_fp16,
            part_size: None,
            graph_version: 2
        }
    );
    let storage = match recipe.weights {
        Weights::Int8 => Storage::Int8,
        Weights::Fp16 => Storage::Fp16,
    };
    assert_eq!(storage.width(), 1);
}

#[test]
fn an_index_is_shared_between_the_two_sets_of_types() {
    let folder = tempfile::tempdir().unwrap();
    let (path, file) = (folder.path().join("index.json"), entry_file("fp16"));
    let entry = Entry::parse(&file, "entry").unwrap();
    Index::update(&path, |index| index.add(entry.clone(), Some("a".into()))).unwrap();
    let publication = Publication { repo: "a/b".into(), revision: "c".into(), folder: "".into() };
    let own = format::Entry::parse(&file, "entry").unwrap();
    format::Index::update(&path, |index| index.record_publication(&own, publication.clone())).unwrap();
    let bundles = vec![IndexItem { entry, path: Some("a".into()), published: vec![publication] }];
    assert_eq!(Index::read(&path), Ok(Index { format_version: 1, bundles }));
}
