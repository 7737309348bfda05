//! Asking a model the cases that have no result yet. Every command that asks a file of cases does so here.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use d3pack_base::hash::sha256_hex;
use d3pack_base::{Error, Progress, Result};
use d3pack_registry::format::Entry;
use d3pack_runtime::lab::{DECODERS, Products, Sketch};
use d3pack_runtime::{Backend, Failure, Model, Options, Precision, QuestionErrorKind, Response};
use serde::Serialize;
use serde_json::{Value, json};

use crate::Case;
use crate::results::{BUILD, Record, Reply, Results, Side};

/// All that a result depends on, beside its case and this build.
#[derive(Clone, Serialize)]
pub struct Identity {
    /// The hashes of its files.
    pub model: Value,
    pub products: Products,
    /// Whatever else shapes the answers, or null.
    pub setting: Value,
}

/// One model's turn at some cases.
pub struct Run<'a> {
    pub cases: Vec<&'a Case>,
    pub results: &'a mut Results,
    pub side: Side,
    /// For the progress line, such as `the bundle`.
    pub name: &'a str,
    pub identity: Identity,
    /// Whether cases share the model's calls. Those that finish together then share the time that they took.
    pub packs: bool,
    /// Whether a request that the model refuses stops the run. Otherwise it fails each of its questions.
    pub is_strict: bool,
    pub progress: &'a dyn Progress,
}

impl<'a> Run<'a> {
    /// The turn of the bundle that has this entry.
    pub fn of_bundle(
        cases: &'a [Case],
        results: &'a mut Results,
        name: &'a str,
        entry: &Entry,
        options: &Options,
        progress: &'a dyn Progress,
    ) -> Self {
        // Threads change no answer, but a latency is a result too.
        let setting =
            json!([options.backend, options.compute_units, rayon::current_num_threads(), prompting(options)]);
        let products =
            if options.precision == Precision::Fp32 { Products::Fp32 } else { Products::Int8Weights };
        Self {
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

    /// The same cases and options for its source, whose files have these hashes.
    pub fn of_source(self, model: Value, options: &Options) -> Self {
        let identity = Identity { model, products: Products::Fp32, setting: prompting(options) };
        Self { side: Side::Source, identity, packs: false, ..self }
    }

    /// What its result is kept under.
    pub fn key(&self, case: &Case) -> String {
        let parts = json!([self.side, self.identity, BUILD, *DECODERS, identity_of(case)]);
        sha256_hex(parts.to_string().as_bytes())
    }

    /// The cases that have no result, each once.
    pub fn missing(&self) -> Vec<&'a Case> {
        let mut asked = HashSet::new();
        let is_missing = |case: &&'a Case| {
            self.results.get(&self.key(case)).is_none_or(|record| !fits(&record, case))
                && asked.insert(identity_of(case))
        };
        self.cases.iter().copied().filter(is_missing).collect()
    }

    /// Asks those. `new_sketches` gives any that are to be kept, one for each question that has run since.
    pub fn ask(&mut self, model: &mut Model, new_sketches: impl Fn() -> Vec<Sketch>) -> Result<()> {
        self.ask_these(&self.missing(), model, new_sketches)
    }

    fn ask_these(
        &mut self,
        missing: &[&Case],
        model: &mut Model,
        new_sketches: impl Fn() -> Vec<Sketch>,
    ) -> Result<()> {
        self.progress.begin_counting(&format!("Asking {}", self.name), missing.len() as u64);
        let mut queue = model.queue();
        let mut unfinished = missing.iter();
        let mut sketches = VecDeque::new();
        let mut start = Instant::now();
        for (number, case) in (1..).zip(missing) {
            self.progress.keep_going()?;
            queue.push(&case.request);
            if !self.packs || number == missing.len() {
                queue.flush();
            }
            sketches.extend(new_sketches());
            let finished: Vec<_> = std::iter::from_fn(|| queue.pop()).collect();
            let seconds = start.elapsed().as_secs_f64() / finished.len() as f64;
            for (outcome, case) in finished.into_iter().zip(&mut unfinished) {
                let answers = self.replies(outcome, case, &mut sketches)?;
                let line = case.position.number();
                self.results.append(Record {
                    key: self.key(case),
                    model: self.side,
                    line,
                    seconds,
                    answers,
                })?;
                self.progress.advance(1);
                start = Instant::now();
            }
        }
        Ok(())
    }

    /// One for each case, once none is missing.
    pub fn records(&self) -> Vec<Arc<Record>> {
        self.cases.iter().filter_map(|case| self.results.get(&self.key(case))).collect()
    }

    /// The whole turn. The model is opened only if a case is missing, and is gone on return.
    pub fn complete(mut self, open: impl FnOnce() -> Result<Model>) -> Result<Vec<Arc<Record>>> {
        let missing = self.missing();
        if !missing.is_empty() {
            self.ask_these(&missing, &mut open()?, Vec::new)?;
        }
        self.progress.end();
        let missing = missing.len();
        let reused = self.cases.len() - missing;
        self.progress.status("Evaluated", &format!("{}: {missing} run, {reused} reused", self.name));
        Some(self.records()).filter(|records| records.len() == self.cases.len()).ok_or_else(|| {
            Error::environment("the file of results changed while it was in use").with_hint("run it again")
        })
    }

    fn replies(
        &self,
        outcome: Result<Response, Failure>,
        case: &Case,
        sketches: &mut VecDeque<Sketch>,
    ) -> Result<Vec<Reply>> {
        let Response { answers, tuned, mut states, .. } = match outcome {
            Ok(response) => response,
            Err(Failure::Request(error)) if !self.is_strict => {
                let hint = error.hint().map(String::from);
                let reply = Reply::Failed { error: error.to_string(), hint, is_of_request: true };
                return Ok(vec![reply; case.request.question_ids().count()]);
            }
            Err(failure) => return Err(failure.into_error().at(&case.name)),
        };
        let replies = answers.into_iter().enumerate().map(|(index, (_, answer))| match answer {
            Ok(answer) => Reply::Answered {
                probabilities: answer.probabilities(),
                layers: sketches.pop_front().unwrap_or_default(),
                boxes: answer.probabilities().is_empty().then(|| json!(answer).into()),
                state: states.get_mut(index).map(std::mem::take).unwrap_or_default(),
                tuned: tuned.as_ref().map(|all| all[index]),
            },
            Err(error) => {
                if error.kind() == QuestionErrorKind::InvalidModelOutput {
                    sketches.pop_front();
                }
                Reply::Failed { error: error.to_string(), hint: None, is_of_request: false }
            }
        });
        Ok(replies.collect())
    }
}

/// Two broken pictures may have the same bytes, and each one's error must name its own file.
fn identity_of(case: &Case) -> [&str; 2] {
    [&case.fingerprint.whole, &case.fingerprint.media_names]
}

/// The options that change the prompts. It is null where none does, as under `convert --cases`.
fn prompting(options: &Options) -> Value {
    let is_plain = !options.permutation_averaging && options.max_pixels.is_none();
    if is_plain { Value::Null } else { json!([options.permutation_averaging, options.max_pixels]) }
}

/// Whether a record, which may have been edited, has the case's shape.
fn fits(record: &Record, case: &Case) -> bool {
    record.answers.len() == case.request.question_ids().count()
        && record.answers.iter().zip(&case.labels).all(|(reply, label)| match reply {
            Reply::Answered { probabilities, .. } => probabilities.len() == label.options.len(),
            Reply::Failed { .. } => true,
        })
}
