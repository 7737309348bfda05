//! Copies of one good bundle, and ways to spoil them.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use d3pack_base::hash::FileDigest;
use d3pack_base::{Silent, files};
use d3pack_bundle::memory;
use d3pack_bundle::{Cause, Finding};
use d3pack_mil::manifest::MODEL_FILE;
use d3pack_mil::proto::{self, Binding, Bound, Elements, Operation};
use d3pack_mil::{Package, decode_model, encode_model};
use d3pack_registry::format::{Entry, FileRecord, TensorMap};
use d3pack_registry::{BundleConfig, tensors};
use d3pack_testkit::Recipe;
use d3pack_testkit::cli::{Run, Scratch};
use d3pack_verify::Report;
use serde_json::Value;
use walkdir::WalkDir;

pub const FLAGS: &str = "--buckets 192,448 --patches 320";

/// A checkpoint and its bundle in a folder of their own.
pub struct Specimen(pub Scratch);

type Files = Vec<(PathBuf, Vec<u8>)>;

impl Specimen {
    pub fn new() -> Self {
        static GOOD: LazyLock<Files> = LazyLock::new(|| Specimen::of(&Recipe::named("uneven")).files());
        Self::of_files(&GOOD)
    }

    pub fn of(recipe: &Recipe) -> Self {
        Self::with_flags(recipe, FLAGS)
    }

    pub fn with_flags(recipe: &Recipe, flags: &str) -> Self {
        let scratch = Scratch::with_checkpoint(recipe);
        scratch.convert(flags).succeeds();
        // The host is most of the bytes, and plays no part here.
        fs::remove_dir_all(scratch.bundle().join("bin")).unwrap();
        let specimen = Self(scratch);
        specimen.reseal();
        specimen
    }

    pub fn copy(&self) -> Self {
        Self::of_files(&self.files())
    }

    fn files(&self) -> Files {
        let root = self.0.join("");
        let found =
            WalkDir::new(&root).into_iter().map(Result::unwrap).filter(|entry| entry.file_type().is_file());
        found
            .map(|entry| (entry.path().strip_prefix(&root).unwrap().into(), fs::read(entry.path()).unwrap()))
            .collect()
    }

    fn of_files(files: &Files) -> Self {
        let scratch = Scratch::empty();
        for (path, bytes) in files {
            fs::create_dir_all(scratch.join(path).parent().unwrap()).unwrap();
            fs::write(scratch.join(path), bytes).unwrap();
        }
        Self(scratch)
    }

    pub fn path(&self, file: impl AsRef<Path>) -> PathBuf {
        self.0.bundle().join(file)
    }

    pub fn edit(&self, file: &str, edit: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(self.path(file)).unwrap();
        edit(&mut bytes);
        fs::set_permissions(self.path(file), fs::Permissions::from_mode(0o644)).unwrap();
        fs::write(self.path(file), bytes).unwrap();
    }

    pub fn edit_json(&self, file: &str, edit: impl FnOnce(&mut Value)) {
        self.edit(file, |bytes| {
            let mut value = serde_json::from_slice(bytes).unwrap();
            edit(&mut value);
            *bytes = files::json_bytes(&value);
        });
    }

    pub fn edit_model(&self, graph: &str, edit: impl FnOnce(&mut proto::Model)) {
        self.edit(&format!("{graph}.mlpackage/{MODEL_FILE}"), |bytes| {
            let mut model = decode_model(bytes, graph).unwrap();
            edit(&mut model);
            *bytes = encode_model(&model);
        });
    }

    pub fn edit_ops(&self, graph: &str, edit: impl FnOnce(&mut Vec<Operation>)) {
        self.edit_model(graph, |model| edit(&mut block(model).operations));
    }

    /// Edits every copy of the file that holds `tensor`, given where its values and its scales are.
    pub fn edit_tensor(&self, tensor: &str, edit: impl Fn(&mut Vec<u8>, Range<usize>, Range<usize>)) {
        let stored = &files::read_json::<TensorMap>(&self.path("tensors.json")).unwrap().tensors[tensor];
        let mut spans = d3pack_quantise::placed(stored)
            .map(|(part, start)| start as usize..(start + part.bytes()) as usize);
        let values = spans.next().unwrap();
        let scales = spans.next().unwrap_or_default();
        for path in tensors::paths_of(&stored.file, BundleConfig::read(&self.0.bundle()).unwrap().graphs()) {
            self.edit(&path, |bytes| edit(bytes, values.clone(), scales.clone()));
        }
    }

