//! What a node resolves to: an operation that the executor can run, or a refusal.

use d3pack_base::Error;

use crate::{TensorType, VarId};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unary {
    Exp,
    Rsqrt { epsilon: f32 },
    Sigmoid,
    Silu,
    Softplus,
    GeluTanh,
    GeluErf,
    Clip { low: f32, high: f32 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Maximum,
}

/// Reductions, the softmax and the layer norm are along the last axis, and the convolution is one-dimensional.
#[derive(Debug)]
pub enum Op {
    Dequantise,
    Reshape(VarId),
    Cast(VarId),
    Unary(Unary, VarId),
    Binary(Binary, VarId, VarId),
    Reduce { x: VarId, mean: bool },
    Softmax(VarId),
    LayerNorm { x: VarId, gain: VarId, bias: VarId, epsilon: f32 },
    Linear { x: VarId, weight: VarId, bias: VarId },
    MatMul { x: VarId, y: VarId, transpose_x: bool, transpose_y: bool },
    DepthwiseConv { x: VarId, weight: VarId, left_pad: usize },
    Transpose { x: VarId, order: Vec<usize> },
    Split { x: VarId, axis: usize },
    Concat { values: Vec<VarId>, axis: usize },
    Tile { x: VarId, repeats: Vec<usize> },
}

/// Why a node has no [`Op`].
#[derive(derive_more::From)]
pub enum Refusal {
    /// It may be valid MIL, but it is not a form that d3pack implements.
    Unknown,
    Invalid(Error),
}

/// An operation and the types of its outputs.
pub type Inferred = Result<(Op, Vec<TensorType>), Refusal>;

pub fn require(holds: bool, fault: impl FnOnce() -> String) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Error::input(fault()).into()) }
}

pub fn known(holds: bool) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal::Unknown) }
}
