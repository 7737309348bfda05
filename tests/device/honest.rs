//! A Core ML with no fault is never passed over, and its compiled graphs take no room for weights.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use d3pack_runtime::{Backend, Options};
use d3pack_testkit::Recipe;
use d3pack_testkit::cli::{Run, Scratch};
use walkdir::WalkDir;

use super::stand_in::StandIn;
use super::{ask, assert_near, backend, native_answer, request, start, with_picture};

/// Each distinct file's name and size.
fn distinct_files(folder: &Path) -> HashMap<u64, (String, u64)> {
    let files =
        WalkDir::new(folder).into_iter().map(Result::unwrap).filter(|file| file.file_type().is_file());
    let described = files.map(|file| (file.file_name().to_string_lossy().into(), file.metadata().unwrap()));
    described.map(|(name, data)| (data.ino(), (name, data.len()))).collect()
}

/// Gives what compiling every graph adds, as a share of the bundle's distinct bytes.
pub fn check(bundle: &Path, scratch: &Scratch) -> f64 {
    let core_ml = StandIn::default();
    // With no fallback, a graph that fails its self-test fails this.
    start(bundle, scratch, &core_ml, backend(Backend::CoreMl)).preload().unwrap();
    let mut model = start(bundle, scratch, &core_ml, Options::default());
    core_ml.take_log();
    let sees = !model.config().vision_buckets.is_empty();
    let request = if sees { with_picture(request()) } else { request() };
    assert_near(&native_answer(bundle, scratch, &request), &ask(&mut model, &request).unwrap());
    assert!(!model.engine().is_fallback, "{}", model.engine());
    let log = core_ml.take_log();
    assert!(!log.contains("compile") && log.matches("load").count() == log.matches("run").count(), "{log}");

    let own = distinct_files(bundle);
    let mut added = distinct_files(&scratch.join("cache"));
    // A clone has an inode of its own, and no tool tells it from a copy.
    added.retain(|inode, (name, _)| {
        !(own.contains_key(inode) || cfg!(target_vendor = "apple") && name == "weight.bin")
    });
    assert!(added.values().all(|(name, _)| name != "weight.bin"), "{added:?}");
    let bytes = |files: HashMap<_, (_, u64)>| files.into_values().map(|(_, bytes)| bytes).sum::<u64>() as f64;
    bytes(added) / bytes(own)
}

#[test]
fn the_demo_and_every_kind_of_graph_pass_their_self_tests() {
    let demo = Scratch::with_demo_bundle("--buckets 256 --patches 320 --check none");
    check(&demo.bundle(), &demo);
    for (recipe, flags) in [
        ("outliers", "--buckets 256 --patches none"),
        ("equal-keys", "--buckets 256 --patches none"),
        ("fast-decay", "--buckets 256 --patches none"),
        ("tiny-outputs", "--buckets 256 --patches none"),
        ("uneven", "--buckets 64,128,320 --patches 4,320 --layout compact"),
        ("uneven", "--buckets 192,448 --patches none --part-size 1KB"),
        ("turbo", "--buckets 64,128,448 --patches none --layout compact"),
    ] {
        let scratch = Scratch::with_checkpoint(&Recipe::named(recipe));
        scratch.convert(&format!("{flags} --check none")).succeeds();
        check(&scratch.bundle(), &scratch);
    }
}

#[test]
#[ignore = "it needs a real bundle, on the same disk as TMPDIR, in D3PACK_BUNDLE"]
fn a_real_bundle_passes_and_grows_by_under_2_percent() {
    let bundle = PathBuf::from(std::env::var_os("D3PACK_BUNDLE").expect("D3PACK_BUNDLE is set"));
    let scratch = Scratch::empty();
    let share = check(&bundle, &scratch);
    let notes = WalkDir::new(scratch.join("cache")).into_iter().map(Result::unwrap);
    for verdict in notes.filter(|file| file.file_name().to_string_lossy().starts_with("verdict.")) {
        print!("a self-test's error: {}", std::fs::read_to_string(verdict.path()).unwrap());
    }
    println!("compiling every graph adds {:.2}%", 100.0 * share);
    assert!(share < 0.02);
}