    /// Rewrites the entry and `SHA256SUMS` so that they describe the files as they now are.
    pub fn reseal(&self) {
        let (mut entry, _) = Entry::read(&self.0.bundle()).unwrap();
        let config = BundleConfig::read(&self.0.bundle()).unwrap();
        let record = |path: &String| {
            Some((path.clone(), FileRecord::new(path, FileDigest::of_file(&self.path(path), &Silent).ok()?)))
        };
        entry.set_files(entry.files.keys().filter_map(record).collect());
        let footprint = |graph: d3pack_registry::layout::Graph| {
            Some((graph, memory::footprint(Package::open(&self.path(graph.package())).ok()?.main().ok()?)))
        };
        entry.memory = memory::estimate(&config, &config.graphs().filter_map(footprint).collect(), None);
        self.write_entry(&entry);
    }

    pub fn write_entry(&self, entry: &Entry) {
        let bytes = files::json_bytes(entry);
        fs::write(self.path("SHA256SUMS"), entry.checksums(&bytes)).unwrap();
        fs::write(self.path("registry.json"), bytes).unwrap();
    }

    /// The findings of a `d3pack verify` that must fail.
    #[track_caller]
    pub fn findings(&self, flags: &str) -> Vec<Finding> {
        let outcome = self.0.d3pack("verify", &format!("--json {flags}")).exits(1).says("hint: ");
        serde_json::from_value::<Report>(outcome.json()).unwrap().findings
    }

    /// With every hash made to match, `--check full` must fail for this cause and no other.
    #[track_caller]
    pub fn fails_for(&self, cause: Cause) -> Finding {
        self.reseal();
        let findings = self.findings("--check full");
        assert!(findings.iter().all(|finding| finding.cause == cause), "{findings:#?}");
        println!("{}", findings[0]);
        findings[0].clone()
    }
}

pub fn function(model: &mut proto::Model) -> &mut proto::Function {
    model.program.as_mut().unwrap().functions.get_mut("main").unwrap()
}

pub fn block(model: &mut proto::Model) -> &mut proto::Block {
    function(model).blocks.get_mut("CoreML8").unwrap()
}

/// The first operation of this type whose output's name starts with `prefix`.
pub fn find<'a>(ops: &'a mut [Operation], kind: &str, prefix: &str) -> &'a mut Operation {
    ops.iter_mut()
        .find(|op| op.op == kind && op.outputs[0].name.starts_with(prefix))
        .unwrap_or_else(|| panic!("no {kind} {prefix}"))
}

pub fn bind(op: &mut Operation, parameter: &str, bound: Bound) {
    op.inputs.get_mut(parameter).unwrap().bindings = vec![Binding { bound: Some(bound) }];
}

/// A literal with the protobuf's type code.
pub fn literal(data_type: i32, shape: &[u64], elements: Elements) -> Bound {
    let dimensions = shape
        .iter()
        .map(|&size| proto::Dimension { constant: Some(proto::ConstantDimension { size }) })
        .collect();
    let kind = Some(proto::ValueType {
        tensor: Some(proto::TensorType { data_type, rank: shape.len() as i64, dimensions }),
    });
    let immediate =
        Some(proto::ImmediateValue { tensor: Some(proto::TensorValue { elements: Some(elements) }) });
    Bound::Value(proto::Value { kind, immediate, blob: None })
}

pub fn halves(shape: &[u64], values: &[f32]) -> Bound {
    let values = values.iter().flat_map(|&value| half::f16::from_f32(value).to_le_bytes()).collect();
    literal(10, shape, Elements::Bytes(proto::Bytes { values }))
}

pub fn float(value: f32) -> Bound {
    literal(11, &[], Elements::Floats(proto::Floats { values: vec![value] }))
}

/// A scratch folder with the `uneven` checkpoint, edited.
pub fn with_edit(edit: impl FnMut(&mut d3pack_testkit::Tensor) -> bool) -> Scratch {
    let scratch = Scratch::empty();
    Recipe::named("uneven").write_edited(&scratch.checkpoint(), edit).unwrap();
    scratch
}

/// One in f32, whose projections lose a little even in fp16.
pub fn finer_than_fp16() -> Scratch {
    let scratch = Scratch::empty();
    let mut recipe = Recipe::named("uneven");
    recipe.dtype = d3pack_testkit::Dtype::F32;
    let edit = |tensor: &mut d3pack_testkit::Tensor| {
        tensor.values.iter_mut().for_each(|value| *value *= 1.001);
        true
    };
    recipe.write_edited(&scratch.checkpoint(), edit).unwrap();
    scratch
}

/// One that int8 cannot hold. An input of layer 1's `down_proj` is always zero, and its huge weights leave no steps
/// for the others.
pub fn with_one_coarse_projection() -> Scratch {
    with_edit(|tensor| {
        if tensor.name == "language_model.layers.1.mlp.up_proj.weight" {
            tensor.values.iter_mut().for_each(|value| *value *= 16.0);
            tensor.values[..80].fill(0.0);
        } else if tensor.name == "language_model.layers.1.mlp.down_proj.weight" {
            tensor.values.iter_mut().step_by(136).for_each(|value| *value = 512.0);
        }
        true
    })
}
