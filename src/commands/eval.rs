//! `d3pack eval`: a bundle, and optionally its source, scored on labelled requests.

use std::path::PathBuf;

use clap::Args;
use d3pack_base::checked::Snapshot;
use d3pack_base::{Error, Progress, Result};
use d3pack_eval::metrics::{self, Evaluated, Tally};
use d3pack_eval::{Case, Cases, Identity, Results, Run, Side, labels};
use d3pack_packager::destination::{self, Destinations};
use d3pack_registry::format::Entry;
use d3pack_runtime::lab::Products;
use d3pack_runtime::{Backend, Model, Options, Precision};
use d3pack_terminal::flags::{ModelFlags, QuestionsFlag};
use d3pack_terminal::{self as terminal, Terminal};
use d3pack_verify::checked_entry;
use d3pack_verify::parity::open_source;
use serde_json::{Value, json};

#[derive(Args)]
#[command(after_help = "Examples:
  d3pack eval dist/d3-mini labelled.jsonl
  d3pack eval dist/d3-mini labelled.jsonl --checkpoint checkpoints/d3-mini
  d3pack eval dist/d3-mini tickets.csv --questions questions.json --report eval.html --min-accuracy 0.9")]
pub struct Eval {
    /// The bundle's folder
    bundle: PathBuf,
    /// Requests with their right answers under `gold`; or with `--questions`, a sheet with a column for each
    cases: PathBuf,
    #[command(flatten)]
    questions: QuestionsFlag,
    /// Also score the bundle's source checkpoint, and compare the two
    #[arg(long, value_name = "DIR")]
    checkpoint: Option<PathBuf>,
    /// The adapter that was merged into that checkpoint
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
    /// Exit with 1 if the bundle's accuracy is below this, such as 0.9 or 90%
    #[arg(long, value_name = "SHARE", value_parser = parse_share, allow_negative_numbers = true)]
    min_accuracy: Option<f64>,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelFlags,
}

/// The turn of the bundle that has this entry.
pub fn bundle_run<'a>(
    cases: &'a [Case],
    results: &'a mut Results,
    name: &'a str,
    entry: &Entry,
    options: &Options,
    progress: &'a dyn Progress,
) -> Run<'a> {
    // Threads change no answer, but a latency is a result too.
    let setting =
        json!([options.backend, options.compute_units, rayon::current_num_threads(), prompting(options)]);
    let products = if options.precision == Precision::Fp32 { Products::Fp32 } else { Products::Int8Weights };
    Run {
        cases: cases.iter().collect(),
        results,
        side: Side::Bundle,
        name,
        identity: Identity { model: json!(entry.bundle_digest), products, setting },
        packs: entry.recipe.layout.packs_prompts() && options.backend.resolved() != Backend::Native,
        is_strict: false,
        progress,
    }
}

/// The options that change the prompts. It is null where none does, as under `convert --cases`.
fn prompting(options: &Options) -> Value {
    let is_plain = !options.permutation_averaging && options.max_pixels.is_none();
    if is_plain { Value::Null } else { json!([options.permutation_averaging, options.max_pixels]) }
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
        let Tally { correct, accuracy, .. } = evaluated.bundle.overall;
        match self.min_accuracy.filter(|&least| accuracy < least) {
            Some(least) => Err(Error::check(format!(
                "the accuracy is {accuracy:.4} ({correct} of {questions}), below the minimum of {least}"
            ))
            .with_hint("look at the wrong answers; `--checkpoint` shows whether the source does better")),
            None => Ok(()),
        }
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
        let folders = [&self.bundle].into_iter().chain(&self.checkpoint).chain(&self.adapter);
        let unhashed = Snapshot::of(folders.map(PathBuf::as_path));
        let opened = options.open_bundle(&self.bundle)?;
        // Results and the table go by the bundle's digest, so that must be the digest of the files that run.
        let entry = checked_entry(&opened, progress)?;
        warnings.iter().chain(&entry.failure()).for_each(|warning| progress.caution(warning));
        let open = |folder| open_source(folder, self.adapter.as_ref(), &entry, progress);
        let source = self.checkpoint.as_deref().map(open).transpose()?;
        let mut users = self.results.as_deref().map(|path| Results::open(path, self.fresh)).transpose()?;
        let cached = |model: &Value| Results::in_cache(model, unhashed.clone(), self.fresh);

        let mut own = None;
        let results = users.as_mut().unwrap_or_else(|| own.insert(cached(&json!(entry.bundle_digest))));
        let bundle = bundle_run(&cases, results, "the bundle", &entry, &options, progress)
            .complete(|| Model::of_bundle(&opened, &options))?;
        let ask_source = |(checkpoint, model)| {
            let results = users.as_mut().unwrap_or_else(|| own.insert(cached(&model)));
            let identity = Identity { model, products: Products::Fp32, setting: prompting(&options) };
            let like_the_bundles = bundle_run(&cases, results, "the source", &entry, &options, progress);
            Run { side: Side::Source, identity, packs: false, ..like_the_bundles }
                .complete(|| Model::of_checkpoint(&checkpoint, &options))
        };
        let source = source.map(ask_source).transpose()?;
        let scores = metrics::score(&cases, &bundle);
        Ok(Evaluated {
            setting: self.setting(&entry),
            warnings: Vec::from_iter(entry.failure()),
            name: entry.name,
            bundle_digest: entry.bundle_digest,
            cases: cases.len(),
            questions: scores.overall.labelled,
            bundle: scores,
            source: source.as_ref().map(|source| metrics::score(&cases, source)),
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
