//! `d3pack diff`: what changed between two bundles.

use std::path::PathBuf;

use clap::Args;
use d3pack_base::checked::Snapshot;
use d3pack_base::{Error, Progress, Result, text};
use d3pack_bundle::Bundle;
use d3pack_eval::metrics::{self, Comparison, Difference, Place, QuestionChange, option_text};
use d3pack_eval::{Case, Drift, Results, Run, labels, seen};
use d3pack_registry::format::Entry;
use d3pack_terminal::check_flags::require_file_for;
use d3pack_terminal::flags::{ModelFlags, SheetFlags};
use d3pack_terminal::{self as terminal, Terminal};
use d3pack_verify::checked_entry;
use d3pack_verify::diff::{self, Change, Tensors};
use serde::Serialize;
use serde_json::{Value, json};

const MOST_LISTED: usize = 10;

#[derive(Args)]
#[command(after_help = "Examples:
  d3pack diff dist/d3-mini dist/d3-mini-tickets
  d3pack diff dist/d3-mini dist/smaller --cases tickets.jsonl --fail-if-worse")]
pub struct Diff {
    /// The earlier bundle's folder, whose answers are the reference
    a: PathBuf,
    /// The later bundle's folder
    b: PathBuf,
    /// Also ask both these requests, labelled or not
    #[arg(long, value_name = "FILE")]
    cases: Option<PathBuf>,
    #[command(flatten)]
    questions: SheetFlags,
    /// Exit with 1 if a question's accuracy is shown to fall, or if B fails a question that A answered
    #[arg(long, requires = "cases")]
    fail_if_worse: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelFlags,
}

#[derive(Serialize)]
struct Found {
    /// Whether the model files are the same.
    same: bool,
    /// Of a bundle that failed its checks, or was tuned on a few of the cases.
    warnings: Vec<String>,
    /// Those of B's distinct files that A lacks, which `pull` fetches where A is installed.
    download_bytes: u64,
    changes: Vec<Change>,
    tensors: Tensors,
    #[serde(flatten)]
    answers: Answers,
}

/// Null or empty without cases.
#[derive(Default, Serialize)]
struct Answers {
    drift: Option<Drift>,
    flipped: Vec<Flip>,
    accuracy_difference: Option<Difference>,
    by_question: Vec<QuestionChange>,
    /// The questions that either bundle failed, which are not in the drift.
    unanswered: Vec<Unanswered>,
}

#[derive(Serialize)]
struct Flip {
    #[serde(flatten)]
    place: Place,
    a: Value,
    b: Value,
    gold: Value,
    decisive: bool,
}

#[derive(Serialize)]
struct Unanswered {
    #[serde(flatten)]
    failure: metrics::Unanswered,
    bundle: &'static str,
}

