//! Carrying out a plan: fetch, calibrate, write, search, check, commit, index.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use d3pack_base::checked::Snapshot;
use d3pack_base::hash::FileDigest;
use d3pack_base::{Progress, Result};
use d3pack_bundle::memory::{self, Footprints};
use d3pack_bundle::{Bundle, FileCheck};
use d3pack_checkpoint::Checkpoint;
use d3pack_converter::calibration::Calibrated;
use d3pack_converter::{Plan, survival};
use d3pack_graphs::GraphBuilder;
use d3pack_graphs::python::COREMLTOOLS_VERSION;
use d3pack_packager::BundleWriter;
use d3pack_packager::destination::Destinations;
use d3pack_packager::staging::Staging;
use d3pack_registry::Family;
use d3pack_registry::format::{self, CheckLevel, CheckRecord, Entry, Index, Toolchain};
use d3pack_verify::parity::{Original, source_hashes};
use d3pack_verify::search::search;
use d3pack_verify::{Report, check_history, check_new};

use super::arguments::failed_destination;
use super::attachments::Attachments;
use super::plan::ConversionPlan;
use super::{adapted, fit, model_files, room};
use crate::source::Source;

/// A finished conversion, which may have failed its checks.
pub struct Converted {
    /// `None` for a failed bundle that was not kept.
    pub folder: Option<PathBuf>,
    pub entry: Entry,
    pub report: Report,
    /// How many requests the source did not have to be asked, and how many were wanted.
    pub reuse: (usize, usize),
}

/// The model files, beside their destination.
struct Written {
    staging: Staging,
    writer: BundleWriter,
    bundle: Bundle,
    footprints: Footprints,
}

pub fn convert(mut plan: ConversionPlan, source: &Source, progress: &dyn Progress) -> Result<Converted> {
    room::check(&plan, &source.outline.folder)?;
    let builder = GraphBuilder::prepare(progress)?.caching();
    fit::require(&plan, &builder, progress)?;
    let (checkpoint, mut digests) = source.open(progress)?;
    let checkpoint = &checkpoint.with_adapter(plan.adapter.clone())?;
    if checkpoint.config().vision.is_none() {
        // Only its weights show that a download has no tower.
        plan.model = adapted::plan(checkpoint.config(), &plan.arguments.recipe, plan.adapter.as_deref())?;
    }
    let folders = [&*source.outline.folder].into_iter().chain(plan.arguments.adapter.as_deref());
    let unhashed = Snapshot::of(folders);
    let original = &mut Original::new(checkpoint);
    let options = &plan.arguments.check;
    options.cases.iter().try_for_each(|cases| original.admit(cases, &plan.model.config))?;
    let calibrate = |requests| Calibrated::new(&plan.model, checkpoint, requests, progress);
    let calibrated = plan.arguments.calibration.as_deref().map(calibrate).transpose()?;

    let write = |plan: &ConversionPlan, digests: &mut _| {
        let staging = Staging::create(&plan.out, plan.arguments.force)?;
        let writer = BundleWriter::new(&staging.path());
        let footprints = model_files::write(
            &plan.model,
            checkpoint,
            calibrated.as_ref(),
            digests,
            &builder,
            &writer,
            progress,
        )?;
        Ok(Written { bundle: Bundle::open(&staging.path(), FileCheck::Off)?, staging, writer, footprints })
    };
    let mut written = write(&plan, &mut digests)?;
    let identity = checkpoint.identify(&digests)?;
    source.check_identity(&identity)?;
    if options.level != CheckLevel::None || plan.arguments.search_fp16 {
        original.remember(source_hashes(&digests, plan.adapter.as_deref()), unhashed)?;
    }

    let search = || search(&written.bundle, &plan.arguments.recipe, original, options, progress);
    let choice = plan.arguments.search_fp16.then(search).transpose()?;
    if let Some(choice) = choice.as_ref().filter(|choice| !choice.projections.is_empty()) {
        // The disk need not hold both.
        drop(written);
        plan.model = plan.model.keeping(&choice.projections)?;
        fit::require(&plan, &builder, progress)?;
        written = write(&plan, &mut digests)?;
    }

    let mut entry = describe(&plan, &written, identity, digests);
    let loss = record_adapter(&plan, checkpoint, &mut entry.source, progress)?;
    let (mut report, reference) = check_new(&written.bundle, &entry, original, options, progress)?;
    choice.into_iter().for_each(|choice| report.step("search", choice.summary, Vec::new(), progress));
    report.warnings.extend(plan.cautions().into_iter().chain(loss));
    entry.check.passed = report.passed;
    if !report.passed && !plan.arguments.keep_failed {
        return Ok(Converted { folder: None, entry, report, reuse: original.reuse() });
    }

    let attachments = Attachments { outline: &source.outline, runtimes: &plan.arguments.runtimes, reference };
    attachments.seal(&mut entry, &report, written.writer)?;
    check_history::record(&entry, &report);
    let folder = commit(written.staging, &plan.out, report.passed, progress)?;
    if let Some(index) = plan.arguments.registry.as_ref().filter(|_| report.passed) {
        add_to_index(index, &entry, &folder, progress)?;
    }
    Ok(Converted { folder: Some(folder), entry, report, reuse: original.reuse() })
}

