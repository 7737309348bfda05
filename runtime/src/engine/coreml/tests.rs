//! The runner on a fake framework that is as fussy as Core ML is reported to be.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use d3pack_base::hash::FileDigest;
use d3pack_base::{ErrorKind, Result, Silent, files};
use d3pack_registry::Memory;
use d3pack_registry::format::{Entry, FileRecord};
use d3pack_registry::layout::{self, Graph};
use d3pack_registry::memory::Footprint;
use serde_json::json;
use tempfile::TempDir;

use super::array::{Element, Input, Layout};
use super::{Complaint, CoreMlRunner, Framework};
use crate::engine::{Feed, GraphRunner};
use crate::tests::assert_says;
use crate::{ComputeUnits, Options};

const GB: u64 = 1_000_000_000;
const WEIGHTS: &str = "Data/weights/weight.bin";

type Log = Arc<Mutex<Vec<String>>>;

struct Fake {
    log: Log,
    os_build: &'static str,
    has_memory: bool,
    temporary: PathBuf,
    /// Runs in the middle of a compilation.
    meanwhile: Box<dyn Fn() + Send>,
}

/// Named by the text in its weight file.
struct FakeModel(String, Log);

impl Drop for FakeModel {
    fn drop(&mut self) {
        self.1.lock().unwrap().push(format!("unload {}", self.0));
    }
}

impl Framework for Fake {
    type Model = FakeModel;

    fn os_build(&self) -> String {
        self.os_build.into()
    }

    fn installed_bytes(&self) -> u64 {
        12 * GB
    }

    fn compile(&self, package: &Path) -> Result<PathBuf, Complaint> {
        let name = fs::read_to_string(package.join(WEIGHTS)).unwrap();
        if package.join(WEIGHTS).is_symlink() || name == "unsupported" {
            return Err("the compiler refuses".into());
        }
        (self.meanwhile)();
        fs::write(package.join("Manifest.json"), "rewritten").unwrap();
        let compiled = TempDir::new_in(&self.temporary).unwrap().keep();
        fs::write(compiled.join("program"), &name).unwrap();
        self.log.lock().unwrap().push(format!("compile {name}"));
        Ok(compiled)
    }

    fn load(&self, compiled: &Path, _: ComputeUnits) -> Result<FakeModel, Complaint> {
        let name = fs::read_to_string(compiled.join("program")).map_err(|cause| cause.to_string())?;
        if !self.has_memory || name.contains('\0') {
            return Err("the plan cannot be built".into());
        }
        self.log.lock().unwrap().push(format!("load {name}"));
        Ok(FakeModel(name, Arc::clone(&self.log)))
    }

    fn declared(&self, _: &FakeModel, input: &str) -> Option<(Element, Vec<usize>)> {
        (input == "hidden").then(|| (Element::F16, vec![1, 2, 3]))
    }

    /// Gives the input back, through an array with padded rows.
    fn predict(&self, _: &FakeModel, inputs: &[Input], _: &str) -> Result<Vec<f32>, Complaint> {
        let mut bytes = [0xFF; 64];
        let strides = [32, 16, 1];
        inputs[0].write(&strides, &mut bytes)?;
        Layout { element: Element::F16, shape: &[1, 2, 3], strides: &strides }.read(&bytes)
    }
}

/// A bundle of three text graphs, and a cache.
struct Rig {
    root: TempDir,
    log: Log,
}

impl Rig {
    fn without_entry() -> Self {
        let rig = Self { root: TempDir::new().unwrap(), log: Log::default() };
        for size in 1..=3 {
            fs::create_dir_all(rig.weights(size).parent().unwrap()).unwrap();
            fs::write(rig.weights(size), size.to_string()).unwrap();
            fs::write(rig.path(&format!("bundle/d3_E{size}.mlpackage/Manifest.json")), "{}").unwrap();
        }
        rig
    }

