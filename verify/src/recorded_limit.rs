//! Which limit a check holds drift to: the one asked for, else the one recorded in the bundle, else the default.

use d3pack_base::{Progress, files};
use d3pack_bundle::Contents;
use d3pack_bundle::{Cause, Finding};
use d3pack_registry::format::{CheckLevel, Entry};
use d3pack_registry::layout;
use serde::Deserialize;

use crate::options::Options;
use crate::report::{Questions, Report, Tolerance};

/// That of the conversion's own report, which in format 1 may have none. Its word is not taken for the default.
pub fn recorded(
    contents: &dyn Contents,
    entry: &Entry,
    is_damaged: impl Fn(&str) -> bool,
) -> Result<Option<Tolerance>, Finding> {
    #[derive(Deserialize)]
    struct Record {
        tolerance: Option<Tolerance>,
    }
    if !entry.files.contains_key(layout::REPORT) || is_damaged(layout::REPORT) {
        return Ok(None);
    }
    let read = || -> d3pack_base::Result<_> {
        let record: Record =
            files::parse_json(&contents.read(layout::REPORT, files::MAX_JSON_BYTES)?, layout::REPORT)?;
        let Some(Tolerance { mean, covers, .. }) = record.tolerance else { return Ok(None) };
        Ok(Some(Tolerance::new(Some(Tolerance::check_mean(mean)?), &entry.recipe, covers)))
    };
    read().map_err(|error| Cause::Entry.finding(layout::REPORT, error))
}

/// Sets the report's tolerance, and says what a reader must know of the recorded one.
pub fn settle(
    recorded: Option<Tolerance>,
    entry: &Entry,
    options: &Options,
    report: &mut Report,
    progress: &dyn Progress,
) {
    let own = options.tolerance_for(&entry.recipe);
    report.tolerance = match recorded {
        _ if options.tolerance.is_some() => Some(own),
        Some(recorded) => Some(Tolerance { mean: recorded.mean_for(own.covers), ..own }),
        // A record with no tolerance keeps format 1's limits.
        None => options.checkpoint.is_some().then_some(own),
    };
    let Some(recorded) = recorded else { return report.warnings.extend(asked_for(report)) };
    report.warnings.extend(
        recorded
            .caveat()
            .map(|caveat| format!("this bundle was converted with a limit on drift of {caveat}")),
    );
    if options.tolerance.is_some() {
        report.warnings.extend(asked_for(report));
    }
    if recorded.covers == Questions::Cases
        && own.covers == Questions::Probes
        && options.level != CheckLevel::None
    {
        let why = format!(
            "the conversion held its own cases to {}, and a bundle does not keep them; give `--cases` and `--checkpoint`",
            recorded.mean
        );
        report.skip("cases", why, progress);
    }
}

/// The warning for a loose tolerance that this run was given.
pub fn asked_for(report: &Report) -> Option<String> {
    report.tolerance?.caveat().map(|caveat| format!("`--tolerance` allows {caveat}"))
}
