//! Asking a model the cases that have no result yet.

use std::collections::HashSet;
use std::time::Instant;

use d3pack_base::hash::sha256_hex;
use d3pack_base::{Progress, Result};
use d3pack_runtime::{Failure, Model, Response};
use serde_json::json;

use crate::labels::Case;
use crate::results::{Record, Reply, Results, Side};

/// Raise this whenever the same text or media file reaches the model differently, so that no older result is reused.
const READING_VERSION: u32 = 2;

/// Cases to ask, and where their results are kept.
pub struct Run<'a> {
    pub cases: &'a [Case],
    pub results: Results,
    pub permutation_averaging: bool,
    /// The program's version and platform. Another's results are not reused.
    pub build: [&'a str; 2],
    pub progress: &'a dyn Progress,
}

impl Run<'_> {
    /// A record for each case, from the model on this side and of this name. The model is opened only if one is missing, and is gone on return.
    ///
    /// If it `packs`, cases share its calls, and those that finish together share the time that they took.
    pub fn answer(
        &mut self,
        (side, name): (Side, &str),
        identity: &str,
        packs: bool,
        open: impl Fn() -> Result<Model>,
    ) -> Result<Vec<Record>> {
        let averaging = self.permutation_averaging;
        let cases = self.cases;
        // Threads change no answer, but a latency is a result too.
        let setting = json!([self.build, READING_VERSION, rayon::current_num_threads(), averaging]);
        let key =
            |case: &Case| sha256_hex(json!([side, identity, setting, case.sha256]).to_string().as_bytes());
        let mut asked = HashSet::new();
        let is_missing = |case: &&Case| {
            self.results.get(&key(case)).is_none_or(|record| !fits(record, case))
                && asked.insert(case.sha256.clone())
        };
        let missing: Vec<_> = cases.iter().filter(is_missing).collect();
        if !missing.is_empty() {
            let mut model = open()?;
            model.set_permutation_averaging(averaging);
            let mut queue = model.queue();
            let mut unfinished = missing.iter();
            let mut start = Instant::now();
            for (number, case) in (1..).zip(&missing) {
                self.progress.keep_going()?;
                self.progress.begin(&format!("Asking {name} case {number} of {}", missing.len()), 0);
                queue.push(&case.request);
                if !packs || number == missing.len() {
                    queue.flush();
                }
                let finished: Vec<_> = std::iter::from_fn(|| queue.pop()).collect();
                let seconds = start.elapsed().as_secs_f64() / finished.len() as f64;
                for (outcome, case) in finished.into_iter().zip(&mut unfinished) {
                    let answers = replies(outcome, case)?;
                    self.results.append(Record {
                        key: key(case),
                        model: side,
                        line: case.position.number(),
                        seconds,
                        answers,
                    })?;
                    start = Instant::now();
                }
            }
        }
        self.progress.end();
        self.progress.status(
            "Evaluated",
            &format!("{name}: {} run, {} reused", missing.len(), cases.len() - missing.len()),
        );
        Ok(cases.iter().filter_map(|case| self.results.get(&key(case)).cloned()).collect())
    }
}

/// Whether a record, which may have been edited, has the case's shape.
fn fits(record: &Record, case: &Case) -> bool {
    record.answers.len() == case.labels.len()
        && record.answers.iter().zip(&case.labels).all(|(reply, label)| match reply {
            Reply::Answered { probabilities } => probabilities.len() == label.options.len(),
            Reply::Failed { .. } => true,
        })
}

/// A request that the model refuses fails each of its questions. A fault of the machine stops the run.
fn replies(outcome: Result<Response, Failure>, case: &Case) -> Result<Vec<Reply>> {
    match outcome {
        Ok(response) => Ok(Vec::from_iter(response.answers.iter().map(|(_, answer)| match answer {
            Ok(answer) => Reply::Answered { probabilities: answer.probabilities() },
            Err(error) => Reply::Failed { error: error.to_string(), hint: None },
        }))),
        Err(Failure::Request(error)) => {
            let reply = Reply::Failed { error: error.to_string(), hint: error.hint().map(String::from) };
            Ok(vec![reply; case.labels.len()])
        }
        Err(Failure::Model(error)) => Err(error.at(case.position)),
    }
}
