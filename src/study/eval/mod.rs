//! `d3pack eval`: a bundle, and optionally its source, scored on labelled requests.

mod metrics;
mod results;
mod table;

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use d3pack_base::hash::{FileDigest, sha256_hex};
use d3pack_base::{Error, IoContext, Progress, Result, files, text};
use d3pack_checkpoint::names;
use d3pack_eval::labels::{self, Case};
use d3pack_packager::parity::open_source;
use d3pack_registry::Entry;
use d3pack_registry::entry::{Role, bundle_digest};
use d3pack_runtime::{Backend, Failure, Model, Options};
use rayon::prelude::*;
use serde::Serialize;
use serde_json::json;

pub use self::metrics::{Comparison, Flip, Scores, Unanswered};
use self::results::{Record, Reply, Results, Side};
use super::destination::check_destination;

/// What to evaluate, and how.
#[derive(Clone, Debug, Default)]
pub struct Evaluation {
    pub bundle: PathBuf,
    /// The label file.
    pub cases: PathBuf,
    /// The bundle's source, to score as well.
    pub checkpoint: Option<PathBuf>,
    /// The adapter that was merged into it.
    pub adapter: Option<PathBuf>,
    /// Where results are kept; by default, in d3pack's cache.
    pub results: Option<PathBuf>,
    /// Empty the results file first.
    pub fresh: bool,
    /// How the bundle runs. The source always runs on the native engine, in fp32.
    pub options: Options,
    /// For both models.
    pub permutation_averaging: bool,
}

/// A finished evaluation.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Evaluated {
    pub name: String,
    pub bundle_digest: String,
    /// How the bundle is stored and was run, in words.
    pub setting: String,
    pub cases: usize,
    pub questions: usize,
    pub bundle: Scores,
    /// Null without a checkpoint, as is `comparison`.
    pub source: Option<Scores>,
    pub comparison: Option<Comparison>,
}

/// Checks every label, and then runs the cases that have no result yet, on one model at a time.
pub fn evaluate(evaluation: &Evaluation, progress: &dyn Progress) -> Result<Evaluated> {
    let (entry, _) = Entry::read(&evaluation.bundle)?;
    let cases = labels::read(&evaluation.cases)?;
    let path = evaluation.results_file(&entry)?;
    check_model_files(&evaluation.bundle, &entry, progress)?;
    let open = |folder| open_source(folder, evaluation.adapter.as_ref(), &entry, progress);
    let source = evaluation.checkpoint.as_deref().map(open).transpose()?;
    let results = Results::open(&path, evaluation.fresh)?;
    progress.status("Results", &path.display().to_string());

    let mut run = Run { evaluation, cases: &cases, results, progress };
    let identity = format!("{} {:?}", entry.bundle_digest, evaluation.options);
    let bundle =
        run.answer(Side::Bundle, &identity, || Model::open(&evaluation.bundle, &evaluation.options))?;
    let identity = json!([entry.source.model_sha256, entry.source.files.get(names::CONFIG)]).to_string();
    let source = source
        .map(|source| run.answer(Side::Source, &identity, || Model::of_checkpoint(&source)))
        .transpose()?;
    Ok(Evaluated {
        setting: evaluation.setting(&entry),
        name: entry.name,
        bundle_digest: entry.bundle_digest,
        cases: cases.len(),
        questions: cases.iter().map(|case| case.labels.len()).sum(),
        bundle: metrics::score(&cases, &bundle),
        source: source.as_ref().map(|source| metrics::score(&cases, source)),
        comparison: source.map(|source| metrics::compare(&cases, &source, &bundle)),
    })
}

impl Evaluation {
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
        let engine = match self.options.backend.resolved() {
            Backend::CoreMl => "Core ML".into(),
            backend => format!("{backend:?}, {:?}", self.options.precision).to_lowercase(),
        };
        let averaging = if self.permutation_averaging { "; both with permutation averaging" } else { "" };
        format!("{} weights; {engine}{averaging}", entry.recipe.weights)
    }
}

