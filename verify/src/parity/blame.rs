//! Telling the error that a layer makes from the error that it inherits and amplifies.
//!
//! The native engine is made to start each layer from the graph's own state before that layer. The two then
//! compute the same layer from the same input, so any difference after it is that layer's alone.

use std::sync::Arc;

use d3pack_base::{Gap, Result};
use d3pack_runtime::lab::{Lab, Rounding, Trace, Watch};

use super::trials::Trial;
use crate::limits;

/// Somewhat more than the noise that summing in another order leaves in an fp32 product.
const JITTER: f32 = 4e-6;

pub struct Blame {
    /// For each layer, and then for the part after the last.
    pub own_errors: Vec<Gap>,
    pub limit: f64,
    /// The first of those that is at fault.
    pub culprit: Option<usize>,
}

pub fn isolate(lab: &mut Lab, trial: &Trial, rounding: Rounding) -> Result<Blame> {
    let graph = Arc::new(lab.run_graph(trial.graph, rounding, &trial.stimulus, Watch::Whole)?);
    let mut errors = |jitter| -> Result<Vec<Gap>> {
        let native = lab.run_native(&trial.stimulus, Watch::Follow { trace: Arc::clone(&graph), jitter })?;
        let output = Gap::of_rows(&native.output, &graph.output, lab.model().config().hidden_size);
        Ok(layer_errors(&native, &graph).into_iter().chain([output]).collect())
    };
    let own_errors = errors(0.0)?;
    let limit = if rounding == Rounding::None { limits::LAYER_FP32 } else { limits::GRAPH_FP16 };
    let mut suspects: Vec<_> = (0..own_errors.len()).filter(|&at| own_errors[at].exceeds(limit)).collect();
    if rounding == Rounding::None && !suspects.is_empty() {
        // A layer can amplify its own noise too. Then noise in its input moves it as far, which it does not a fault.
        let shaken = errors(JITTER)?;
        suspects.retain(|&at| !shaken[at].exceeds(2.0 * own_errors[at].0));
    }
    Ok(Blame { own_errors, limit, culprit: suspects.first().copied() })
}

/// The largest relative error of any row, for each layer.
pub fn layer_errors(expected: &Trace, found: &Trace) -> Vec<Gap> {
    let layer = |(index, rows): (usize, &Vec<f32>)| {
        Gap::of_rows(rows, found.layers.get(index).map_or(&[], |rows| rows), expected.width)
    };
    expected.layers.iter().enumerate().map(layer).collect()
}
