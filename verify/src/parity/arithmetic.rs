//! The native engine's 16-bit products, which `d3run` uses by default where there is no Core ML.

use d3pack_base::{Gap, Progress, Result, text};
use d3pack_bundle::Cause;
use d3pack_eval::{Case, Drift};
use d3pack_registry::bundle_config::LayerType;
use d3pack_runtime::lab::{Products, Stimulus};

use super::asking::{self, CachedModel, Set};
use super::gate::Limit;
use crate::limits;
use crate::report::{Report, Tolerance};

pub const STEP: &str = "16-bit products";

/// Compares them with fp32. Where the probes have not been asked in fp32, the first layers on `stimulus` decide
/// whether that is needed.
pub fn check(
    bundle: &mut CachedModel,
    probes: &[Case],
    stimulus: Option<&Stimulus>,
    report: &mut Report,
    progress: &dyn Progress,
) -> Result<()> {
    if let Some(stimulus) = stimulus {
        let config = bundle.lab.model().config();
        let width = config.hidden_size;
        let first_of = |kind| config.d3pack.text.layer_types.iter().position(|own| *own == kind);
        let layers =
            1 + first_of(LayerType::LinearAttention).max(first_of(LayerType::FullAttention)).unwrap_or(0);
        let exact = bundle.lab.run_layers(stimulus, layers, Products::Fp32)?;
        let error =
            Gap::of_rows(&exact, &bundle.lab.run_layers(stimulus, layers, Products::Int8Weights)?, width);
        let limit = limits::LAYERS_IN_16_BITS;
        if !error.exceeds(limit) {
            let detail = format!("error {error} after {} (limit {limit})", text::count(layers, "layer"));
            report.step(STEP, detail, Vec::new(), progress);
            return Ok(());
        }
    }
    let set = Set::probes(probes);
    let exact = bundle.answer(&set, progress)?;
    let pairs = asking::pairs(&exact, &bundle.answer_in(Products::Int8Weights, &set, progress)?);
    let limit = Limit::Each(Tolerance::fp16_probability(report.tolerance));
    let finding = limit.failure(&pairs).map(|(id, message)| {
        Cause::Fp16.finding(id, format!("with the native engine's 16-bit products, {message}")).then(
            "run this model with `d3run ask --precision fp32`, and accept that with a looser `--tolerance`",
        )
    });
    report.step(STEP, limit.summary(&Drift::of(&pairs)), finding.into_iter().collect(), progress);
    Ok(())
}
