//! The stages of a conversion. Each gives the value that the next one takes.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use d3pack_base::hash::FileDigest;
use d3pack_base::{IoContext, Progress, Result, files, text};
use d3pack_bundle::memory::{self, Footprints};
use d3pack_checkpoint::{Adapter, Checkpoint, names};
use d3pack_converter::calibration::Calibrated;
use d3pack_converter::{Plan, survival};
use d3pack_graphs::GraphBuilder;
use d3pack_graphs::python::COREMLTOOLS_VERSION;
use d3pack_packager::destination::Destinations;
use d3pack_packager::staging::Staging;
use d3pack_packager::{BundleWriter, card};
use d3pack_registry::format::{self, CheckRecord, Entry, Index, Toolchain};
use d3pack_registry::{Family, layout};
use d3pack_verify::parity::{Original, Reference};
use d3pack_verify::search::search;
use d3pack_verify::{Report, check_history, check_new};

use super::{Conversion, adapted, failed_destination, model_files, room};
use crate::source::Source;

/// A conversion that nothing known so far stands in the way of. No weight has been downloaded.
pub struct Resolved<'a> {
    conversion: &'a Conversion,
    source: Source,
    adapter: Option<Arc<Adapter>>,
    /// The tensors that the adapter changes.
    targets: Vec<String>,
    out: PathBuf,
    builder: GraphBuilder,
    progress: &'a dyn Progress,
}

/// The same, with the checkpoint at hand.
pub struct Fetched<'a> {
    resolved: Resolved<'a>,
    pub checkpoint: Checkpoint,
    /// Those of its files that have been hashed on the way.
    digests: BTreeMap<String, FileDigest>,
}

/// The model files, beside their destination.
pub struct Written {
    plan: Plan,
    calibrated: Option<Calibrated>,
    staging: Staging,
    writer: BundleWriter,
    footprints: Footprints,
    /// The checkpoint without any adapter.
    origin: format::Source,
    /// What a search for fp16 projections found.
    search: Option<String>,
}

/// The model files, described and checked.
pub struct Checked {
    written: Written,
    entry: Entry,
    report: Report,
    reference: Option<Reference>,
}

/// A finished conversion, which may have failed its checks.
pub struct Converted {
    /// `None` for a failed bundle that was not kept.
    pub folder: Option<PathBuf>,
    pub entry: Entry,
    pub report: Report,
}

/// Reads all but the weights, and refuses what would fail later.
pub fn resolve<'a>(conversion: &'a Conversion, progress: &'a dyn Progress) -> Result<Resolved<'a>> {
    conversion.out.iter().try_for_each(|out| Staging::check_destination(out, conversion.force))?;
    let adapter = conversion.open_adapter(progress)?;
    let source = conversion.resolve(adapter.as_deref(), progress)?;
    let config = &source.outline.description.config;
    let targets = adapter.as_ref().map(|adapter| adapter.targets(config)).transpose()?.unwrap_or_default();
    let out = conversion.destination(&config.model_name);
    conversion.check_outputs(Some(&out))?;
    room::check(conversion, &source, &out)?;
    Ok(Resolved {
        conversion,
        source,
        adapter,
        targets,
        out,
        builder: GraphBuilder::prepare(progress)?,
        progress,
    })
}

impl<'a> Resolved<'a> {
    /// Downloads the weights that are missing.
    pub fn fetch(self) -> Result<Fetched<'a>> {
        let (checkpoint, digests) = self.source.open(self.progress)?;
        Ok(Fetched { checkpoint: checkpoint.with_adapter(self.adapter.clone())?, digests, resolved: self })
    }
}

