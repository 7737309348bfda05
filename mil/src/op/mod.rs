//! The operations that d3pack understands, with their parameters read and their types inferred.

mod arguments;
mod arithmetic;
mod layout;

use d3pack_base::{Error, Result, text};

use self::arguments::Arguments;
use self::arithmetic::{binary, unary};
use crate::{Graph, Node, Package, TensorType, VarId};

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

#[derive(Debug)]
pub enum Op {
    /// Rows of signed bytes with one scale each.
    Dequantise,
    /// The same elements in the same order.
    Reshape(VarId),
    Cast(VarId),
    Unary(Unary, VarId),
    Binary(Binary, VarId, VarId),
    /// Along the last axis, as are the two below.
    Reduce {
        x: VarId,
        mean: bool,
    },
    Softmax(VarId),
    LayerNorm {
        x: VarId,
        gain: VarId,
        bias: VarId,
        epsilon: f32,
    },
    Linear {
        x: VarId,
        weight: VarId,
        bias: VarId,
    },
    MatMul {
        x: VarId,
        y: VarId,
        transpose_x: bool,
        transpose_y: bool,
    },
    /// One-dimensional, with one filter per channel.
    DepthwiseConv {
        x: VarId,
        weight: VarId,
        left_pad: usize,
    },
    Transpose {
        x: VarId,
        order: Vec<usize>,
    },
    Split {
        x: VarId,
        axis: usize,
    },
    Concat {
        values: Vec<VarId>,
        axis: usize,
    },
    Tile {
        x: VarId,
        repeats: Vec<usize>,
    },
}

/// Why a node has no [`Op`].
#[derive(derive_more::From)]
pub enum Refusal {
    /// It may be valid MIL, but it is not a form that d3pack implements.
    Unknown,
    Invalid(Error),
}

type Inferred = Result<(Op, Vec<TensorType>), Refusal>;

/// Reads `node`, and holds its declared output types against the inferred ones.
pub fn resolve(package: &Package, graph: &Graph, node: &Node) -> Result<Op, Refusal> {
    let arguments = Arguments { package, graph, node };
    let checked = infer(&arguments).and_then(|(op, inferred)| {
        let declared =
            node.outputs.iter().map(|&id| arguments.kind(id).cloned()).collect::<Result<Vec<_>, _>>()?;
        require(declared == inferred, || {
            format!(
                "it is declared as {}, but computes {}",
                text::join(&declared, ", "),
                text::join(&inferred, ", ")
            )
        })?;
        Ok(op)
    });
    checked.map_err(|refusal| match refusal {
        Refusal::Invalid(error) => Refusal::Invalid(error.at(graph.describe(node))),
        unknown => unknown,
    })
}

type Infer = fn(&Arguments) -> Inferred;

const OPERATIONS: &[(&str, Infer)] = &[
    ("constexpr_blockwise_shift_scale", arithmetic::dequantise),
    ("cast", arithmetic::cast),
    ("exp", |arguments| unary(arguments, Unary::Exp)),
    ("rsqrt", |arguments| unary(arguments, Unary::Rsqrt { epsilon: arguments.float("epsilon")? })),
    ("sigmoid", |arguments| unary(arguments, Unary::Sigmoid)),
    ("silu", |arguments| unary(arguments, Unary::Silu)),
    ("softplus", |arguments| unary(arguments, Unary::Softplus)),
    ("clip", |arguments| {
        unary(arguments, Unary::Clip { low: arguments.float("alpha")?, high: arguments.float("beta")? })
    }),
    ("gelu", |arguments| match arguments.string("mode")? {
        "EXACT" => unary(arguments, Unary::GeluErf),
        "TANH_APPROXIMATION" => unary(arguments, Unary::GeluTanh),
        _ => Err(Refusal::Unknown),
    }),
    ("add", |arguments| binary(arguments, Binary::Add)),
    ("sub", |arguments| binary(arguments, Binary::Sub)),
    ("mul", |arguments| binary(arguments, Binary::Mul)),
    ("maximum", |arguments| binary(arguments, Binary::Maximum)),
    ("reduce_mean", |arguments| arithmetic::reduce(arguments, true)),
    ("reduce_sum", |arguments| arithmetic::reduce(arguments, false)),
    ("softmax", arithmetic::softmax),
    ("layer_norm", arithmetic::layer_norm),
    ("linear", arithmetic::linear),
    ("matmul", arithmetic::matmul),
    ("conv", arithmetic::conv),
    ("identity", layout::identity),
    ("reshape", layout::reshape),
    ("transpose", layout::transpose),
    ("split", layout::split),
    ("concat", layout::concat),
    ("tile", layout::tile),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    OPERATIONS.iter().map(|(name, _)| *name)
}

fn infer(arguments: &Arguments) -> Inferred {
    let found = OPERATIONS.iter().find(|(name, _)| *name == arguments.node.op);
    // None of these has a block, and the operations inside one must not run as if they stood outside.
    let (_, infer) = found.filter(|_| !arguments.node.has_blocks).ok_or(Refusal::Unknown)?;
    infer(arguments)
}

fn require(holds: bool, fault: impl FnOnce() -> String) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Error::input(fault()).into()) }
}

fn known(holds: bool) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal::Unknown) }
}
