//! Every default limit of the parity checks, each with its reason. Those that depend on how the weights
//! are stored are in `quantise/`.

/// One decisive flip is allowed in this many questions. Without any allowance, enough cases would fail every
/// bundle; upstream's own builds differ by a flip of any kind in 2 to 4 questions of 1,000.
pub const QUESTIONS_PER_DECISIVE_FLIP: usize = 1000;

/// The share of their limit within which the probes' answers in 16-bit products need no second run in fp32. On the
/// source, those products move an answer under a twentieth as far as int8 weights do, and on the bundle less still.
pub const SHARE_IN_16_BITS: f64 = 0.9;

/// The same for a graph. It is lower because those products leave out the rounding of weights to fp16, which is one of
/// several errors of like size in each layer.
pub const SHARE_OF_A_SCREENED_GRAPH: f64 = 0.5;

/// The largest finite value of fp16.
pub const LARGEST_FP16: f64 = 65_504.0;

/// The relative error of any row after the first layers in 16-bit products, past which whole answers are compared too.
/// It is a tenth of what int8 weights leave there.
pub const LAYERS_IN_16_BITS: f64 = 1e-3;

/// What a record of format 1 with no tolerance adds to its limit on a change, for upstream's answers and the device's.
pub const FORMAT_1_ARITHMETIC: f64 = 0.02;

/// What is allowed beyond the gap that upstream measured between a member's fp32 and bf16 answers. Some published
/// answers come from older revisions and PyTorch versions, which may add 0.012.
pub const UPSTREAM_MARGIN: f64 = 0.015;

/// The largest relative error of any row of any layer, between a graph in fp32 and the native engine.
/// They differ only in the order of their sums, which gives under 5e-6; the other GELU gives 2e-4.
/// A model can amplify that noise past the limit, so a breach only starts the search for a layer at fault.
pub const GRAPH_FP32: f64 = 1e-4;

/// The error that one layer may then make by itself in fp32. It is tighter, so that a fault spread over many
/// layers is still caught.
pub const LAYER_FP32: f64 = 1e-5;

/// The same two for a graph in fp16. A host's self-test has this limit too.
pub const GRAPH_FP16: f64 = d3pack_runtime::limits::FP16_ROW_ERROR;

/// The most that fp16 arithmetic may move a probability. A 4B model on a Mac's GPU moved by 0.005, and the
/// executor rounds more often than a device with fused kernels does.
pub const FP16_PROBABILITY: f64 = 0.02;

/// What a device's arithmetic may add to the mean change: twice that 4B model's largest.
pub const DEVICE_MEAN: f64 = 0.01;

/// The most that it may move any one of up to a hundred answers, which the mean would hide.
pub const DEVICE_PROBABILITY: f64 = 0.05;

/// The limit for two sources of error together, without the stray digits of a binary sum.
pub fn sum(first: f64, second: f64) -> f64 {
    ((first + second) * 1e6).round() / 1e6
}
