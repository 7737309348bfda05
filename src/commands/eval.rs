//! `d3pack eval`: a bundle, and optionally its source, scored on labelled requests.

use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::Args;
use d3pack_base::checked::Snapshot;
use d3pack_base::{Error, Progress, Result, text};
use d3pack_eval::metrics::{self, Evaluated, Scores, Tally};
use d3pack_eval::{Case, Cases, Results, Run, labels, seen};
use d3pack_packager::destination::{self, Destinations};
use d3pack_registry::format::Entry;
use d3pack_runtime::{Backend, Model};
use d3pack_terminal::flags::{ModelFlags, SheetFlags};
use d3pack_terminal::{self as terminal, Terminal};
use d3pack_verify::checked_entry;
use d3pack_verify::parity::open_source;
use serde_json::{Value, json};

#[derive(Args)]
#[command(after_help = "Examples:
  d3pack eval dist/d3-mini labelled.jsonl
  d3pack eval dist/d3-mini labelled.jsonl --checkpoint checkpoints/d3-mini
  d3pack eval dist/d3-mini tickets.xlsx --questions questions.json --state Subject,Body --target-accuracy 0.95
  d3pack eval dist/d3-mini tickets.csv --questions questions.json --report eval.html --min-accuracy team=0.9")]
pub struct Eval {
    /// The bundle's folder
    bundle: PathBuf,
    /// Requests with their right answers under `gold`; or with `--questions`, a sheet with a column for each
    cases: PathBuf,
    #[command(flatten)]
    questions: SheetFlags,
    /// Also score the bundle's source checkpoint, and compare the two
    #[arg(long, value_name = "DIR")]
    checkpoint: Option<PathBuf>,
    /// The adapter that the bundle was converted with
    #[arg(long, value_name = "DIR", requires = "checkpoint")]
    adapter: Option<PathBuf>,
    /// Keep results in this file, and go on from those that it holds [default: in d3pack's cache]
    #[arg(long, value_name = "FILE")]
    results: Option<PathBuf>,
    /// Use no kept result, and ask every case again
    #[arg(long)]
    fresh: bool,
    /// Also draw the figures on one self-contained page
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Exit with 1 if the bundle's accuracy is below this, such as 0.9 or 90%, overall or for one question; may be repeated
    #[arg(long, value_name = "[QUESTION=]SHARE", value_parser = parse_minimum, allow_negative_numbers = true)]
    min_accuracy: Vec<Minimum>,
    /// Find for each question the probability from which its answers are this accurate on new cases, such as 0.95
    #[arg(long, value_name = "SHARE", value_parser = parse_target, allow_negative_numbers = true)]
    target_accuracy: Option<f64>,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelFlags,
}

#[derive(Clone)]
struct Minimum {
    /// None for all of them together.
    question: Option<String>,
    share: f64,
}

impl Minimum {
    fn shortfall(&self, scores: &Scores) -> Option<String> {
        let own = scores.by_question.iter().find(|own| Some(&own.question) == self.question.as_ref());
        let Tally { correct, labelled, accuracy, .. } = own.map_or(&scores.overall, |own| &own.tally);
        let whose = own.map(|own| format!(" of {:?}", own.question)).unwrap_or_default();
        (*accuracy < self.share).then(|| {
            format!(
                "the accuracy{whose} is {accuracy:.4} ({correct} of {labelled}), below the minimum of {}",
                self.share
            )
        })
    }
}

fn parse_minimum(text: &str) -> Result<Minimum, &'static str> {
    let (question, share) =
        text.rsplit_once('=').map_or((None, text), |(id, share)| (Some(id.into()), share));
    Ok(Minimum { question, share: parse_share(share)? })
}

fn parse_target(text: &str) -> Result<f64, &'static str> {
    Some(parse_share(text)?)
        .filter(|&share| 0.0 < share && share < 1.0)
        .ok_or("give a share above 0 and below 1, since no number of cases can show 100%")
}

fn parse_share(text: &str) -> Result<f64, &'static str> {
    // Dividing by 100 could round a percentage to just over the accuracy that equals it.
    let share =
        text.strip_suffix('%').map_or(text.into(), |percent| format!("{}e-2", percent.trim())).parse().ok();
    share
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or("give a share from 0 to 1, such as 0.9, or a percentage, such as 90%")
}

