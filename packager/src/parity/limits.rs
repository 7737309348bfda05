//! Every tolerance of the parity checks, each with its reason.

use d3pack_registry::entry::Weights;

/// The most that storing the weights may move a probability.
pub fn storage(weights: Weights) -> f64 {
    match weights {
        // Shipped int8 models of this family move by up to 0.019, and seeded full-size ones by up to 0.031.
        // A flipped answer inside this limit is a near-tie, which those models have about once in 100.
        Weights::Int8 => 0.05,
        // Narrowing bf16 to fp16 loses only the weights under 6e-5.
        Weights::Fp16 => 0.005,
    }
}

/// The largest relative error of any row of any layer, between a graph in fp32 and the native engine.
/// They differ only in the order of their sums, which gives under 5e-6; the other GELU gives 2e-4.
pub const GRAPH_FP32: f64 = 1e-4;

/// The same for a graph in fp16. Honest graphs stay near 0.01 at most, or 0.025 when delta-rule outputs near 1e-5
/// are flushed; a wrong mask gives over 0.2.
pub const GRAPH_FP16: f64 = 0.05;

/// The most that fp16 arithmetic may move a probability. A 4B model on a Mac's GPU moved by 0.005, and the
/// executor rounds more often than a device with fused kernels does.
pub const FP16_PROBABILITY: f64 = 0.02;

/// Upstream's answers come from a bf16 run, and its own devices differ from each other by about this much.
pub const UPSTREAM_BF16: f64 = 0.02;

/// The most that a stored weight may differ from its source, given the largest magnitude in the source's row.
pub fn rounding(storage: d3pack_registry::tensors::Storage, largest: f32) -> f32 {
    use d3pack_registry::tensors::Storage;
    const HALF_EPSILON: f32 = 1.0 / 2048.0;
    const HALF_SUBNORMAL: f32 = 1.0 / 33_554_432.0;
    match storage {
        // Half a step, and what rounding the scale to fp16 does to the 127th step.
        Storage::Int8 => largest * (0.5 / 127.0 + 2.0 * HALF_EPSILON) + 128.0 * HALF_SUBNORMAL,
        Storage::Fp16 => largest * HALF_EPSILON + HALF_SUBNORMAL,
        // Exact, except that `1 + w` and `-exp(w)` are undone to compare them.
        Storage::Fp32 => largest.max(1.0) * 4.0 * f32::EPSILON,
    }
}

/// The limit for two sources of error together, without the stray digits of a binary sum.
pub fn sum(first: f64, second: f64) -> f64 {
    ((first + second) * 1e6).round() / 1e6
}
