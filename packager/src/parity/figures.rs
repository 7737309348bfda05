//! What the parity checks measured.

use std::collections::BTreeMap;

use d3pack_registry::tensors::Storage;
use serde::{Deserialize, Serialize};

use super::Gap;

/// The figures of a report.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Parity {
    /// The bundle's weights against the source's, both on the native engine.
    pub source: Option<Answers>,
    /// The error of the last token's state after each text layer, in those runs: the largest over the probes.
    pub layer_errors: Vec<Gap>,
    /// The bundle against the answers that upstream published.
    pub upstream: Option<Answers>,
    /// Core ML against the source.
    pub device: Option<Answers>,
    pub tensors: BTreeMap<String, TensorError>,
    pub graphs: Vec<GraphRun>,
}

/// Two sets of answers to the same questions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answers {
    pub questions: Vec<AnswerPair>,
    pub largest_difference: Gap,
    pub limit: f64,
    /// The questions whose likeliest option changed.
    pub flipped: usize,
}

/// One question's probabilities, in option order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AnswerPair {
    /// `probe/question`.
    pub id: String,
    pub expected: Vec<f64>,
    /// Empty if the question was not answered.
    pub found: Vec<f64>,
}

/// What storing one tensor cost.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TensorError {
    #[serde(rename = "type")]
    pub storage: Storage,
    /// The length of the difference, relative to the tensor's.
    pub error: Gap,
}

/// One run of a graph on the MIL executor, against the native engine on the same weights.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GraphRun {
    pub graph: String,
    /// `fp32`, `fp16` or `fp16, subnormals flushed`.
    pub precision: String,
    /// The real tokens or patches; the rest is padding.
    pub length: usize,
    /// The largest relative error of any row of any layer, or of the output.
    pub error: Gap,
    pub limit: f64,
    /// For a text graph, the largest change of a probability.
    pub probability_difference: Option<Gap>,
    pub layer_errors: Vec<Gap>,
    /// For each layer of a text graph, the largest magnitude in an fp16 tensor. 65,504 over it is the headroom.
    pub largest_fp16: Vec<Gap>,
}

impl AnswerPair {
    /// The largest change of any probability.
    pub fn difference(&self) -> Gap {
        Gap::between(&self.expected, &self.found)
    }
}

impl Answers {
    pub(crate) fn new(questions: Vec<AnswerPair>, limit: f64) -> Self {
        let likeliest = |odds: &[f64]| {
            (0..odds.len()).reduce(|best, index| if odds[index] > odds[best] { index } else { best })
        };
        let flipped =
            questions.iter().filter(|pair| likeliest(&pair.expected) != likeliest(&pair.found)).count();
        Self {
            largest_difference: Gap::largest(questions.iter().map(AnswerPair::difference)),
            questions,
            limit,
            flipped,
        }
    }

    /// The figures in one line.
    pub fn summary(&self) -> String {
        let questions = d3pack_base::text::count(self.questions.len(), "question");
        format!(
            "{questions}, largest difference {} (limit {}), {} flipped",
            self.largest_difference, self.limit, self.flipped
        )
    }

    /// The worst question and what is wrong with it, if the limit is broken. Comparing nothing breaks it too.
    pub(crate) fn failure(&self) -> Option<(String, String)> {
        if self.questions.is_empty() {
            return Some(("probes".into(), "no question was compared".into()));
        }
        let worst = self.questions.iter().find(|pair| pair.difference() == self.largest_difference)?;
        let message = format!(
            "the change of a probability is {}, over the limit of {}",
            self.largest_difference, self.limit
        );
        self.largest_difference.exceeds(self.limit).then(|| (worst.id.clone(), message))
    }
}
