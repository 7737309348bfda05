//! The operations that d3pack understands, with their parameters read and their types inferred.

mod arguments;
mod arithmetic;
mod layout;
mod resolved;

use d3pack_base::text;

use self::arguments::Arguments;
use self::arithmetic::{binary, unary};
pub use self::resolved::{Binary, Op, Refusal, Unary};
use self::resolved::{Inferred, require};
use crate::{Graph, Node, Package};

/// Reads `node`, and compares its declared output types with the inferred ones.
pub fn resolve(package: &Package, graph: &Graph, node: &Node) -> Result<Op, Refusal> {
    let arguments = Arguments { package, graph, node };
    let checked = infer(&arguments).and_then(|(op, inferred)| {
        let declared =
            node.outputs.iter().map(|&id| arguments.kind(id).cloned()).collect::<Result<Vec<_>, _>>()?;
        let list = |kinds| text::join(kinds, ", ");
        require(declared == inferred, || {
            format!("it is declared as {}, but computes {}", list(&declared), list(&inferred))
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