    /// By its entry the host takes 1 GB and each graph 3 GB, or 5 GB with its weights expanded.
    fn new() -> Self {
        let rig = Self::without_entry();
        let mut records = BTreeMap::new();
        let mut graphs = BTreeMap::new();
        for graph in (1..=3).map(Graph::Text) {
            for path in [WEIGHTS, "Manifest.json"].map(|file| format!("{}/{file}", graph.package())) {
                let digest = FileDigest::of_file(&rig.path("bundle").join(&path), &Silent).unwrap();
                records.insert(path.clone(), FileRecord::new(&path, digest));
            }
            let footprint = Footprint { weight_bytes: 2 * GB, int8_bytes: 2 * GB, peak_live_bytes: GB };
            graphs.insert(graph, footprint);
        }
        let entry = json!({
            "format_version": 1, "name": "test", "files": records, "bundle_digest": "",
            "source": {"repo": null, "revision": null, "model_sha256": "", "files": {}},
            "recipe": {"buckets": [1, 2, 3], "patches": [], "weights": "int8", "keep_fp16": [], "graph_version": 1},
            "toolchain": {"d3pack": "", "coremltools": ""}, "check": {"level": "none", "passed": true},
            "memory": Memory::new(&graphs, 300_000_000, None, false),
        });
        fs::write(rig.path("bundle").join(layout::ENTRY), files::json_bytes(&entry)).unwrap();
        rig
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn weights(&self, size: usize) -> PathBuf {
        self.path(&format!("bundle/d3_E{size}.mlpackage/{WEIGHTS}"))
    }

    fn fake(&self) -> Fake {
        let log = Arc::clone(&self.log);
        let temporary = self.root.path().into();
        Fake {
            log,
            os_build: "Version 15.1 (Build 24B83)",
            has_memory: true,
            temporary,
            meanwhile: Box::new(|| ()),
        }
    }

    fn runner(&self, fake: Fake, options: &Options) -> CoreMlRunner<Fake> {
        let entry = Entry::read(&self.path("bundle")).ok().map(|(entry, _)| entry);
        CoreMlRunner::new(fake, &self.path("bundle"), entry, &self.path("cache"), options)
    }

    /// What a new process does to use these graphs in turn.
    fn session(&self, fake: Fake, options: &Options, sizes: &[usize]) -> Result<String> {
        self.log.lock().unwrap().clear();
        let mut runner = self.runner(fake, options);
        sizes.iter().try_for_each(|&size| runner.load(Graph::Text(size)))?;
        Ok(self.log.lock().unwrap().join(", "))
    }

    fn uses(&self, sizes: &[usize]) -> Result<String> {
        self.session(self.fake(), &Options::default(), sizes)
    }

    fn cached(&self) -> Vec<PathBuf> {
        let items = fs::read_dir(self.path("cache/coreml/Version-15-1-Build-24B83")).unwrap();
        items.map(|item| item.unwrap().path()).filter(|path| !path.ends_with("d3pack-notes")).collect()
    }
}

#[test]
fn a_package_is_compiled_once_for_each_build_of_the_system() {
    for rig in [Rig::new(), Rig::without_entry()] {
        assert_eq!(rig.uses(&[1, 1]).unwrap(), "compile 1, load 1");
        fs::write(rig.path("bundle/d3_E1.mlpackage/.DS_Store"), "from Finder").unwrap();
        assert_eq!(rig.uses(&[1]).unwrap(), "load 1");
        assert_eq!(rig.cached().len(), 1);
        let updated = Fake { os_build: "Version 15.2 (Build 24C101)", ..rig.fake() };
        assert_eq!(rig.session(updated, &Options::default(), &[1]).unwrap(), "compile 1, load 1");
    }
}

#[test]
fn a_later_start_drops_what_other_systems_and_lost_bundles_compiled() {
    let rig = Rig::new();
    rig.uses(&[1, 2]).unwrap();
    let other = Rig::without_entry();
    fs::write(other.weights(1), "other").unwrap();
    let start_other = || {
        let mut runner = CoreMlRunner::new(
            rig.fake(),
            &other.path("bundle"),
            None,
            &rig.path("cache"),
            &Options::default(),
        );
        runner.load(Graph::Text(1)).unwrap();
        rig.cached().len()
    };
    assert_eq!(start_other(), 3);
    // A bundle that has only moved keeps all of its graphs.
    fs::rename(rig.path("bundle"), rig.path("moved")).unwrap();
    let entry = Entry::read(&rig.path("moved")).unwrap().0;
    let mut moved = CoreMlRunner::new(
        rig.fake(),
        &rig.path("moved"),
        Some(entry),
        &rig.path("cache"),
        &Options::default(),
    );
    moved.load(Graph::Text(1)).unwrap();
    assert_eq!(start_other(), 3);
    fs::rename(rig.path("moved"), rig.path("unknown")).unwrap();
    assert_eq!(start_other(), 1);
    fs::rename(rig.path("unknown"), rig.path("bundle")).unwrap();
    fs::write(other.weights(1), "replaced").unwrap();
    assert_eq!(start_other(), 1);

    let old = rig.path("cache/coreml/Version-15-1-Build-24B83");
    fs::create_dir(old.join("mine.mlmodelc")).unwrap();
    rig.session(Fake { os_build: "Version 15.2", ..rig.fake() }, &Options::default(), &[1]).unwrap();
    assert_eq!(
        Vec::from_iter(fs::read_dir(old).unwrap().map(|item| item.unwrap().file_name())),
        ["mine.mlmodelc"]
    );
}

#[test]
fn parts_that_do_not_all_fit_are_not_all_loaded_again() {
    let rig = Rig::without_entry();
    let parts = [1, 2, 3].map(|part| Graph::TextPart { tokens: 64, part, parts: 3 });
    for (size, part) in (1..).zip(parts) {
        let [from, to] = [Graph::Text(size), part].map(|graph| rig.path("bundle").join(graph.package()));
        fs::rename(from, to).unwrap();
    }
    // Each package has three bytes.
    let mut runner = rig.runner(rig.fake(), &Options { memory_budget: Some(6), ..Options::default() });
    parts.iter().for_each(|&part| runner.load(part).unwrap());
    rig.log.lock().unwrap().clear();
    parts.iter().for_each(|&part| runner.load(part).unwrap());
    assert_eq!(rig.log.lock().unwrap().join(", "), "unload 1, load 2");
}

#[test]
fn other_content_is_compiled_anew() {
    let rig = Rig::without_entry();
    rig.uses(&[1]).unwrap();
    fs::write(rig.weights(1), "retrained").unwrap();
    assert_eq!(rig.uses(&[1]).unwrap(), "compile retrained, load retrained");
}

#[test]
fn a_package_that_differs_from_its_entry_is_not_cached() {
    let rig = Rig::new();
    fs::write(rig.weights(1), "7").unwrap();
    assert_says(&rig.uses(&[1]).unwrap_err(), &["weight.bin` is damaged", "does not match registry.json"]);
    assert!(rig.cached().is_empty());
    assert_says(&rig.uses(&[4]).unwrap_err(), &["no files for d3_E4.mlpackage"]);
}

#[test]
fn the_bundle_is_neither_written_to_nor_trusted_for_compiled_models() {
    let rig = Rig::new();
    fs::create_dir(rig.path("bundle/d3_E1.mlmodelc")).unwrap();
    fs::write(rig.path("bundle/d3_E1.mlmodelc/program"), "stale").unwrap();
    assert_eq!(rig.uses(&[1, 2]).unwrap(), "compile 1, load 1, compile 2, load 2");
    assert_eq!(fs::read_dir(rig.path("bundle")).unwrap().count(), 5);
    assert_eq!(fs::read(rig.path("bundle/d3_E1.mlpackage/Manifest.json")).unwrap(), b"{}");
}

#[test]
fn links_into_a_hub_cache_are_staged_as_files() {
    for rig in [Rig::new(), Rig::without_entry()] {
        fs::rename(rig.weights(1), rig.path("blob")).unwrap();
        symlink("../../../../blob", rig.weights(1)).unwrap();
        assert_eq!(rig.uses(&[1]).unwrap(), "compile 1, load 1");
    }
}

#[test]
fn a_damaged_compiled_model_is_replaced_and_abandoned_work_removed() {
    let rig = Rig::new();
    rig.uses(&[1]).unwrap();
    let compiled = rig.cached().remove(0);
    fs::rename(compiled.join("program"), compiled.join("lost")).unwrap();
    let [abandoned, live] = [".work-abandoned", ".work-live"].map(|name| compiled.with_file_name(name));
    [&abandoned, &live].into_iter().try_for_each(fs::create_dir).unwrap();
    File::open(&abandoned).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert_eq!(rig.uses(&[1]).unwrap(), "compile 1, load 1");
    assert!(!abandoned.exists() && live.exists());
}

#[test]
fn only_damage_is_a_reason_to_compile_again() {
    let rig = Rig::new();
    rig.uses(&[1]).unwrap();
    let error = rig.session(Fake { has_memory: false, ..rig.fake() }, &Options::default(), &[1]).unwrap_err();
    assert_says(&error, &["cannot load d3_E1.mlpackage: the plan cannot be built"]);
    assert!(rig.log.lock().unwrap().is_empty());
    assert_eq!(rig.uses(&[1]).unwrap(), "load 1");
    // A power cut can leave a file with its size and without its content.
    // The second would load, and answer as another model.
    for content in ["\0", "2"] {
        let program = rig.cached()[0].join("program");
        let modified = program.metadata().unwrap().modified().unwrap();
        fs::write(&program, content).unwrap();
        File::open(&program).unwrap().set_modified(modified).unwrap();
        assert_eq!(rig.uses(&[1]).unwrap(), "compile 1, load 1");
    }
}

#[test]
fn losing_a_race_to_compile_is_no_error() {
    let rig = Rig::new();
    let rival = Mutex::new(rig.runner(rig.fake(), &Options::default()));
    let meanwhile = Box::new(move || rival.lock().unwrap().load(Graph::Text(1)).unwrap());
    let log = rig.session(Fake { meanwhile, ..rig.fake() }, &Options::default(), &[1]).unwrap();
    assert_eq!(log, "compile 1, load 1, compile 1, load 1");
    assert_eq!(rig.cached().len(), 1);
}

#[test]
fn a_failed_compilation_is_reported_and_leaves_nothing() {
    let rig = Rig::without_entry();
    fs::write(rig.weights(1), "unsupported").unwrap();
    let error = rig.uses(&[1]).unwrap_err();
    assert_says(&error, &["cannot compile d3_E1.mlpackage: the compiler refuses"]);
    assert_eq!(error.kind(), ErrorKind::Environment);
    assert!(rig.cached().is_empty());
}

#[test]
fn the_graph_unused_for_longest_goes_before_another_comes() {
    let rig = Rig::new();
    rig.uses(&[1, 2, 3]).unwrap();
    let with = |memory_budget, compute_units| {
        let options = Options { memory_budget, compute_units, ..Options::default() };
        rig.session(rig.fake(), &options, &[1, 2, 1, 3, 1]).unwrap()
    };
    let two = "load 1, load 2, unload 2, load 3";
    let one = "load 1, unload 1, load 2, unload 2, load 1, unload 1, load 3, unload 3, load 1";
    assert_eq!(with(Some(10 * GB), ComputeUnits::CpuAndGpu), "load 1, load 2, load 3");
    assert_eq!(with(Some(10 * GB - 1), ComputeUnits::CpuAndGpu), two);
    // Two thirds of 12 GB.
    assert_eq!(with(None, ComputeUnits::CpuAndGpu), two);
    assert_eq!(with(Some(10 * GB), ComputeUnits::Cpu), one);
    assert_eq!(with(Some(GB), ComputeUnits::CpuAndGpu), one);

    // With a tower, its kept output needs room too.
    let (mut entry, _) = Entry::read(&rig.path("bundle")).unwrap();
    entry.recipe.patches = vec![1024];
    fs::write(rig.path("bundle").join(layout::ENTRY), files::json_bytes(&entry)).unwrap();
    assert_eq!(with(Some(10 * GB + (64 << 20)), ComputeUnits::CpuAndGpu), "load 1, load 2, load 3");
    assert_eq!(with(Some(10 * GB + (64 << 20) - 1), ComputeUnits::CpuAndGpu), two);
}

#[test]
fn inputs_take_the_declared_type_and_must_have_the_declared_shape() {
    let rig = Rig::new();
    let mut runner = rig.runner(rig.fake(), &Options::default());
    let mut run = |name, shape: &[usize]| {
        let values = vec![1.0, 2.0, 3.0, 4.0, 5.0, 2049.0];
        runner.run(Graph::Text(2), vec![Feed { name, shape: shape.into(), values }])
    };
    // Above 2048, fp16 has only even numbers.
    assert_eq!(run("hidden", &[1, 2, 3]).unwrap(), [1.0, 2.0, 3.0, 4.0, 5.0, 2048.0]);
    assert_says(&run("hidden", &[1, 3, 2]).unwrap_err(), &["no input `hidden` of shape [1, 3, 2]"]);
    assert_says(&run("cos", &[1, 2, 3]).unwrap_err(), &["no input `cos`"]);
}

#[test]
fn every_type_is_written_and_read_where_the_strides_say() {
    let one_and_minus_two: [(Element, [&[u8]; 2]); 4] = [
        (Element::F16, [&[0, 0x3C], &[0, 0xC0]]),
        (Element::F32, [&[0, 0, 0x80, 0x3F], &[0, 0, 0, 0xC0]]),
        (Element::F64, [&[0, 0, 0, 0, 0, 0, 0xF0, 0x3F], &[0, 0, 0, 0, 0, 0, 0, 0xC0]]),
        (Element::I32, [&[1, 0, 0, 0], &[0xFE, 0xFF, 0xFF, 0xFF]]),
    ];
    for (element, [one, minus_two]) in one_and_minus_two {
        let values = vec![1.0, -2.0, 1.0, 1.0];
        let gap = &vec![0xAA; one.len()][..];
        let input = Input { feed: Feed { name: "x", shape: vec![2, 2], values: values.clone() }, element };
        let padded_rows = ([3, 1], [one, minus_two, gap, one, one]);
        let padded_columns = ([1, 3], [one, one, gap, minus_two, one]);
        for (strides, expected) in [padded_rows, padded_columns] {
            let mut bytes = gap.repeat(5);
            input.write(&strides, &mut bytes).unwrap();
            assert_eq!(bytes, expected.concat());
            let layout = Layout { element, shape: &[2, 2], strides: &strides };
            assert_eq!(layout.read(&bytes).unwrap(), values);
            assert!(layout.read(&bytes[1..]).is_err() && input.write(&strides, &mut bytes[1..]).is_err());
        }
        assert!(
            input.write(&[1], &mut [0; 64]).is_err() && input.write(&[usize::MAX, 1], &mut [0; 64]).is_err()
        );
        let read = |shape, strides| Layout { element, shape, strides }.read(&[0; 64]).is_ok();
        assert_eq!(
            [read(&[2, 2], &[0, 1]), read(&[2, 2], &[2, 0]), read(&[1, 2], &[0, 1])],
            [false, false, true]
        );
    }
}
