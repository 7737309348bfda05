//! The order of the checks: a bundle's files against its entry, its packages, and then its answers.

use std::path::Path;

use d3pack_base::{Progress, Result, text};
use d3pack_bundle::{Bundle, Cause, Contents, FileCheck, Folder, entry, is_compiled, listing};
use d3pack_registry::format::{CheckLevel, Entry};
use d3pack_registry::layout;
use d3pack_runtime::lab::TunedReadout;

use crate::options::Options;
use crate::packages;
use crate::parity::{self, Original, Reference};
use crate::recorded_limit;
use crate::report::Report;

/// What is taken on trust without a digest or a signature to hold the entry to.
pub const UNPINNED: &str =
    "that the entry is the publisher's; `--expect-digest` or `d3pack verify --key` shows it";

const UNCHECKED_PROGRAMS: &str = "the programs in the .mlmodelc folders, which `D3Manager` loads; it compiles them again if you delete them";

const TUNED_READOUTS: &str = "the tuned readouts, since the checks compare its base with the source; `d3pack eval` on new rows tests them";

/// Checks the bundle in `folder`. An error means that it could not be checked; a bad bundle gives a failed report.
pub fn verify(folder: &Path, options: &Options, progress: &dyn Progress) -> Result<Report> {
    let contents = Folder::open(folder)?;
    let (listed, packages) = rayon::join(
        || verify_listing(&contents, options, progress),
        || Bundle::open(folder, FileCheck::Off).ok().map(|bundle| (packages::check(&bundle), bundle)),
    );
    let (mut report, entry) = listed?;
    let Some(entry) = entry else { return Ok(report) };
    let Some((mut checked, bundle)) = packages else {
        report.skip("packages", "the config cannot be read", progress);
        return Ok(report);
    };
    // A package with a damaged file has been reported already, and the rest of its faults follow from that.
    let is_damaged = |package: &str| {
        report
            .findings
            .iter()
            .any(|finding| finding.cause == Cause::Files && finding.subject.starts_with(package))
    };
    checked.findings.retain(|finding| !is_damaged(&finding.subject));
    if report.passed && checked.findings.is_empty() {
        checked.findings.extend(entry::check_memory(&entry, bundle.config(), &checked.footprints));
    }
    checked.add_to(&mut report, progress);
    if let Some(tuning) = entry.tuning.as_ref().filter(|_| report.passed) {
        let fault = TunedReadout::of_bundle(folder, bundle.config()).err();
        let detail =
            format!("{} on {}", text::count(tuning.questions().len(), "tuned question"), tuning.base_name);
        report.step(
            "tuning",
            detail,
            Vec::from_iter(fault.map(|own| Cause::HostFiles.finding(layout::TUNED, own))),
            progress,
        );
    }
    if can_run(&mut report, progress) {
        match &options.checkpoint {
            Some(source) => {
                let (checkpoint, _) =
                    parity::open_source(source, options.adapter.as_ref(), &entry, progress)?;
                parity::record_and_compare(
                    &bundle,
                    &entry,
                    &mut Original::new(&checkpoint),
                    options,
                    &mut report,
                    progress,
                )?;
            }
            None => parity::replay(&bundle, &entry, options, &mut report, progress)?,
        }
    }
    Ok(report)
}

/// Checks what needs no package opened: the files against the entry, and the entry against itself.
pub fn verify_listing(
    contents: &dyn Contents,
    options: &Options,
    progress: &dyn Progress,
) -> Result<(Report, Option<Entry>)> {
    let (entry, entry_file) = match listing::read_entry(contents)? {
        Ok(read) => read,
        Err(finding) => {
            let mut report = Report::new("", "", options.level);
            report.step("entry", "it cannot be read", vec![finding], progress);
            return Ok((report, None));
        }
    };
    let mut report = Report::new(&entry.name, &entry.bundle_digest, options.level);
    let findings = listing::check(contents, &entry, &entry_file, progress)?;
    let detail = format!(
        "{}, {} distinct",
        text::count(entry.files.len(), "file"),
        text::size(entry.distinct_bytes())
    );
    report.step("hashes", detail, findings, progress);
    let is_damaged = |path: &str| report.findings.iter().any(|finding| finding.subject == path);
    let mut findings = entry::check(contents, &entry, options.expect_digest.as_deref(), is_damaged);
    let recorded = recorded_limit::recorded(contents, &entry, is_damaged).unwrap_or_else(|finding| {
        findings.push(finding);
        None
    });
    report.step("entry", format!("digest {}", text::short_hash(&entry.bundle_digest)), findings, progress);
    recorded_limit::settle(recorded, &entry, options, &mut report, progress);
    report.trusted = taken_on_trust(options);
    report.trusted.extend(entry.tuning.as_ref().map(|_| TUNED_READOUTS.into()));
    if contents.paths().iter().any(|path| is_compiled(path)) {
        report.trusted.push(UNCHECKED_PROGRAMS.into());
    }
    Ok((report, Some(entry)))
}

fn taken_on_trust(options: &Options) -> Vec<String> {
    let source = match (options.level, &options.checkpoint) {
        (CheckLevel::None, _) => Some(
            "the entry's word for its source and its checks; `d3pack reproduce` tests the first, and `--check quick` the second",
        ),
        (_, None) => Some(
            "the entry's word for its source, and the bundle's record of that source's weights and answers; `--checkpoint` needs neither",
        ),
        (_, Some(_)) => None,
    };
    source.into_iter().chain(options.expect_digest.is_none().then_some(UNPINNED)).map(String::from).collect()
}

/// Checks model files that were just written and hashed, and returns the source's answers if any were recorded.
pub fn check_new(
    bundle: &Bundle,
    entry: &Entry,
    original: &mut Original,
    options: &Options,
    progress: &dyn Progress,
) -> Result<(Report, Option<Reference>)> {
    let mut report = Report::new(&entry.name, &entry.bundle_digest, options.level);
    report.tolerance = Some(options.tolerance_for(&entry.recipe));
    report.warnings.extend(recorded_limit::asked_for(&report));
    progress.begin("Checking the packages", 0);
    packages::check(bundle).add_to(&mut report, progress);
    let reference = match can_run(&mut report, progress) {
        true => parity::record_and_compare(bundle, entry, original, options, &mut report, progress)?,
        false => None,
    };
    Ok((report, reference))
}

fn can_run(report: &mut Report, progress: &dyn Progress) -> bool {
    let is_broken =
        report.findings.iter().any(|finding| matches!(finding.cause, Cause::Files | Cause::FileFormat));
    let why = match report.level {
        CheckLevel::None => "no model runs at `--check none`",
        _ if is_broken => "the files must be sound before a model runs",
        _ => return true,
    };
    report.skip("answers", why, progress);
    false
}
