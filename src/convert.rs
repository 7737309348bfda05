//! `d3pack convert`.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use d3pack_base::{Error, IoContext, Progress, Result, files, text};
use d3pack_checkpoint::{Adapter, Outline, names};
use d3pack_converter::python::COREMLTOOLS_VERSION;
use d3pack_converter::{GraphBuilder, Plan, survival};
use d3pack_packager::parity::search::search;
use d3pack_packager::parity::{self, Original, REPORT_FILE};
use d3pack_packager::staging::Staging;
use d3pack_packager::verify::{self, Options, Report};
use d3pack_packager::{BundleWriter, card, disk, memory};
use d3pack_registry::entry::{self, CheckLevel, CheckRecord, FORMAT_VERSION, Recipe, Toolchain, Weights};
use d3pack_registry::{Entry, Family, Index, layout};

use crate::source::Source;
use crate::{Origin, adapted, model_files};

/// What to convert, and how.
#[derive(Clone)]
#[non_exhaustive]
pub struct Conversion {
    pub origin: Origin,
    /// The folder of a PEFT LoRA adapter to merge.
    pub adapter: Option<PathBuf>,
    pub recipe: Recipe,
    /// Also keep in fp16 the projections that a search finds to be needed for the tolerance.
    pub search_fp16: bool,
    /// Replaces the model's own name.
    pub name: Option<String>,
    /// The bundle's folder; by default, one in `parent` that is named after the model.
    pub out: Option<PathBuf>,
    pub parent: PathBuf,
    /// Replace a bundle that is already there.
    pub force: bool,
    pub check: Options<'static>,
    /// Keep a bundle that fails its checks, as `<out>.failed`.
    pub keep_failed: bool,
    /// The `d3run` to bundle for each target triple.
    pub runtimes: BTreeMap<String, PathBuf>,
    /// An index to add the bundle to, once it has passed its checks.
    pub registry: Option<PathBuf>,
}

/// A finished conversion, which may have failed its checks.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Converted {
    /// `None` for a failed bundle that was not kept.
    pub folder: Option<PathBuf>,
    pub entry: Entry,
    pub report: Report,
}

