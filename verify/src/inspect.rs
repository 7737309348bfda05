//! What a bundle or any `.mlpackage` holds. Nothing is run, hashed or modified.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use d3pack_base::{Error, IoContext, Progress, Result, text};
use d3pack_mil::check::{Checker, Finding, Rules, Severity};
use d3pack_mil::manifest::MANIFEST_FILE;
use d3pack_mil::{Data, Graph, Package, VarId};
use d3pack_registry::format::{CheckRecord, Entry, Recipe, Source, Toolchain, Tuning};
use d3pack_registry::{Memory, layout};
use serde::Serialize;

/// A bundle with its packages, or one package alone.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Inspection {
    pub bundle: Option<BundleFacts>,
    pub packages: Vec<PackageFacts>,
}

/// What a bundle's entry says.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct BundleFacts {
    pub name: String,
    pub source: Source,
    /// The source's adapter in words, if it has one.
    #[serde(skip)]
    pub adaptation: Option<&'static str>,
    pub recipe: Recipe,
    pub tuning: Option<Tuning>,
    pub toolchain: Toolchain,
    pub bundle_digest: String,
    pub check: CheckRecord,
    pub files: usize,
    /// With identical files counted once.
    pub distinct_bytes: u64,
    pub copied_bytes: u64,
    pub memory: Memory,
}

/// One package. If it cannot be opened, it has only findings.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct PackageFacts {
    pub name: String,
    /// `format` or `policy`.
    pub rules: &'static str,
    pub specification_version: Option<i32>,
    pub functions: BTreeMap<String, FunctionFacts>,
    /// The tensors in weight files, by file and then by element type.
    pub weights: BTreeMap<String, BTreeMap<String, Stored>>,
    pub findings: Vec<Finding>,
}

/// One function of a package.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FunctionFacts {
    pub opset: String,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// How often each operation but `const` occurs.
    pub ops: BTreeMap<String, usize>,
    /// The most bytes alive at once, counting only tensors of fixed shape.
    pub peak_live_bytes: u64,
}

/// An input or an output.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Port {
    pub name: String,
    /// Null, as is `shape`, for anything but a tensor of fixed shape.
    #[serde(rename = "type")]
    pub data_type: Option<String>,
    pub shape: Option<Vec<usize>>,
}

/// The tensors of one type in one file.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Stored {
    pub tensors: usize,
    pub bytes: u64,
}

/// Describes the bundle or package at `path`. A bundle's packages are compared with [`Rules::Policy`] whatever `rules` is.
pub fn inspect(path: &Path, rules: Rules, progress: &dyn Progress) -> Result<Inspection> {
    let folder = path.canonicalize().reading(path)?;
    let mut checker = Checker::default();
    if folder.join(layout::ENTRY).exists() {
        return inspect_bundle(path, &mut checker, progress);
    }
    let is_named_so = folder.extension().is_some_and(|extension| extension == "mlpackage");
    if !(folder.is_dir() && (is_named_so || folder.join(MANIFEST_FILE).exists())) {
        return Err(Error::input(format!("`{}` is neither a bundle nor an .mlpackage", path.display()))
            .with_hint(format!("name a folder that holds {} or {MANIFEST_FILE}", layout::ENTRY)));
    }
    Ok(Inspection { bundle: None, packages: vec![inspect_package(&folder, rules, &mut checker, progress)] })
}

impl Inspection {
    /// An error if any package has one. Warnings pass.
    pub fn outcome(&self) -> Result<()> {
        let has_error = |package: &&PackageFacts| {
            package.findings.iter().any(|finding| finding.severity == Severity::Error)
        };
        let failed = text::join(self.packages.iter().filter(has_error).map(|package| &package.name), ", ");
        if failed.is_empty() {
            return Ok(());
        }
        Err(Error::check(format!("the static checker found errors in {failed}"))
            .with_hint("each is listed with its rule; convert or download the package again"))
    }
}

fn inspect_bundle(folder: &Path, checker: &mut Checker, progress: &dyn Progress) -> Result<Inspection> {
    let (entry, _) = Entry::read(folder)?;
    let mut packages: Vec<_> = (entry.memory.by_graph().into_keys())
        .map(|graph| inspect_package(&folder.join(graph.package()), Rules::Policy, checker, progress))
        .collect();
    // As in `verify`: the Hub's cache is made of links, and d3run stages real files for Core ML.
    let findings = packages.iter_mut().flat_map(|package| &mut package.findings);
    findings.filter(|finding| finding.rule == "symlink").for_each(|link| link.severity = Severity::Warning);
    let bundle = BundleFacts {
        files: entry.files.len(),
        distinct_bytes: entry.distinct_bytes(),
        copied_bytes: entry.copied_bytes(),
        adaptation: entry.adaptation(),
        tuning: entry.tuning,
        name: entry.name,
        source: entry.source,
        recipe: entry.recipe,
        toolchain: entry.toolchain,
        bundle_digest: entry.bundle_digest,
        check: entry.check,
        memory: entry.memory,
    };
    Ok(Inspection { bundle: Some(bundle), packages })
}

fn inspect_package(
    folder: &Path,
    rules: Rules,
    checker: &mut Checker,
    progress: &dyn Progress,
) -> PackageFacts {
    let name = folder.file_name().unwrap_or_default().display().to_string();
    progress.begin(&format!("Checking {name}"), 0);
    let (findings, programs) = checker.check(folder, rules);
    progress.end();
    let mut functions = BTreeMap::new();
    for (number, package) in (1..).zip(&programs) {
        let stage = if programs.len() > 1 { format!("program {number}: ") } else { String::new() };
        for (name, function) in package.model().program.iter().flat_map(|program| &program.functions) {
            functions.insert(format!("{stage}{name}"), describe(&package.graphs()[name], &function.opset));
        }
    }
    PackageFacts {
        name,
        rules: if rules == Rules::Policy { "policy" } else { "format" },
        specification_version: programs.iter().map(|package| package.model().specification_version).max(),
        functions,
        weights: weights(&programs),
        findings,
    }
}

fn describe(graph: &Graph, opset: &str) -> FunctionFacts {
    let port = |&id: &VarId| {
        let var = &graph.vars[id];
        let (data_type, shape) =
            var.kind.as_ref().map(|kind| (kind.data_type.to_string(), kind.shape.clone())).unzip();
        Port { name: var.name.clone(), data_type, shape }
    };
    let mut ops = BTreeMap::new();
    graph.nodes.iter().for_each(|node| *ops.entry(node.op.clone()).or_default() += 1);
    FunctionFacts {
        opset: opset.into(),
        inputs: graph.inputs.iter().map(port).collect(),
        outputs: graph.outputs.iter().map(port).collect(),
        ops,
        peak_live_bytes: graph.peak_live_bytes(),
    }
}

/// A tensor that several constants or functions share counts once.
fn weights(programs: &[Package]) -> BTreeMap<String, BTreeMap<String, Stored>> {
    let (mut files, mut seen) = (BTreeMap::<String, BTreeMap<String, Stored>>::new(), BTreeSet::new());
    for var in programs.iter().flat_map(|package| package.graphs().values()).flat_map(|graph| &graph.vars) {
        if let (Some(Data::Blob { file, offset }), Some(kind)) = (&var.data, &var.kind)
            && seen.insert((file, offset))
        {
            let by_type = files.entry(file.trim_start_matches("@model_path/").into()).or_default();
            let stored = by_type.entry(kind.data_type.to_string()).or_default();
            stored.tensors += 1;
            stored.bytes = stored.bytes.saturating_add(kind.bytes());
        }
    }
    files
}