impl Eval {
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        self.check_outputs()?;
        let evaluated = self.evaluate(terminal)?;
        let failed = evaluated.bundle.failures.len();
        let questions = evaluated.questions;
        if failed > 0 {
            terminal
                .warn(&format!("the bundle failed {failed} of {questions} questions, which count as wrong"));
        }
        if self.json {
            terminal::print_json_line(&evaluated)
        } else {
            terminal::print(&evaluated.markdown())
        }?;
        if let Some(page) = &self.report {
            destination::write(page, &evaluated.html())?;
            terminal.status("Wrote", &page.display().to_string());
        }
        let shortfalls =
            Vec::from_iter(self.min_accuracy.iter().filter_map(|least| least.shortfall(&evaluated.bundle)));
        if shortfalls.is_empty() {
            return Ok(());
        }
        Err(Error::check(shortfalls.join("; "))
            .with_hint("look at the wrong answers; `--checkpoint` shows whether the source does better"))
    }

    /// A gate on a question with no label could never fail.
    fn require_gated_questions(&self, cases: &[Case]) -> Result<()> {
        let labels = cases.iter().flat_map(|case| &case.labels).filter(|label| label.gold.is_some());
        let labelled = BTreeSet::from_iter(labels.map(|label| &label.question));
        let mut gated = self.min_accuracy.iter().flat_map(|least| &least.question);
        gated.find(|id| !labelled.contains(id)).map_or(Ok(()), |id| {
            Err(Error::input(format!("`--min-accuracy` names {id:?}, which no case has a label for"))
                .with_hint(format!("choose among {}", text::abridged_names(&labelled, 30))))
        })
    }

    fn check_outputs(&self) -> Result<()> {
        Destinations::default()
            .reading([&self.bundle, &self.cases])
            .reading(self.checkpoint.iter().chain(&self.adapter).chain(self.questions.path()))
            .page(self.report.as_ref())
            .results(self.results.as_ref())
            .check()
    }

    /// Checks every label, and then runs the cases that have no result yet, on one model at a time.
    fn evaluate(&self, progress: &dyn Progress) -> Result<Evaluated> {
        let options = self.model.options();
        let Cases { cases, warnings, .. } = labels::read(&self.cases, self.questions.read()?.as_ref(), true)?;
        self.require_gated_questions(&cases)?;
        let folders = [&self.bundle].into_iter().chain(&self.checkpoint).chain(&self.adapter);
        let unhashed = Snapshot::of(folders.map(PathBuf::as_path));
        let opened = options.open_bundle(&self.bundle)?;
        // Results and the table go by the bundle's digest, so that must be the digest of the files that run.
        let entry = checked_entry(&opened, progress)?;
        let of_bundle =
            Vec::from_iter(entry.failure().into_iter().chain(seen::require_unseen(&entry, &cases)?));
        warnings.iter().chain(&of_bundle).for_each(|warning| progress.caution(warning));
        let open = |folder| open_source(folder, self.adapter.as_ref(), &entry, progress);
        let source = self.checkpoint.as_deref().map(open).transpose()?;
        let mut users = self.results.as_deref().map(|path| Results::open(path, self.fresh)).transpose()?;
        let cached = |model: &Value| Results::in_cache(model, unhashed.clone(), self.fresh);

        let mut own = None;
        let results = users.as_mut().unwrap_or_else(|| own.insert(cached(&json!(entry.bundle_digest))));
        let bundle = Run::of_bundle(&cases, results, "the bundle", &entry, &options, progress)
            .complete(|| Model::of_bundle(&opened, &options))?;
        let ask_source = |(checkpoint, model)| {
            let results = users.as_mut().unwrap_or_else(|| own.insert(cached(&model)));
            Run::of_bundle(&cases, results, "the source", &entry, &options, progress)
                .of_source(model, &options)
                .complete(|| Model::of_checkpoint(&checkpoint, &options))
        };
        let source = source.map(ask_source).transpose()?;
        let scores = metrics::score(&cases, &bundle, self.target_accuracy);
        Ok(Evaluated {
            setting: self.setting(&entry),
            warnings: of_bundle,
            name: entry.name,
            bundle_digest: entry.bundle_digest,
            cases: cases.len(),
            questions: scores.overall.labelled,
            target_accuracy: self.target_accuracy,
            bundle: scores,
            source: source.as_ref().map(|source| metrics::score(&cases, source, self.target_accuracy)),
            comparison: source.map(|source| metrics::compare(&cases, &source, &bundle)),
        })
    }

    fn setting(&self, entry: &Entry) -> String {
        let options = self.model.options();
        let engine = match options.backend.resolved() {
            Backend::CoreMl => "Core ML".into(),
            backend => format!("{backend:?}, {:?}", options.precision).to_lowercase(),
        };
        let averaging = if options.permutation_averaging { "; both with permutation averaging" } else { "" };
        let shrinking = options.max_pixels.map(|pixels| format!("; images shrunk to {pixels} pixels"));
        format!("{} weights; {engine}{averaging}{}", entry.recipe.label(), shrinking.unwrap_or_default())
    }
}
