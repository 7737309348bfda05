//! The native engine's 16-bit products, which `d3run` uses by default where there is no Core ML.

use d3pack_base::{Progress, Result};
use d3pack_bundle::Cause;
use d3pack_eval::{Case, Drift};
use d3pack_registry::format::CheckLevel;

use super::asking::{self, CachedModel, Set};
use super::gate::Limit;
use crate::report::{Report, Tolerance};

pub const STEP: &str = "16-bit products";
/// The requests that `quick` asks. Every projection takes part in each.
const QUICK_PROBES: usize = 2;

/// Compares the bundle's answers in 16 bits with those that it has given in fp32.
pub fn check(
    bundle: &mut CachedModel,
    probes: &[Case],
    report: &mut Report,
    progress: &dyn Progress,
) -> Result<()> {
    let count = if report.level == CheckLevel::Full { probes.len() } else { probes.len().min(QUICK_PROBES) };
    let set = Set::probes(&probes[..count]);
    let pairs = asking::pairs(&bundle.answer(&set, progress)?, &bundle.answer_in_16_bits(&set, progress)?);
    let limit = Limit::Each(Tolerance::fp16_probability(report.tolerance));
    let finding = limit.failure(&pairs).map(|(id, message)| {
        Cause::Fp16.finding(id, format!("with the native engine's 16-bit products, {message}")).then(
            "run this model with `d3run ask --precision fp32`, and accept that with a looser `--tolerance`",
        )
    });
    report.step(STEP, limit.summary(&Drift::of(&pairs)), finding.into_iter().collect(), progress);
    Ok(())
}
