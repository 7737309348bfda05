//! Asking a model the cases that have no result yet.

use std::time::Instant;

use d3pack_base::hash::sha256_hex;
use d3pack_base::{Progress, Result};
use d3pack_runtime::{Failure, Model};
use serde_json::json;

use crate::labels::Case;
use crate::results::{Record, Reply, Results, Side};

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
    /// A record for each case. The model is opened only if one is missing, and is gone on return.
    pub fn answer(
        &mut self,
        side: Side,
        identity: &str,
        open: impl Fn() -> Result<Model>,
    ) -> Result<Vec<Record>> {
        let averaging = self.permutation_averaging;
        // Threads change no answer, but a latency is a result too.
        let setting = json!([self.build[0], self.build[1], rayon::current_num_threads(), averaging]);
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