/// The entry of the model files, before any adapter or check is recorded.
fn describe(
    plan: &ConversionPlan,
    written: &Written,
    model_sha256: String,
    files: BTreeMap<String, FileDigest>,
) -> Entry {
    let Plan { config, recipe, .. } = &plan.model;
    let folder = plan.location.as_ref().map(|at| at.folder.clone()).filter(|folder| !folder.is_empty());
    let (repo, revision) = plan.location.clone().map(|at| (at.repo, at.revision)).unzip();
    let source = format::Source { repo, revision, folder, model_sha256, files, adapter: None };
    let upstream_minimum = source.member(Family::pinned()).map(|member| member.upstream_minimum_gib);
    Entry {
        format_version: recipe.format_version(),
        name: config.model_name.clone(),
        source,
        recipe: recipe.clone(),
        toolchain: Toolchain {
            d3pack: env!("CARGO_PKG_VERSION").into(),
            coremltools: COREMLTOOLS_VERSION.into(),
        },
        bundle_digest: format::bundle_digest(&written.writer.records()),
        files: written.writer.records(),
        memory: memory::estimate(config, &written.footprints, upstream_minimum),
        minimum_os: Some(format::MinimumOs::of_graphs()),
        check: CheckRecord { level: plan.arguments.check.level, passed: false },
        parent: None,
        tuning: None,
    }
}

/// Adds any adapter to the record of the source, and gives the warning if little of it survives rounding.
fn record_adapter(
    plan: &ConversionPlan,
    checkpoint: &Checkpoint,
    source: &mut format::Source,
    progress: &dyn Progress,
) -> Result<Option<String>> {
    let Some(adapter) = &plan.adapter else { return Ok(None) };
    let survival =
        if plan.model.recipe.unmerged { None } else { survival(&plan.model, checkpoint, progress)? };
    let loss = adapted::loss(survival.as_ref(), &plan.model, checkpoint);
    let record = format::Adapter {
        base_sha256: source.model_sha256.clone(),
        files: adapter.digests().clone(),
        survival,
    };
    source.model_sha256 = record.identity();
    source.adapter = Some(record);
    Ok(loss)
}

/// Moves the bundle into place. Only now is the destination touched.
fn commit(staging: Staging, out: &Path, passed: bool, progress: &dyn Progress) -> Result<PathBuf> {
    let folder = if passed { out.into() } else { failed_destination(out) };
    // A file may have been put into the old bundle meanwhile.
    Destinations::default().bundle(Some(&folder), true).check()?;
    progress.begin("Moving the bundle into place", 0);
    if passed { staging.commit() } else { staging.commit_as(&folder) }?;
    progress.end();
    Ok(folder)
}

fn add_to_index(index: &Path, entry: &Entry, folder: &Path, progress: &dyn Progress) -> Result<()> {
    let path = Index::relative_path(index, folder);
    Index::update(index, |index| index.add(entry.clone(), path))
        .map_err(|error| error.at(format!("`{}` was written, but is not in the index", folder.display())))?;
    progress.status("Indexed", &format!("{} in {}", entry.name, index.display()));
    Ok(())
}
