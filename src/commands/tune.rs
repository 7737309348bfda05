//! `d3pack tune`.

use std::path::PathBuf;

use clap::Args;
use d3pack_base::checked::Snapshot;
use d3pack_base::{Error, Progress, Result, text};
use d3pack_bundle::{Folder, require_none};
use d3pack_eval::metrics::option_text;
use d3pack_eval::{Cases, Results, labels, seen};
use d3pack_packager::destination::Destinations;
use d3pack_packager::install::Installation;
use d3pack_packager::inventory::{Inventory, missing};
use d3pack_packager::staging::Staging;
use d3pack_packager::tuned;
use d3pack_registry::format::{CheckLevel, Entry, Fit, Fitted, Tuning};
use d3pack_runtime::Backend;
use d3pack_sheets::spelling;
use d3pack_terminal::flags::{EngineFlags, PictureFlag, SheetFlags};
use d3pack_terminal::{self as terminal, Terminal};
use d3pack_tuning::FP16_MEAN_CHANGE;
use d3pack_verify::{Options, verify_listing};
use serde_json::json;

use crate::conversion::adapted::refuse_stock_name;
use crate::tuner::{Outcome, Tuner};

#[derive(Args)]
#[command(after_help = "Example:
  d3pack tune dist/d3-mini tickets.xlsx --questions questions.json --state Subject,Body --out dist/d3-mini-tuned")]
pub struct Tune {
    /// The base bundle's folder
    bundle: PathBuf,
    /// A sheet with a column of labels for each question; or requests with their right answers under `gold`
    cases: PathBuf,
    #[command(flatten)]
    questions: SheetFlags,
    /// The tuned bundle's folder. On the base's disk it takes little room
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The model's name in responses [default: the base's, and `-tuned`]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// Replace a bundle that is already there, once the new one is complete
    #[arg(long)]
    force: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// What computes the model
    #[arg(long, value_enum, default_value = "auto")]
    backend: Backend,
    #[command(flatten)]
    engine: EngineFlags,
    #[command(flatten)]
    pictures: PictureFlag,
}

impl Tune {
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        Staging::check_destination(&self.out, self.force)?;
        let inputs =
            Destinations::default().reading([&self.bundle, &self.cases]).reading(self.questions.path());
        inputs.bundle(Some(&self.out), self.force).check()?;
        let Cases { cases, warnings, .. } = labels::read(&self.cases, self.questions.read()?.as_ref(), true)?;
        warnings.iter().for_each(|warning| terminal.warn(warning));
        let options = self.pictures.apply(self.engine.options(self.backend));
        let unhashed = Snapshot::of([&*self.bundle]);
        let bundle = options.open_bundle(&self.bundle)?;
        let contents = Folder::open(&self.bundle)?;
        // Every file of the base is to be the new bundle's too.
        let (report, _) = verify_listing(&contents, &Options::new(CheckLevel::None), terminal)?;
        require_none(&report.findings, format!("`{}`", self.bundle.display()))?;
        let base = Inventory::read(&contents)?;
        let name = self.name_for(&base.entry)?;

        let results = Results::in_cache(&json!([base.entry.bundle_digest, "tune"]), unhashed, false);
        let outcomes = Tuner { bundle: &bundle, entry: &base.entry, options, results, progress: terminal }
            .tune(&cases)?;
        let tuning = Tuning {
            base_name: base.entry.name.clone(),
            base_digest: base.entry.bundle_digest.clone(),
            states_filter: seen::filter(
                cases.iter().filter(|case| case.labels.iter().any(|own| own.gold.is_some())),
            ),
            by_question: outcomes.iter().map(|outcome| outcome.fitted.clone()).collect(),
        };
        let rows = Vec::from_iter(outcomes.iter().flat_map(|outcome| outcome.rows.iter().copied()));
        let inventory = tuned::derive(&base, &contents, &name, tuning, &rows)?;
        terminal.begin("Linking the base's files", 0);
        let installation =
            Installation::begin(&inventory, &self.out, self.force, Some(&self.bundle), terminal)?;
        installation.wanted().first().map_or(Ok(()), |file| Err(missing(&contents, file.path)))?;
        installation.finish(None)?;
        terminal.end();
        terminal.status("Wrote", &self.out.display().to_string());
        self.print(&inventory.entry, &base.entry, &outcomes)
    }

    fn name_for(&self, base: &Entry) -> Result<String> {
        if let Some(tuning) = &base.tuning {
            return Err(Error::input(format!("`{}` is tuned already", self.bundle.display()))
                .with_hint(format!("tune its base, {}, on all the questions at once", tuning.base_name)));
        }
        let name = self.name.clone().unwrap_or_else(|| format!("{}-tuned", base.name));
        refuse_stock_name(&name).map(|()| name)
    }

    fn print(&self, entry: &Entry, base: &Entry, outcomes: &[Outcome]) -> Result<()> {
        let fitted = Vec::from_iter(outcomes.iter().map(|outcome| &outcome.fitted));
        let notes = Vec::from_iter(outcomes.iter().flat_map(notes));
        let out = self.out.display().to_string();
        if self.json {
            return terminal::print_json_line(&json!({
                "name": entry.name,
                "out": out,
                "bundle_digest": entry.bundle_digest,
                "base_digest": base.bundle_digest,
                "added_bytes": entry.bytes_beyond(base),
                "by_question": fitted,
                "notes": notes,
            }));
        }
        let table = terminal::table(&Fitted::HEADINGS, &Vec::from_iter(fitted.iter().map(|own| own.cells())));
        terminal::print(&format!(
            "Before and after, on rows that the fit had not seen:\n\n{table}\n\n{}",
            notes.join("\n")
        ))?;
        terminal::print_summary(vec![
            ("digest", entry.bundle_digest.clone()),
            ("size", format!("{} more than its base", text::size(entry.bytes_beyond(base)))),
            ("next", format!("d3pack eval {} on rows that it was not tuned on", text::shell_word(&out))),
        ])
    }
}

fn notes(Outcome { fitted, caveat, .. }: &Outcome) -> Vec<String> {
    let caveat = caveat.map(|why| match fitted.fit {
        Fit::Readout => format!("its readout is pulled harder toward the base's, as {why}"),
        Fit::Temperature => format!("only its temperature is fitted, as {why}"),
        Fit::None => format!("it is left alone, as {why}"),
    });
    let rounding = fitted.fp16_change.map(|change| {
        format!("in fp16 its probabilities move by {change:.4} on average (limit {FP16_MEAN_CHANGE})")
    });
    let weak = (!fitted.beats_baseline)
        .then(|| "it is not shown to beat the baseline of always choosing the commonest label".into());
    let labelled = fitted.tuned.as_ref().filter(|_| fitted.fit == Fit::Readout);
    let unlabelled = labelled.and_then(|tuned| {
        let all = spelling::options(&fitted.wording).into_iter().enumerate();
        let absent = all.filter(|(place, _)| !tuned.options.contains(place));
        let absent = text::abridged_names(Vec::from_iter(absent.map(|(_, option)| option_text(&option))), 10);
        let odds = match 1.0 / tuned.unlabelled_odds {
            1.0 => "the base's odds".into(),
            times => format!("odds {times} times lower than the base's, which favoured it on these rows"),
        };
        (!absent.is_empty())
            .then(|| format!("no row has the label {absent}, so that gets {odds}; add rows for it"))
    });
    [caveat, unlabelled, rounding, weak]
        .into_iter()
        .flatten()
        .map(|note| format!("{}: {note}", fitted.question))
        .collect()
}