impl Diff {
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        require_file_for(&self.questions, self.cases.is_some(), "`--cases FILE`")?;
        let questions = self.questions.read()?;
        let cases =
            self.cases.as_deref().map(|path| labels::read(path, questions.as_ref(), false)).transpose()?;
        if let Some(cases) = cases.as_ref().filter(|_| self.fail_if_worse) {
            labels::require_named(cases, questions.as_ref())?;
        }
        // What is said of each bundle comes from its entry, so that must be true of its files.
        let options = self.model.options();
        let unhashed = Snapshot::of([&*self.a, &*self.b]);
        let bundles = [options.open_bundle(&self.a)?, options.open_bundle(&self.b)?];
        let entries = [checked_entry(&bundles[0], terminal)?, checked_entry(&bundles[1], terminal)?];
        let failure = |(name, entry): (&str, &Entry)| Some(format!("{name}: {}", entry.failure()?));
        let mut warnings: Vec<_> = ["A", "B"].into_iter().zip(&entries).filter_map(failure).collect();
        for (entry, cases) in entries.iter().filter_map(|entry| Some((entry, cases.as_ref()?))) {
            warnings.extend(seen::require_unseen(entry, &cases.cases)?);
        }
        let of_cases = cases.iter().flat_map(|cases| &cases.warnings);
        warnings.iter().chain(of_cases).for_each(|warning| terminal.warn(warning));
        let found = Found {
            same: entries[0].bundle_digest == entries[1].bundle_digest,
            warnings,
            download_bytes: entries[1].bytes_beyond(&entries[0]),
            changes: diff::changes(&entries[0], &entries[1]),
            tensors: diff::tensors(&bundles[0], &bundles[1], terminal)?,
            answers: cases
                .map(|cases| self.ask(&cases.cases, &bundles, &entries, &unhashed, terminal))
                .transpose()?
                .unwrap_or_default(),
        };
        if self.json { terminal::print_json_line(&found) } else { terminal::print(&self.describe(&found)) }?;
        if self.fail_if_worse { require_no_worse(&found.answers, terminal) } else { Ok(()) }
    }

    /// One bundle is loaded at a time.
    fn ask(
        &self,
        cases: &[Case],
        bundles: &[Bundle; 2],
        entries: &[Entry; 2],
        unhashed: &Snapshot,
        progress: &dyn Progress,
    ) -> Result<Answers> {
        let options = self.model.options();
        let ask = |name, index: usize| {
            let mut results =
                Results::in_cache(&json!(entries[index].bundle_digest), unhashed.clone(), false);
            Run::of_bundle(cases, &mut results, name, &entries[index], &options, progress)
                .complete(|| self.model.open_with(&bundles[index], &self.model.options()))
        };
        let a = ask("A", 0)?;
        let b = ask("B", 1)?;
        let Comparison { drift, flipped, accuracy_difference, by_question, .. } =
            metrics::compare(cases, &a, &b);
        let failures = |bundle, records| {
            metrics::unanswered(cases, records).map(move |failure| Unanswered { failure, bundle })
        };
        let unanswered = Vec::from_iter(failures("A", &a).chain(failures("B", &b)));
        if drift.questions == 0 && !(self.fail_if_worse && by_question.iter().any(|own| own.newly_failed > 0))
        {
            let why =
                unanswered.first().map_or("a box or a track has no options".into(), Unanswered::to_string);
            return Err(Error::input(format!("no question could be compared; {why}"))
                .with_hint("give choice, noul or score questions that fit both bundles"));
        }
        let flip = |flip: metrics::Flip| Flip {
            place: flip.place,
            a: flip.source,
            b: flip.bundle,
            gold: flip.gold,
            decisive: flip.decisive,
        };
        Ok(Answers {
            drift: Some(drift),
            flipped: flipped.into_iter().map(flip).collect(),
            accuracy_difference,
            by_question,
            unanswered,
        })
    }

    fn describe(
        &self,
        Found { same, warnings, download_bytes, changes, tensors, answers }: &Found,
    ) -> String {
        let verdict = if *same { "have the same model files" } else { "differ" };
        let mut parts = vec![format!(
            "A (`{}`) and B (`{}`) {verdict}. An update from A to B downloads {}.",
            self.a.display(),
            self.b.display(),
            text::size(*download_bytes)
        )];
        parts.extend(warnings.iter().cloned());
        let rows: Vec<_> = changes.iter().map(Change::cells).collect();
        parts.extend((!rows.is_empty()).then(|| terminal::table(&["", "A", "B"], &rows)));
        let title = format!("Tensors: {} differ and {} are the same", tensors.changed.len(), tensors.same);
        parts.push(list(title, tensors.changed.iter().map(ToString::to_string).collect()));
        if let Some(drift) = answers.drift {
            let flips = answers.flipped.iter().map(|Flip { place, a, b, gold, decisive }| {
                let gold =
                    if gold.is_null() { String::new() } else { format!(" (gold: {})", option_text(gold)) };
                format!(
                    "{place}: {} became {}{}{gold}",
                    option_text(a),
                    option_text(b),
                    if *decisive { ", decisively" } else { "" }
                )
            });
            parts.push(list(format!("Drift: {drift}"), flips.collect()));
        }
        let words = |change: &Difference| {
            format!("{change}; {} became right and {} wrong", change.fixed, change.broken)
        };
        let each = answers.by_question.iter().filter(|_| answers.by_question.len() > 1);
        let each = each.filter_map(|own| {
            Some(format!("{}: {}", own.question, words(own.accuracy_difference.as_ref()?)))
        });
        parts.extend(
            answers
                .accuracy_difference
                .as_ref()
                .map(|all| list(format!("Accuracy: {}", words(all)), each.collect())),
        );
        if !answers.unanswered.is_empty() {
            parts.push(list(
                "Not answered, and so not in the drift".into(),
                answers.unanswered.iter().map(ToString::to_string).collect(),
            ));
        }
        parts.join("\n\n")
    }
}

fn require_no_worse(answers: &Answers, terminal: &Terminal) -> Result<()> {
    let unlabelled = answers.by_question.iter().filter(|own| own.accuracy_difference.is_none());
    let unlabelled = text::abridged_names(unlabelled.map(|own| &*own.question), MOST_LISTED);
    if !unlabelled.is_empty() {
        terminal.warn(&format!(
            "no case has a label for {unlabelled}, so `--fail-if-worse` sees only whether B fails there"
        ));
    }
    let faults = |QuestionChange { question, accuracy_difference, newly_failed }: &QuestionChange| {
        let fall = accuracy_difference.iter().filter(|change| change.is_fall());
        let fall = fall.map(|change| format!("the accuracy of {question:?} changes by {change}"));
        let failed = (*newly_failed > 0).then(|| {
            format!("it fails {question:?} in {} that A answered", text::count(*newly_failed, "case"))
        });
        Vec::from_iter(fall.chain(failed))
    };
    match Vec::from_iter(answers.by_question.iter().flat_map(faults)) {
        none if none.is_empty() => Ok(()),
        faults => Err(Error::check(list("B is worse than A".into(), faults))
            .with_hint("keep A; `d3pack eval` lists B's wrong and failed answers")),
    }
}

impl std::fmt::Display for Unanswered {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} by {}: {}", self.failure.place, self.bundle, self.failure.explanation())
    }
}

fn list(title: String, items: Vec<String>) -> String {
    let items =
        text::abridged(items, MOST_LISTED).into_iter().map(|item| format!("  {}", item.replace('\n', "\\n")));
    text::join([title].into_iter().chain(items), "\n")
}
