//! Putting the same questions to the source and to the bundle.

use std::collections::HashMap;

use d3pack_base::hash::sha256_hex;
use d3pack_base::{Progress, Result, text};
use d3pack_checkpoint::Checkpoint;
use d3pack_eval::{AnswerPair, Case, option_names};
use d3pack_registry::BundleConfig;
use d3pack_runtime::lab::{Lab, Trace};
use d3pack_runtime::{Precision, Response};
use serde::{Deserialize, Serialize};

/// The channels of a layer's state that are kept: enough to tell where an error starts.
const SKETCH_CHANNELS: usize = 32;

/// Their prompts share runs of the model, each of which reads every weight.
const CASES_AT_ONCE: usize = 16;

/// One model's answer to one question.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recorded {
    /// `case/question`.
    pub id: String,
    /// Of the token ids, in decimal with commas between them.
    pub ids_sha256: String,
    /// Empty if the question was not answered.
    pub probabilities: Vec<f64>,
    /// For a probe, evenly spaced channels of the last token's state after each layer.
    pub layers: Vec<Vec<f32>>,
    #[serde(skip)]
    pub ids: Vec<u32>,
    #[serde(default)]
    pub options: Vec<String>,
}

/// Requests of one kind. No two cases of any sets that a model is asked have the same name.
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

    fn noun(&self) -> &'static str {
        if self.bundle.is_some() { "Case" } else { "Probe" }
    }
}

/// A model that works out its answers to each case once.
pub struct CachedModel {
    pub lab: Lab,
    label: &'static str,
    known: HashMap<String, Vec<Recorded>>,
    known_in_16_bits: HashMap<String, Vec<Recorded>>,
}

impl CachedModel {
    pub fn new(lab: Lab, label: &'static str) -> Self {
        Self { lab, label, known: HashMap::new(), known_in_16_bits: HashMap::new() }
    }

    /// For when its weights have changed.
    pub fn forget(&mut self) {
        self.known.clear();
        self.known_in_16_bits.clear();
    }

    /// As [`Self::answer`], in the arithmetic that `d3run` uses by default.
    pub fn answer_in_16_bits(&mut self, set: &Set, progress: &dyn Progress) -> Result<Vec<Recorded>> {
        self.lab.set_precision(Precision::Fp16)?;
        std::mem::swap(&mut self.known, &mut self.known_in_16_bits);
        let answers = self.answer(set, progress);
        std::mem::swap(&mut self.known, &mut self.known_in_16_bits);
        self.lab.set_precision(Precision::Fp32).and(answers)
    }

    /// The answer to each question, in order. The memory of the weights is then given back.
    pub fn answer(&mut self, set: &Set, progress: &dyn Progress) -> Result<Vec<Recorded>> {
        self.lab.keep_to(set.bundle);
        self.lab.expect_probes(set.bundle.is_none());
        let new: Vec<_> =
            set.cases.iter().copied().filter(|case| !self.known.contains_key(&case.name)).collect();
        for (first, cases) in (1..).step_by(CASES_AT_ONCE).zip(new.chunks(CASES_AT_ONCE)) {
            progress.keep_going()?;
            progress.begin(&format!("{} {first} of {} on {}", set.noun(), new.len(), self.label), 0);
            let requests: Vec<_> = cases.iter().map(|case| &case.request).collect();
            let (responses, traces) = self.lab.ask(&requests)?;
            // Each question of a probe reads one row, and a run holds several.
            let mut sketches =
                traces.iter().flat_map(|trace| (0..trace.reads).map(move |read| sketch(trace, read)));
            for (case, response) in cases.iter().zip(responses) {
                let sketches = set.bundle.is_none().then_some(&mut sketches);
                self.known.insert(case.name.clone(), record(&self.lab, case, response, sketches)?);
            }
        }
        let answers = set.cases.iter().flat_map(|case| &self.known[&case.name]).cloned().collect();
        self.lab.keep_to(None);
        self.lab.expect_probes(false);
        self.lab.release();
        Ok(answers)
    }
}

/// The checkpoint that a bundle is held to. It remembers its answers, which a search and then a check both need.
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
                (CachedModel::new(lab, "the source"), sha256_hex(&tokenizer.json))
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

/// Only a probe has `sketches`.
fn record(
    lab: &Lab,
    case: &Case,
    response: Response,
    mut sketches: Option<&mut impl Iterator<Item = Vec<Vec<f32>>>>,
) -> Result<Vec<Recorded>> {
    let tokens = lab.model().prompter().tokens(&case.request)?;
    let is_probe = sketches.is_some();
    let mut recorded = Vec::new();
    for ((question, ids), (_, answer)) in tokens.questions.into_iter().zip(response.answers) {
        let options = answer.as_ref().map(option_names).unwrap_or_default();
        let is_box = answer.is_ok() && options.is_empty();
        if !is_probe && (ids.is_err() || is_box) {
            continue;
        }
        let layers = sketches.as_mut().filter(|_| ids.is_ok()).and_then(Iterator::next);
        let ids = ids.unwrap_or_default();
        recorded.push(Recorded {
            id: format!("{}/{question}", case.name),
            ids_sha256: sha256_hex(text::join(&ids, ",").as_bytes()),
            probabilities: answer.map(|answer| answer.probabilities()).unwrap_or_default(),
            layers: layers.unwrap_or_default(),
            ids,
            options,
        });
    }
    Ok(recorded)
}

fn sketch(trace: &Trace, read: usize) -> Vec<Vec<f32>> {
    let read_row = |layer: &Vec<f32>| {
        let row = &layer[layer.len() - (trace.reads - read) * trace.width..][..trace.width];
        let channels = row.iter().step_by(trace.width.div_ceil(SKETCH_CHANNELS));
        // JSON has no NaN, and such a run has no probabilities either, which is what fails it.
        channels.map(|&value| if value.is_finite() { value } else { f32::MAX }).collect()
    };
    trace.layers.iter().map(read_row).collect()
}