/// Converts a checkpoint and checks the result. The output folder is touched only when the new bundle is complete.
pub fn convert(conversion: &Conversion, progress: &dyn Progress) -> Result<Converted> {
    conversion.out.iter().try_for_each(|out| Staging::check_destination(out, conversion.force))?;
    conversion.check_registry(conversion.out.as_deref())?;
    let options = &conversion.check;
    let adapter = conversion.open_adapter(progress)?;
    let source = conversion.resolve(progress)?;
    let config = &source.outline.description.config;
    let targets = adapter.as_ref().map(|adapter| adapter.targets(config)).transpose()?.unwrap_or_default();
    let out = conversion.destination(&config.model_name);
    conversion.check_registry(Some(&out))?;
    check_room(conversion, &source, &out)?;
    let builder = GraphBuilder::prepare(progress)?;

    let (checkpoint, mut digests) = source.open(progress)?;
    let checkpoint = checkpoint.with_adapter(adapter.clone())?;
    let (mut plan, mut original) =
        (Plan::new(checkpoint.config(), &conversion.recipe)?, Original::new(&checkpoint));
    options.cases.iter().try_for_each(|cases| original.admit(cases, &plan.config))?;
    let mut write = |plan: &Plan| -> Result<_> {
        let staging = Staging::create(&out, conversion.force)?;
        let writer = BundleWriter::new(&staging.path());
        let footprints = model_files::write(plan, &checkpoint, &mut digests, &builder, &writer, progress)?;
        let model_sha256 = checkpoint.identify(&digests)?;
        source.check_identity(&model_sha256)?;
        Ok((staging, writer, footprints, model_sha256))
    };
    let mut written = write(&plan)?;
    let choice = conversion
        .searches()
        .then(|| search(&written.0.path(), &mut original, options, progress))
        .transpose()?;
    if let Some(choice) = choice.as_ref().filter(|choice| !choice.projections.is_empty()) {
        drop(written);
        plan = plan.keeping(&choice.projections)?;
        written = write(&plan)?;
    }
    let (staging, writer, footprints, model_sha256) = written;
    let survival = if adapter.is_some() { survival(&plan, &checkpoint, progress)? } else { None };

    let (repo, revision) = source
        .remote
        .as_ref()
        .map(|remote| (remote.repo.clone(), remote.snapshot.commit().to_owned()))
        .unzip();
    let mut origin = entry::Source { repo, revision, model_sha256, files: digests, adapter: None };
    let upstream_minimum = Family::pinned().by_source(&origin).map(|member| member.upstream_minimum_gib);
    let mut warnings = Vec::new();
    if let Some(adapter) = &adapter {
        warnings = adapted::cautions(adapter, &targets, origin.repo.as_deref(), &plan);
        warnings.extend(adapted::loss(survival.as_ref(), &plan, &checkpoint));
        let record =
            entry::Adapter { base_sha256: origin.model_sha256, files: adapter.digests().clone(), survival };
        (origin.model_sha256, origin.adapter) = (record.identity(), Some(record));
    }
    let mut entry = Entry {
        format_version: FORMAT_VERSION,
        name: plan.config.model_name.clone(),
        source: origin,
        toolchain: Toolchain {
            d3pack: env!("CARGO_PKG_VERSION").into(),
            coremltools: COREMLTOOLS_VERSION.into(),
        },
        bundle_digest: entry::bundle_digest(&writer.records()),
        files: writer.records(),
        memory: memory::estimate(&plan.config, &footprints, upstream_minimum),
        recipe: plan.recipe,
        check: CheckRecord { level: options.level, passed: false },
        parent: None,
    };
    let (mut report, reference) =
        verify::check_new(&staging.path(), &entry, &mut original, options, progress)?;
    choice.into_iter().for_each(|choice| report.step("search", choice.summary, Vec::new(), progress));
    report.warnings.extend(warnings);
    entry.check.passed = report.passed;
    if !report.passed && !conversion.keep_failed {
        return Ok(Converted { folder: None, entry, report });
    }

    reference
        .iter()
        .flat_map(|reference| reference.files())
        .try_for_each(|(path, bytes)| writer.add_bytes(path, &bytes))?;
    add_attachments(conversion, &source.outline, &entry, &report.for_bundle(), &writer)?;
    writer.seal(&mut entry)?;
    progress.begin("Moving the bundle into place", 0);
    let folder =
        if report.passed { staging.commit().map(|()| out)? } else { staging.commit_beside(".failed")? };
    progress.end();
    if let Some(index) = conversion.registry.as_ref().filter(|_| report.passed) {
        let path = Index::relative_path(index, &folder);
        Index::update(index, |index| index.add(entry.clone(), path)).map_err(|error| {
            error.at(format!("`{}` was written, but is not in the index", folder.display()))
        })?;
        progress.status("Indexed", &format!("{} in {}", entry.name, index.display()));
    }
    Ok(Converted { folder: Some(folder), entry, report })
}

impl Conversion {
    /// A conversion into `dist/`, checked at `quick`, that bundles no `d3run`.
    pub fn new(origin: Origin, recipe: Recipe) -> Self {
        let (parent, check, runtimes) = ("dist".into(), Options::new(CheckLevel::Quick), BTreeMap::new());
        Self {
            origin,
            adapter: None,
            recipe,
            search_fp16: false,
            name: None,
            out: None,
            parent,
            force: false,
            check,
            keep_failed: false,
            runtimes,
            registry: None,
        }
    }

    /// Where the bundle of a model with this name goes. A name from a manifest cannot lead out of `parent`.
    pub fn destination(&self, name: &str) -> PathBuf {
        let plain: String =
            name.chars().map(|c| if c.is_alphanumeric() || "-_.".contains(c) { c } else { '-' }).collect();
        let plain = plain.trim_matches(['.', '-']);
        self.out.clone().unwrap_or_else(|| self.parent.join(if plain.is_empty() { "bundle" } else { plain }))
    }

    /// Refuses an index that could not be updated, or that would lie in the bundle at `out`.
    pub fn check_registry(&self, out: Option<&Path>) -> Result<()> {
        let Some(index) = &self.registry else { return Ok(()) };
        let from_bundle = out.and_then(|out| Index::relative_path(&out.join(layout::ENTRY), index));
        if from_bundle.is_some_and(|path| !Path::new(&path).starts_with("..")) {
            return Err(Error::input(format!("the index `{}` would be inside the bundle", index.display()))
                .with_hint("keep it beside the bundle's folder"));
        }
        Index::check_updatable(index)
    }

    /// The bundle's name, given the source's. An adapted model is named after its adapter's folder too.
    pub fn name_for(&self, source: &str) -> Result<String> {
        let Some(folder) = &self.adapter else { return Ok(self.name.as_deref().unwrap_or(source).into()) };
        let name = self.name.clone().unwrap_or_else(|| adapted::default_name(source, folder));
        adapted::refuse_stock_name(&name).map(|()| name)
    }

