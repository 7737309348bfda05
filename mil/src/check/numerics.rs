//! Rules against infinities and NaN, proved by following each value's possible range through the graph.

use super::constants::{Bounds, Extremes};
use super::findings::Findings;
use crate::{Graph, Node, Package, VarId};

/// The smallest positive fp16. Smaller guards round to zero.
const SMALLEST_GUARD: f32 = 1.0 / 16_777_216.0;
/// A larger mask can overflow fp16 when it is added to a score, and a row of infinities gives NaN.
const MASK: f32 = 1e4;

const ANY: Bounds = Bounds { least: f32::NEG_INFINITY, greatest: f32::INFINITY };
const NON_NEGATIVE: Bounds = Bounds { least: 0.0, ..ANY };
const NON_POSITIVE: Bounds = Bounds { greatest: 0.0, ..ANY };

pub fn check(package: &Package, graph: &Graph, extremes: &mut Extremes, findings: &mut Findings) {
    let mut bounds: Vec<_> = graph.vars.iter().map(|var| extremes.of(package, var)).collect();
    for (var, found) in graph.vars.iter().zip(&bounds) {
        if found.is_some_and(|found| !found.least.is_finite() || !found.greatest.is_finite()) {
            findings.error("finite", format!("the constant `{}` holds NaN or infinity", var.name));
        }
    }
    for node in &graph.nodes {
        let of = |name: &str| node.parameter(name).and_then(|id| bounds[id]).unwrap_or(ANY);
        let fault = match node.op.as_str() {
            "exp" if of("x").greatest > 0.0 => Some("an input that is not at most 0 by construction"),
            "rsqrt" if of("x").least + of("epsilon").least < SMALLEST_GUARD => {
                Some("no guard of at least 2^-24")
            }
            "layer_norm" if of("epsilon").least < SMALLEST_GUARD => Some("an epsilon under 2^-24"),
            "softmax" if node.parameter("x").is_some_and(|x| has_large_mask(graph, x, &bounds, 8)) => {
                Some("a mask beyond -1e4")
            }
            _ => None,
        };
        if let Some(fault) = fault {
            findings.error("guard", format!("{} has {fault}", graph.describe(node)));
        }
        let result = result_bounds(node, of);
        node.outputs.iter().for_each(|&id| bounds[id] = Some(result));
    }
}

fn result_bounds(node: &Node, of: impl Fn(&str) -> Bounds) -> Bounds {
    let x = of("x");
    let y = of("y");
    let sign = |bounds: Bounds| if bounds.least >= 0.0 { 1 } else { -i32::from(bounds.greatest <= 0.0) };
    let signed = |sign: i32| [NON_POSITIVE, ANY, NON_NEGATIVE][(sign + 1) as usize];
    match node.op.as_str() {
        "cast" | "identity" | "reshape" | "transpose" | "split" | "tile" | "reduce_mean" => x,
        "exp" | "sigmoid" | "softplus" | "rsqrt" => NON_NEGATIVE,
        "reduce_sum" => signed(sign(x)),
        "mul" if node.parameter("x") == node.parameter("y") => NON_NEGATIVE,
        "mul" | "matmul" => signed(sign(x) * sign(y)),
        "add" => Bounds { least: x.least + y.least, greatest: x.greatest + y.greatest },
        "maximum" => Bounds { least: x.least.max(y.least), greatest: x.greatest.max(y.greatest) },
        "clip" => Bounds { least: of("alpha").least, greatest: of("beta").greatest },
        _ => ANY,
    }
}

/// Looks back from a softmax's input, through what builds a mask, for a constant larger than [`MASK`].
fn has_large_mask(graph: &Graph, id: VarId, bounds: &[Option<Bounds>], depth: usize) -> bool {
    match graph.producer(id) {
        None => bounds[id].is_some_and(|found| found.least < -MASK || found.greatest > MASK),
        Some(node) if depth > 0 && ["add", "mul", "cast", "reshape", "split"].contains(&node.op.as_str()) => {
            let mut operands = ["x", "y"].into_iter().filter_map(|name| node.parameter(name));
            operands.any(|id| has_large_mask(graph, id, bounds, depth - 1))
        }
        Some(_) => false,
    }
}