/// Results and the table go by the bundle's digest, so that must be the digest of the files that run.
/// Attachments may differ: the card is where the table goes.
fn check_model_files(folder: &Path, entry: &Entry, progress: &dyn Progress) -> Result<()> {
    let mismatch = |name: &str| {
        Error::check(format!("`{name}` of `{}` is not what the bundle's entry says", folder.display()))
            .with_hint("check the bundle with `d3pack verify`")
    };
    if bundle_digest(&entry.files) != entry.bundle_digest {
        return Err(mismatch("bundle_digest"));
    }
    let mut distinct = BTreeMap::new();
    for (name, record) in entry.files.iter().filter(|(name, _)| Role::of(name) == Role::Model) {
        let file = files::is_contained(name).then(|| folder.join(name).metadata().ok()).flatten();
        let file = file.ok_or_else(|| mismatch(name))?;
        distinct.insert((file.dev(), file.ino(), &record.sha256), (name, file.len()));
    }
    progress.begin("Hashing", distinct.values().map(|(_, bytes)| bytes).sum());
    distinct.into_par_iter().try_for_each(|((_, _, sha256), (name, _))| {
        let found = FileDigest::of_file(&folder.join(name), progress)?;
        if found.sha256 == *sha256 { Ok(()) } else { Err(mismatch(name)) }
    })?;
    progress.end();
    Ok(())
}

struct Run<'a> {
    evaluation: &'a Evaluation,
    cases: &'a [Case],
    results: Results,
    progress: &'a dyn Progress,
}

impl Run<'_> {
    /// A record for each case. The model is opened only if one is missing, and is gone on return.
    fn answer(
        &mut self,
        side: Side,
        identity: &str,
        open: impl Fn() -> Result<Model>,
    ) -> Result<Vec<Record>> {
        let averaging = self.evaluation.permutation_averaging;
        // Threads change no answer, but a latency is a result too.
        let setting =
            json!([env!("CARGO_PKG_VERSION"), crate::TARGET, rayon::current_num_threads(), averaging]);
        let (mut model, mut records, mut reused) = (None, Vec::new(), 0);
        for (index, case) in self.cases.iter().enumerate() {
            self.progress.keep_going()?;
            let key = sha256_hex(json!([side, identity, setting, case.sha256]).to_string().as_bytes());
            if let Some(record) = self.results.get(&key).filter(|record| fits(record, case)) {
                records.push(record.clone());
                reused += 1;
                continue;
            }
            self.progress.begin(&format!("Asking the {side} case {} of {}", index + 1, self.cases.len()), 0);
            let model = match &mut model {
                Some(model) => model,
                None => model.insert(open()?),
            };
            model.set_permutation_averaging(averaging);
            let start = Instant::now();
            let answers = ask(model, case)?;
            let record =
                Record { key, model: side, line: case.line, seconds: start.elapsed().as_secs_f64(), answers };
            self.results.append(record.clone())?;
            records.push(record);
        }
        self.progress.end();
        self.progress
            .status("Evaluated", &format!("the {side}: {} run, {reused} reused", records.len() - reused));
        Ok(records)
    }
}

/// Whether a record, which may have been edited, has the case's shape.
fn fits(record: &Record, case: &Case) -> bool {
    record.answers.len() == case.labels.len()
        && record.answers.iter().zip(&case.labels).all(|(reply, label)| match reply {
            Reply::Probabilities(probabilities) => probabilities.len() == label.options.len(),
            Reply::Error(_) => true,
        })
}

/// A request that the model refuses fails each of its questions. A fault of the machine stops the run.
fn ask(model: &mut Model, case: &Case) -> Result<Vec<Reply>> {
    match model.try_answer(&case.request) {
        Ok(response) => Ok(Vec::from_iter(response.answers.iter().map(|(_, answer)| match answer {
            Ok(answer) => Reply::Probabilities(answer.probabilities()),
            Err(error) => Reply::Error(error.to_string()),
        }))),
        Err(Failure::Request(error)) => Ok(vec![Reply::Error(error.to_string()); case.labels.len()]),
        Err(Failure::Model(error)) => Err(error.at(format!("line {}", case.line))),
    }
}