    pub(crate) fn open_adapter(&self, progress: &dyn Progress) -> Result<Option<Arc<Adapter>>> {
        self.adapter.as_ref().map(|folder| Adapter::open(folder, progress).map(Arc::new)).transpose()
    }

    pub(crate) fn resolve(&self, progress: &dyn Progress) -> Result<Source> {
        let mut source = Source::resolve(&self.origin, progress)?;
        let name = &mut source.outline.description.config.model_name;
        *name = self.name_for(name)?;
        Ok(source)
    }

    pub(crate) fn searches(&self) -> bool {
        self.search_fp16 && self.recipe.weights != Weights::Fp16
    }

    /// The room that the device check takes in d3pack's cache.
    pub(crate) fn compiled_bytes(&self, plan: &Plan) -> u64 {
        let compiled =
            |_| parity::compiled_bytes(&plan.config, self.check.level, |graph| plan.weight_bytes(graph));
        self.check.device_host.as_ref().map_or(0, compiled)
    }

    pub(crate) fn runtime_bytes(&self) -> Result<u64> {
        self.runtimes.values().map(|path| Ok(files::open(path)?.metadata().reading(path)?.len())).sum()
    }
}

/// Refuses, before any long work, an output that is taken or that the disks have no room for.
fn check_room(conversion: &Conversion, source: &Source, out: &Path) -> Result<()> {
    /// Graphs are not built yet. One of 4096 tokens takes about this much for each of its layers.
    const GRAPH_BYTES_PER_LAYER: usize = 100 << 10;
    Staging::check_destination(out, conversion.force)?;
    let adapter = conversion.adapter.iter().map(|folder| ("adapter", folder));
    for (what, folder) in adapter.chain([("checkpoint", &source.outline.folder)]) {
        if let (Ok(out), Ok(folder)) = (out.canonicalize(), folder.canonicalize())
            && folder.starts_with(&out)
        {
            return Err(Error::input(format!(
                "the {what} is inside `{}`, which would be replaced",
                out.display()
            ))
            .with_hint("choose another folder with `--out`"));
        }
    }
    Staging::clear_leftovers(out);
    // A search may end by keeping every projection.
    let weights = if conversion.search_fp16 { Weights::Fp16 } else { conversion.recipe.weights };
    let plan =
        Plan::new(&source.outline.description.config, &Recipe { weights, ..conversion.recipe.clone() })?;
    let layers: usize = plan.config.graphs().map(|graph| plan.config.layers_of(graph).len()).sum();
    let graphs = layers * GRAPH_BYTES_PER_LAYER;
    let tokenizer = source.outline.folder.join(names::TOKENIZER).metadata().map_or(0, |file| file.len());
    let tensors: u64 = plan.files.iter().map(|file| file.bytes).sum();
    let bundle = tensors + graphs as u64 + tokenizer + conversion.runtime_bytes()?;
    let own = [(out, bundle), (&source.outline.folder, source.bytes_to_download()?)];
    disk::require(&own)?;
    let compiled = conversion.compiled_bytes(&plan);
    if compiled == 0 {
        return Ok(());
    }
    disk::require(&[own[0], own[1], (&files::cache_dir()?, compiled)]).map_err(|error| {
        error.with_hint(format!(
            "{} of that is for Core ML's compiled copies: D3PACK_CACHE moves them, and `--skip-device` needs none",
            text::size(compiled)
        ))
    })
}

fn add_attachments(
    conversion: &Conversion,
    outline: &Outline,
    entry: &Entry,
    report: &Report,
    writer: &BundleWriter,
) -> Result<()> {
    let notices = names::NOTICES.into_iter().filter(|name| entry.source.files.contains_key(*name));
    let notices = notices.map(|name| (name.to_owned(), outline.folder.join(name)));
    let runtimes = conversion
        .runtimes
        .iter()
        .map(|(triple, path)| (text::join([layout::BINARIES, triple, "d3run"], "/"), path.clone()));
    for (path, original) in notices.chain(runtimes) {
        writer.add(std::slice::from_ref(&path), |output| {
            io::copy(&mut files::open(&original)?, output).map(drop).writing(Path::new(&path))
        })?;
    }
    writer.add_bytes(REPORT_FILE, &files::json_bytes(report))?;
    writer.add_bytes(layout::CARD, card::render(entry, report, outline.licence()).as_bytes())
}
