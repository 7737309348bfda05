//! Proving that a bundle answers like its source, one link at a time, so that every error has an owner.
//!
//! | Compared | To blame for a difference |
//! |---|---|
//! | config, tokenizer and tables, with the source's | host files |
//! | every stored weight, with the source's | weights |
//! | the native engine on the bundle, with itself on the source | quantisation |
//! | each graph in fp32, with the native engine on the bundle | the graph |
//! | each graph in fp16, with the same | fp16 |
//! | Core ML, with the source | the device |

mod audit;
mod device;
mod figures;
mod graphs;
pub mod limits;
mod measure;
mod reference;
mod source;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use d3pack_base::hash::{FileDigest, sha256_hex};
use d3pack_base::{Error, ErrorKind, Progress, Result, text};
use d3pack_checkpoint::{Adapter, Checkpoint, names};
use d3pack_registry::{BundleConfig, Entry, layout};
use d3pack_runtime::lab::Lab;
use rayon::prelude::*;

use self::audit::Audit;
pub use self::figures::{AnswerPair, Answers, GraphRun, Parity, TensorError};
pub use self::measure::Gap;
pub use self::reference::{PROBES_FILE, REFERENCE_FILE, REPORT_FILE, Reference};
use crate::verify::{Cause, DEVICE_STEP, Options, Report};

const HOST_STEP: &str = "host files";

/// Opens the checkpoint in `folder` with its adapter, and refuses them unless they are what `entry` was converted from.
pub fn open_source(
    folder: &Path,
    adapter: Option<&PathBuf>,
    entry: &Entry,
    progress: &dyn Progress,
) -> Result<Checkpoint> {
    let adapter = Adapter::recorded(&entry.source, adapter.cloned().as_slice(), progress)?;
    let checkpoint = Checkpoint::open_folder(folder)?;
    let names: Vec<_> = checkpoint.files().collect();
    progress.begin(
        "Hashing",
        names.iter().filter_map(|name| folder.join(name).metadata().ok()).map(|file| file.len()).sum(),
    );
    let hash = |name: &String| Ok((name.clone(), FileDigest::of_file(&folder.join(name), progress)?));
    let digests = names.into_par_iter().map(hash).collect::<Result<BTreeMap<_, _>>>()?;
    progress.end();
    let identity = checkpoint.identify(&digests)?;
    if entry.source.identity_with(identity) == entry.source.model_sha256
        && digests.get(names::CONFIG) == entry.source.files.get(names::CONFIG)
    {
        return checkpoint.with_adapter(adapter);
    }
    let all: std::collections::BTreeSet<_> = digests.keys().chain(entry.source.files.keys()).collect();
    let differing = all.into_iter().filter(|name| digests.get(*name) != entry.source.files.get(*name));
    Err(Error::input(format!(
        "`{}` is not the bundle's source: they differ in {}",
        folder.display(),
        text::join(differing, ", ")
    ))
    .with_hint(format!("give the checkpoint that {} names under `source`", layout::ENTRY)))
}

/// Records the source's answers and holds the bundle against them.
pub(crate) fn record_and_compare(
    folder: &Path,
    entry: &Entry,
    checkpoint: &Checkpoint,
    options: &Options,
    report: &mut Report,
    progress: &dyn Progress,
) -> Result<Option<Reference>> {
    let Some((config, audit)) = open_bundle(folder, checkpoint.config(), report, progress)? else {
        return Ok(None);
    };
    let probes = reference::built_in_probes(config.vision.is_some());
    let tensors = audit.against_source(checkpoint, progress)?;
    let tokenizer = checkpoint.tokenizer()?;
    let tokenizer_sha256 = sha256_hex(&tokenizer.json);
    let answers = reference::answer(
        &mut Lab::of_checkpoint(checkpoint, tokenizer.tokenizer)?,
        &probes,
        "the source",
        progress,
    )?;
    let (model_sha256, source_config) = (entry.source.model_sha256.clone(), checkpoint.config().clone());
    let reference =
        Reference { model_sha256, config: source_config, tokenizer_sha256, answers, tensors, probes };
    Comparison { folder, entry, config, reference: &reference, options, progress }
        .run(&audit, true, report)?;
    Ok(Some(reference))
}

/// Holds the bundle against the answers recorded in it.
pub(crate) fn replay(
    folder: &Path,
    entry: &Entry,
    options: &Options,
    report: &mut Report,
    progress: &dyn Progress,
) -> Result<()> {
    let recorded = match entry.files.contains_key(REFERENCE_FILE) {
        true => Reference::read(folder),
        false => {
            Err(Error::input("the bundle has no recorded answers, as it was converted with `--check none`"))
        }
    };
    let foreign = || Error::input("the answers were recorded from another source than the entry's");
    match recorded.and_then(|reference| {
        let identities =
            [&entry.source.model_sha256, &entry.source.identity_with(entry.source.base_sha256().into())];
        if identities == [&reference.model_sha256; 2] { Ok(reference) } else { Err(foreign()) }
    }) {
        Ok(reference) => match open_bundle(folder, &reference.config, report, progress)? {
            Some((config, audit)) => {
                Comparison { folder, entry, config, reference: &reference, options, progress }
                    .run(&audit, false, report)
            }
            None => Ok(()),
        },
        Err(error) => {
            let finding = Cause::Entry
                .finding(REFERENCE_FILE, error)
                .then("pass `--checkpoint DIR` to compare with the source, or use `--check none`");
            report.step("answers", "there is nothing to compare with", vec![finding], progress);
            Ok(())
        }
    }
}

