//! Putting the same questions to the source and to the bundle.

use std::collections::HashMap;

use d3pack_base::hash::sha256_hex;
use d3pack_base::{Progress, Result, text};
use d3pack_checkpoint::Checkpoint;
use d3pack_eval::{AnswerPair, Case, Record, Reply, Results, Run, Side};
use d3pack_registry::BundleConfig;
use d3pack_runtime::Precision;
use d3pack_runtime::lab::{Lab, Sketch};
use serde::{Deserialize, Serialize};
use serde_json::json;

/// One model's answer to one question.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recorded {
    /// `case/question`.
    pub id: String,
    /// Of the token ids, in decimal with commas between them.
    pub ids_sha256: String,
    /// Empty if the question was not answered.
    pub probabilities: Vec<f64>,
    /// Of a probe's last token.
    pub layers: Sketch,
    #[serde(skip)]
    pub ids: Vec<u32>,
    #[serde(default)]
    pub options: Vec<String>,
}

/// Requests of one kind.
#[derive(Clone)]
pub struct Set<'a> {
    pub cases: Vec<&'a Case>,
    /// For the user's cases, the bundle: what it has no room for is left out. Probes run whatever their size.
    pub bundle: Option<&'a BundleConfig>,
}

impl<'a> Set<'a> {
    pub fn probes(probes: &'a [Case]) -> Self {
        Self { cases: probes.iter().collect(), bundle: None }
    }
}

/// A model that works out its answers to each case once.
pub struct CachedModel {
    pub lab: Lab,
    side: Side,
    results: Results,
}

impl CachedModel {
    pub fn new(lab: Lab, side: Side) -> Self {
        Self { lab, side, results: Results::default() }
    }

    /// For when its weights have changed.
    pub fn forget(&mut self) {
        self.results = Results::default();
    }

    /// As [`Self::answer`], in the arithmetic that `d3run` uses by default.
    pub fn answer_in_16_bits(&mut self, set: &Set, progress: &dyn Progress) -> Result<Vec<Recorded>> {
        self.lab.set_precision(Precision::Fp16)?;
        let answers = self.answer_in(Precision::Fp16, set, progress);
        self.lab.set_precision(Precision::Fp32).and(answers)
    }

    /// The answer to each question, in order. The memory of the weights is then given back.
    pub fn answer(&mut self, set: &Set, progress: &dyn Progress) -> Result<Vec<Recorded>> {
        self.answer_in(Precision::Fp32, set, progress)
    }

    fn answer_in(
        &mut self,
        precision: Precision,
        set: &Set,
        progress: &dyn Progress,
    ) -> Result<Vec<Recorded>> {
        let are_probes = set.bundle.is_none();
        self.lab.keep_to(set.bundle);
        self.lab.expect_probes(are_probes);
        let mut run = Run {
            cases: set.cases.clone(),
            results: &mut self.results,
            side: self.side,
            name: &format!("the {}", self.side),
            identity: json!([precision, are_probes]),
            packs: true,
            is_strict: true,
            progress,
        };
        let (model, new_sketches) = self.lab.watched_model();
        // Each question of a probe reads one row, which a box does not.
        run.ask(model, || Some(new_sketches()).filter(|_| are_probes).unwrap_or_default())?;
        let records = set.cases.iter().zip(run.records());
        let answers: Result<Vec<_>> =
            records.map(|(case, record)| recorded(&self.lab, case, record, are_probes)).collect();
        self.lab.keep_to(None);
        self.lab.expect_probes(false);
        self.lab.release();
        Ok(answers?.concat())
    }
}

/// The checkpoint that a bundle is compared with. It remembers its answers, which a search and then a check both need.
pub struct Original<'a> {
    pub(crate) checkpoint: &'a Checkpoint,
    /// With the hash of its effective tokenizer. Building that takes a second, so it waits until it is needed.
    opened: Option<(CachedModel, String)>,
}

impl<'a> Original<'a> {
    pub fn new(checkpoint: &'a Checkpoint) -> Self {
        Self { checkpoint, opened: None }
    }

    fn open(&mut self) -> Result<&mut (CachedModel, String)> {
        let opened = match self.opened.take() {
            Some(opened) => opened,
            None => {
                let tokenizer = self.checkpoint.tokenizer()?;
                let lab = Lab::of_checkpoint(self.checkpoint, tokenizer.tokenizer)?;
                (CachedModel::new(lab, Side::Source), sha256_hex(&tokenizer.json))
            }
        };
        Ok(self.opened.insert(opened))
    }

    pub(crate) fn model(&mut self) -> Result<&mut CachedModel> {
        Ok(&mut self.open()?.0)
    }

    pub(crate) fn tokenizer_sha256(&mut self) -> Result<String> {
        Ok(self.open()?.1.clone())
    }
}

/// Each expected answer beside the one found for the same question.
pub fn pairs(expected: &[Recorded], found: &[Recorded]) -> Vec<AnswerPair> {
    let found: HashMap<_, _> = found.iter().map(|found| (&found.id, found)).collect();
    let pair = |expected: &Recorded| {
        let found = found.get(&expected.id);
        AnswerPair {
            id: expected.id.clone(),
            options: found.filter(|found| !found.options.is_empty()).unwrap_or(&expected).options.clone(),
            expected: expected.probabilities.clone(),
            found: found.map(|found| found.probabilities.clone()).unwrap_or_default(),
        }
    };
    expected.iter().map(pair).collect()
}

/// Of the user's cases, a question that has no room or no options is left out.
fn recorded(lab: &Lab, case: &Case, record: Record, is_probe: bool) -> Result<Vec<Recorded>> {
    let questions = lab.model().prompter().tokens(&case.request)?.questions;
    let mut recorded = Vec::new();
    for (((question, ids), options), reply) in
        questions.into_iter().zip(case.request.option_names()?).zip(record.answers)
    {
        if !is_probe && (ids.is_err() || options.is_empty()) {
            continue;
        }
        let ids = ids.unwrap_or_default();
        let (probabilities, layers) = match reply {
            Reply::Answered { probabilities, layers } => (probabilities, layers),
            Reply::Failed { .. } => Default::default(),
        };
        let ids_sha256 = sha256_hex(text::join(&ids, ",").as_bytes());
        recorded.push(Recorded {
            id: format!("{}/{question}", case.name),
            ids_sha256,
            probabilities,
            layers,
            ids,
            options,
        });
    }
    Ok(recorded)
}
