//! What the parity checks measured.

use std::collections::BTreeMap;

use d3pack_base::{Gap, text};
use d3pack_eval::{AnswerPair, Drift};
use d3pack_registry::format::Storage;
use serde::{Deserialize, Serialize};

/// The figures of a report.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Parity {
    /// The bundle's weights against the source's, both on the native engine, on the probes.
    pub source: Option<Answers>,
    /// The error of the last token's state after each text layer, in those runs: the largest over the probes.
    pub layer_errors: Vec<Gap>,
    /// The source's run against the answers that upstream published; the bundle's, where the source's was not recorded.
    pub upstream: Option<Answers>,
    /// Core ML against the source.
    pub device: Option<Answers>,
    pub tensors: BTreeMap<String, TensorError>,
    pub graphs: Vec<GraphRun>,
    /// Each graph on Core ML, at `full`.
    #[serde(default)]
    pub device_graphs: Vec<GraphRun>,
}

/// Two sets of answers to the same questions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answers {
    pub questions: Vec<AnswerPair>,
    pub largest_difference: Gap,
    /// The most that one question can move in a run that passes. Under a limit on the mean, it follows from that.
    pub limit: f64,
    /// The questions whose likeliest option changed.
    pub flipped: usize,
}

/// What storing one tensor cost.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TensorError {
    #[serde(rename = "type")]
    pub storage: Storage,
    /// The length of the difference, relative to the tensor's.
    pub error: Gap,
}

/// One run of a graph on the MIL executor or on Core ML, against the native engine on the same weights.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GraphRun {
    pub graph: String,
    /// `fp32`, `fp16`, `fp16, subnormals flushed` or `Core ML`.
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
    /// Where a limit was broken: the error that each layer makes by itself, and last that of the output.
    #[serde(default)]
    pub own_errors: Vec<Gap>,
}

impl Answers {
    /// Their changes, in sum.
    pub fn drift(&self) -> Drift {
        Drift::of(&self.questions)
    }
}

/// What became of the cases, beside their drift.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CaseFigures {
    /// Of their file.
    pub sha256: String,
    pub count: usize,
    /// How many have a question that was not measured.
    pub unmeasured: usize,
    /// Those questions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<LeftOut>,
    /// The questions that moved most, with decisive flips first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub moved_most: Vec<AnswerPair>,
}

/// A question that fits no graph of the bundle, or has no options.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeftOut {
    /// `case/question`.
    pub id: String,
    pub why: String,
}

impl CaseFigures {
    /// Only the hash and the counts.
    pub fn aggregates(&self) -> Self {
        Self { left_out: Vec::new(), moved_most: Vec::new(), ..self.clone() }
    }
}

impl std::fmt::Display for CaseFigures {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&text::count(self.count, "case"))?;
        match self.unmeasured {
            0 => Ok(()),
            some => write!(f, " ({some} left out in whole or in part)"),
        }
    }
}