/// Nothing else can be compared until the bundle's config is the source's.
fn open_bundle(
    folder: &Path,
    source: &BundleConfig,
    report: &mut Report,
    progress: &dyn Progress,
) -> Result<Option<(BundleConfig, Audit)>> {
    let config = BundleConfig::read(folder)?;
    let mut findings = source::config_findings(&config, source);
    if findings.is_empty() {
        match blame_host_files(Audit::open(folder, &config), layout::TENSORS)? {
            Ok(audit) => return Ok(Some((config, audit))),
            Err(finding) => findings.push(finding),
        }
    }
    report.step(HOST_STEP, "they do not describe the source's model", findings, progress);
    report.skip("answers", "the host files must be right before a model runs", progress);
    Ok(None)
}

/// A fault in what the bundle holds is a finding; one of the machine stays an error.
fn blame_host_files<T>(result: Result<T>, subject: &str) -> Result<Result<T, crate::verify::Finding>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Environment => Err(error),
        other => Ok(other.map_err(|error| Cause::HostFiles.finding(subject, error))),
    }
}

struct Comparison<'a> {
    folder: &'a Path,
    entry: &'a Entry,
    config: BundleConfig,
    reference: &'a Reference,
    options: &'a Options<'a>,
    progress: &'a dyn Progress,
}

impl Comparison<'_> {
    fn run(self, audit: &Audit, is_fresh: bool, report: &mut Report) -> Result<()> {
        let Self { folder, entry, config, reference, options, progress } = self;
        let tensors: BTreeMap<_, _> =
            reference.tensors.iter().map(|(name, audited)| (name.clone(), audited.cost.clone())).collect();
        let worst = Gap::largest(tensors.values().map(|tensor| tensor.error));
        let detail = format!(
            "{} against the source, largest rounding error {worst}",
            text::count(tensors.len(), "tensor")
        );
        report.step("weights", detail, audit.findings(&reference.tensors, is_fresh, progress), progress);

        let answered = Lab::of_bundle(folder).and_then(|mut lab| {
            Ok((reference::answer(&mut lab, &reference.probes, "the bundle", progress)?, lab))
        });
        let (found, mut lab) = match blame_host_files(answered, "probes")? {
            Ok(answered) => answered,
            Err(finding) => {
                report.step(HOST_STEP, "the probes cannot be run", vec![finding], progress);
                return Ok(());
            }
        };
        let finding = source::tokenizer_finding(entry, reference, &found);
        report.step(
            HOST_STEP,
            "config, tokenizer and token ids against the source",
            finding.into_iter().collect(),
            progress,
        );

        let limit = limits::storage(entry.recipe.weights);
        let (answers, layer_errors) = source::compare(reference, &found, limit);
        // With a weight or a host file wrong, answers differ for that reason and not because of rounding.
        let earlier = report
            .findings
            .iter()
            .map(|finding| finding.cause)
            .find(|cause| matches!(cause, Cause::Weights | Cause::HostFiles));
        let finding = answers.failure().map(|(id, message)| {
            earlier
                .unwrap_or(Cause::Quantisation)
                .finding(id, message)
                .in_layer(source::first_diverging(&layer_errors))
        });
        report.step("answers", answers.summary(), finding.into_iter().collect(), progress);
        let mut parity = Parity { source: Some(answers), layer_errors, tensors, ..Parity::default() };

        let prompts: Vec<_> =
            found.iter().map(|found| &found.ids[..]).filter(|ids| !ids.is_empty()).collect();
        if earlier.is_some() || prompts.is_empty() {
            report.skip(
                "graphs",
                "the weights and host files must be right before a graph is judged",
                progress,
            );
        } else {
            parity.upstream = source::check_upstream(&mut lab, entry, options.family, report, progress)?;
            parity.graphs = graphs::check(&mut lab, &config, &prompts, report, progress)?;
        }
        drop(lab);
        match &options.device_host {
            None => report.skip(DEVICE_STEP, "it needs macOS", progress),
            Some(_) if !report.passed => report.skip(DEVICE_STEP, "the bundle has already failed", progress),
            Some(host) => {
                parity.device = device::check(
                    folder,
                    host,
                    reference,
                    limits::sum(limit, limits::FP16_PROBABILITY),
                    report,
                    progress,
                )?
            }
        }
        report.parity = Some(parity);
        Ok(())
    }
}