impl Fetched<'_> {
    /// Works out every file, and makes sure that the user's cases suit the result.
    pub fn plan(&self, original: &mut Original) -> Result<Plan> {
        let conversion = self.resolved.conversion;
        let plan = Plan::new(self.checkpoint.config(), &conversion.recipe)?;
        conversion.check.cases.iter().try_for_each(|cases| original.admit(cases, &plan.config))?;
        Ok(plan)
    }

    /// Chooses the integers of the quantised projections, if the recipe is calibrated.
    pub fn calibrate(&self, plan: &Plan) -> Result<Option<Calibrated>> {
        let Resolved { conversion, progress, .. } = self.resolved;
        conversion
            .calibration
            .as_ref()
            .map(|requests| Calibrated::new(plan, &self.checkpoint, requests, progress))
            .transpose()
    }

    /// Writes the model files, and hashes the source meanwhile.
    pub fn write(&self, plan: Plan, calibrated: Option<Calibrated>) -> Result<Written> {
        self.write_knowing(plan, calibrated, self.digests.clone())
    }

    fn write_knowing(
        &self,
        plan: Plan,
        calibrated: Option<Calibrated>,
        mut files: BTreeMap<String, FileDigest>,
    ) -> Result<Written> {
        let Resolved { conversion, source, out, builder, progress, .. } = &self.resolved;
        let staging = Staging::create(out, conversion.force)?;
        let writer = BundleWriter::new(&staging.path());
        let footprints = model_files::write(
            &plan,
            &self.checkpoint,
            calibrated.as_ref(),
            &mut files,
            builder,
            &writer,
            *progress,
        )?;
        let model_sha256 = self.checkpoint.identify(&files)?;
        source.check_identity(&model_sha256)?;
        let location = source.location();
        let folder = location.as_ref().map(|at| at.folder.clone()).filter(|folder| !folder.is_empty());
        let (repo, revision) = location.map(|at| (at.repo, at.revision)).unzip();
        let origin = format::Source { repo, revision, folder, model_sha256, files, adapter: None };
        Ok(Written { plan, calibrated, staging, writer, footprints, origin, search: None })
    }

    /// Under `--keep-fp16 auto`, searches, and writes the files again if any projection needs fp16.
    pub fn refine(&self, written: Written, original: &mut Original) -> Result<Written> {
        let Resolved { conversion, progress, .. } = self.resolved;
        if !conversion.search_fp16 {
            return Ok(written);
        }
        let choice =
            search(&written.staging.path(), &conversion.recipe, original, &conversion.check, progress)?;
        let search = Some(choice.summary);
        if choice.projections.is_empty() {
            return Ok(Written { search, ..written });
        }
        // The disk need not hold both.
        drop(written.staging);
        Ok(Written {
            search,
            ..self.write_knowing(
                written.plan.keeping(&choice.projections)?,
                written.calibrated,
                written.origin.files,
            )?
        })
    }

    /// Makes the entry, and holds the files to the source.
    pub fn check(&self, mut written: Written, original: &mut Original) -> Result<Checked> {
        let Resolved { conversion, progress, .. } = self.resolved;
        let Written { plan, writer, footprints, origin, .. } = &written;
        let upstream_minimum = origin.member(Family::pinned()).map(|member| member.upstream_minimum_gib);
        let (source, warnings) = self.with_adapter(origin.clone(), plan)?;
        let plan_warning = plan.caution();
        let mut entry = Entry {
            format_version: plan.recipe.format_version(),
            name: plan.config.model_name.clone(),
            source,
            recipe: plan.recipe.clone(),
            toolchain: Toolchain {
                d3pack: env!("CARGO_PKG_VERSION").into(),
                coremltools: COREMLTOOLS_VERSION.into(),
            },
            bundle_digest: format::bundle_digest(&writer.records()),
            files: writer.records(),
            memory: memory::estimate(&plan.config, footprints, upstream_minimum),
            check: CheckRecord { level: conversion.check.level, passed: false },
            parent: None,
        };
        let (mut report, reference) =
            check_new(&written.staging.path(), &entry, original, &conversion.check, progress)?;
        written
            .search
            .take()
            .into_iter()
            .for_each(|found| report.step("search", found, Vec::new(), progress));
        report.warnings.extend(warnings.into_iter().chain(plan_warning));
        entry.check.passed = report.passed;
        Ok(Checked { written, entry, report, reference })
    }

    /// The record of the source with any adapter merged in, and the warnings about that merge.
    fn with_adapter(&self, mut origin: format::Source, plan: &Plan) -> Result<(format::Source, Vec<String>)> {
        let Resolved { adapter: Some(adapter), targets, progress, .. } = &self.resolved else {
            return Ok((origin, Vec::new()));
        };
        let survival = survival(plan, &self.checkpoint, *progress)?;
        let mut warnings = adapted::cautions(adapter, targets, origin.repo.as_deref(), plan);
        warnings.extend(adapted::loss(survival.as_ref(), plan, &self.checkpoint));
        let record =
            format::Adapter { base_sha256: origin.model_sha256, files: adapter.digests().clone(), survival };
        (origin.model_sha256, origin.adapter) = (record.identity(), Some(record));
        Ok((origin, warnings))
    }

    /// Adds the attachments and the entry, and moves the bundle into place. Only now is the destination touched.
    pub fn commit(&self, checked: Checked) -> Result<Converted> {
        let Resolved { conversion, out, progress, .. } = &self.resolved;
        let Checked { written: Written { staging, writer, .. }, mut entry, report, reference } = checked;
        if !report.passed && !conversion.keep_failed {
            return Ok(Converted { folder: None, entry, report });
        }
        reference
            .iter()
            .flat_map(Reference::files)
            .try_for_each(|(path, bytes)| writer.add_bytes(path, &bytes))?;
        self.add_attachments(&entry, &report.for_bundle(), &writer)?;
        writer.seal(&mut entry)?;
        check_history::record(&entry, &report);
        let folder = if report.passed { out.clone() } else { failed_destination(out) };
        // A file may have been put into the old bundle meanwhile.
        Destinations::default().bundle(Some(&folder), true).check()?;
        progress.begin("Moving the bundle into place", 0);
        if report.passed { staging.commit() } else { staging.commit_as(&folder) }?;
        progress.end();
        Ok(Converted { folder: Some(folder), entry, report })
    }

    fn add_attachments(&self, entry: &Entry, report: &Report, writer: &BundleWriter) -> Result<()> {
        let conversion = self.resolved.conversion;
        let outline = &self.resolved.source.outline;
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
        writer.add_bytes(layout::REPORT, &files::json_bytes(report))?;
        let entry = Entry { files: writer.records(), ..entry.clone() };
        let checks = d3pack_verify::report::card::checks(&entry.check, report);
        writer.add_bytes(layout::CARD, card::render(&entry, &checks, outline.licence()).as_bytes())
    }
}

impl Converted {
    /// Adds a bundle that has passed to the index, if there is one.
    pub fn index(self, index: Option<&Path>, progress: &dyn Progress) -> Result<Self> {
        if let Some((index, folder)) = index.zip(self.folder.as_ref()).filter(|_| self.report.passed) {
            let path = Index::relative_path(index, folder);
            Index::update(index, |index| index.add(self.entry.clone(), path)).map_err(|error| {
                error.at(format!("`{}` was written, but is not in the index", folder.display()))
            })?;
            progress.status("Indexed", &format!("{} in {}", self.entry.name, index.display()));
        }
        Ok(self)
    }
}
