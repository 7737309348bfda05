//! `d3pack eval`: a bundle, and optionally its source, scored on labelled requests.

use std::path::PathBuf;

use clap::Args;
use d3pack_base::hash::sha256_hex;
use d3pack_base::{IoContext, Progress, Result, files, text};
use d3pack_checkpoint::names;
use d3pack_eval::metrics::{self, Evaluated};
use d3pack_eval::{Results, Run, Side, labels};
use d3pack_packager::destination::check_destination;
use d3pack_registry::format::Entry;
use d3pack_runtime::{Backend, Model};
use d3pack_terminal::flags::ModelFlags;
use d3pack_terminal::{self as terminal, Terminal};
use d3pack_verify::files::{Folder, listing};
use d3pack_verify::parity::open_source;
use serde_json::json;

#[derive(Args)]
#[command(after_help = "Examples:
  d3pack eval dist/d3-mini labelled.jsonl
  d3pack eval dist/d3-mini labelled.jsonl --checkpoint checkpoints/d3-mini")]
pub struct Eval {
    /// The bundle's folder
    bundle: PathBuf,
    /// Requests, each with its right answers under `gold`
    #[arg(value_name = "CASES.jsonl")]
    cases: PathBuf,
    /// Also score the bundle's source checkpoint, and compare the two
    #[arg(long, value_name = "DIR")]
    checkpoint: Option<PathBuf>,
    /// The adapter that was merged into that checkpoint
    #[arg(long, value_name = "DIR", requires = "checkpoint")]
    adapter: Option<PathBuf>,
    /// Keep results in this file, and go on from those that it holds [default: in d3pack's cache]
    #[arg(long, value_name = "FILE")]
    results: Option<PathBuf>,
    /// Discard the kept results and start again
    #[arg(long)]
    fresh: bool,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelFlags,
}

impl Eval {
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        let evaluated = self.evaluate(terminal)?;
        let (failed, questions) = (evaluated.bundle.failures.len(), evaluated.questions);
        if failed > 0 {
            terminal
                .warn(&format!("the bundle failed {failed} of {questions} questions, which count as wrong"));
        }
        if self.json { terminal::print_json_line(&evaluated) } else { terminal::print(&evaluated.markdown()) }
    }

    /// Checks every label, and then runs the cases that have no result yet, on one model at a time.
    fn evaluate(&self, progress: &dyn Progress) -> Result<Evaluated> {
        let ((entry, _), options) = (Entry::read(&self.bundle)?, self.model.options());
        let cases = labels::read(&self.cases)?;
        let path = self.results_file(&entry)?;
        // Results and the table go by the bundle's digest, so that must be the digest of the files that run.
        listing::require_model_files(&Folder::open(&self.bundle)?, &entry, progress)?;
        let open = |folder| open_source(folder, self.adapter.as_ref(), &entry, progress);
        let source = self.checkpoint.as_deref().map(open).transpose()?;
        let results = Results::open(&path, self.fresh)?;
        progress.status("Results", &path.display().to_string());

        let (permutation_averaging, build) =
            (self.model.permutation_averaging, [env!("CARGO_PKG_VERSION"), crate::TARGET]);
        let mut run = Run { cases: &cases, results, permutation_averaging, build, progress };
        let shrinking = |mut model: Model| {
            self.model.max_pixels.into_iter().for_each(|pixels| model.set_max_pixels(pixels as usize));
            model
        };
        let identity = format!("{} {options:?}{}", entry.bundle_digest, self.shrinking());
        let packs = entry.recipe.layout.packs_prompts() && options.backend.resolved() != Backend::Native;
        let bundle = run
            .answer(Side::Bundle, &identity, packs, || Model::open(&self.bundle, &options).map(shrinking))?;
        let identity = json!([entry.source.model_sha256, entry.source.files.get(names::CONFIG)]).to_string()
            + &self.shrinking();
        let source = source
            .map(|source| {
                run.answer(Side::Source, &identity, false, || Model::of_checkpoint(&source).map(shrinking))
            })
            .transpose()?;
        Ok(Evaluated {
            setting: self.setting(&entry),
            name: entry.name,
            bundle_digest: entry.bundle_digest,
            cases: cases.len(),
            questions: cases.iter().map(|case| case.labels.len()).sum(),
            bundle: metrics::score(&cases, &bundle),
            source: source.as_ref().map(|source| metrics::score(&cases, source)),
            comparison: source.map(|source| metrics::compare(&cases, &source, &bundle)),
        })
    }

    fn results_file(&self, entry: &Entry) -> Result<PathBuf> {
        if let Some(path) = &self.results {
            return check_destination(path, &self.bundle).map(|()| path.clone());
        }
        let folder = files::cache_dir()?.join("eval");
        std::fs::create_dir_all(&folder).writing(&folder)?;
        let cases = self.cases.canonicalize().unwrap_or_else(|_| self.cases.clone());
        let name = sha256_hex(format!("{} {}", entry.bundle_digest, cases.display()).as_bytes());
        Ok(folder.join(format!("{}.jsonl", text::short_hash(&name))))
    }

    fn setting(&self, entry: &Entry) -> String {
        let options = self.model.options();
        let engine = match options.backend.resolved() {
            Backend::CoreMl => "Core ML".into(),
            backend => format!("{backend:?}, {:?}", options.precision).to_lowercase(),
        };
        let averaging =
            if self.model.permutation_averaging { "; both with permutation averaging" } else { "" };
        format!("{} weights; {engine}{averaging}{}", entry.recipe.label(), self.shrinking())
    }

    fn shrinking(&self) -> String {
        self.model.max_pixels.map(|pixels| format!("; images shrunk to {pixels} pixels")).unwrap_or_default()
    }
}
