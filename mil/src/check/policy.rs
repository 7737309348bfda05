//! Rules that keep d3pack's graphs to the sizes and patterns that have run on real devices.

use d3pack_base::text;

use super::findings::Findings;
use crate::limits::TENSOR_BYTES_LIMIT;
use crate::model::{OPSET, SPECIFICATION_VERSION};
use crate::{DataType, Graph, Node, Package, VarId};

/// The largest count reported for a graph that ran on a device is about 9,900.
const PROVEN_OPS: usize = 10_000;
/// The largest intermediate reported: a vision tower's scores at 4096 patches.
const PROVEN_TENSOR_BYTES: u64 = 1 << 30;

pub fn check(package: &Package, graph: &Graph, findings: &mut Findings) {
    let mut functions = package.model().program.iter().flat_map(|program| program.functions.values());
    let is_single = package.graphs().len() == 1 && functions.all(|function| function.opset == OPSET);
    if package.model().specification_version != SPECIFICATION_VERSION || !is_single {
        let target = format!("one {OPSET} function, at specification version {SPECIFICATION_VERSION}");
        findings.error("target", format!("the model must be {target}"));
    }
    sizes(graph, findings);
    graph.nodes.iter().for_each(|node| patterns(package, graph, node, findings));
}

fn patterns(package: &Package, graph: &Graph, node: &Node, findings: &mut Findings) {
    let mut error = |rule, fault: &str| findings.error(rule, format!("{} {fault}", graph.describe(node)));
    let kind = |&id: &VarId| graph.vars[id].kind.as_ref();
    if node.has_blocks {
        error("allowed-ops", "has control flow");
    }
    let is_half = |id| kind(id).is_some_and(|kind| kind.data_type == DataType::F16);
    if node.is_constexpr() && !node.outputs.iter().all(is_half) {
        error("compression", "must have fp16 scales");
    }
    let is_transposed =
        || node.parameter("transpose_x").is_none_or(|id| package.constant(&graph.vars[id]) != Ok(&[0]));
    for (parameter, ids) in &node.parameters {
        let reader = (node.op.as_str(), parameter.as_str());
        for source in ids.iter().filter_map(|&id| graph.producer(id)) {
            if source.is_constexpr() && reader != ("linear", "weight") {
                error("compression", "reads compressed weights, which only `linear` may");
            }
            if source.op == "softmax" && (reader != ("matmul", "x") || is_transposed()) {
                error("attention", "must take the softmax as its untransposed left operand");
            }
        }
    }
    let softmax = node.outputs.first().and_then(kind).filter(|_| node.op == "softmax");
    if softmax.is_some_and(|kind| kind.shape.len() > 3 && kind.shape[0] != 1) {
        error("attention", "has a batch of more than one");
    }
}

fn sizes(graph: &Graph, findings: &mut Findings) {
    for (id, var) in graph.vars.iter().enumerate() {
        let name = &var.name;
        match &var.kind {
            None if !var.is_literal => {
                findings.error("target", format!("`{name}` is not a tensor of fixed shape"))
            }
            Some(kind) if kind.bytes() >= TENSOR_BYTES_LIMIT => {
                let message = format!("`{name}` is {kind}, and Core ML cannot load a tensor of 2 GiB");
                findings.error("size", message);
            }
            Some(kind) if kind.bytes() > PROVEN_TENSOR_BYTES && !graph.is_constant(id) => {
                let size = text::size(kind.bytes());
                let message = format!("`{name}` is {size}, larger than any intermediate known to have run");
                findings.warning("size", message);
            }
            _ => {}
        }
    }
    unproven_length(graph).into_iter().for_each(|warning| findings.warning("size", warning));
}

/// The warning for a graph that a device may be unable to compile.
pub fn unproven_length(graph: &Graph) -> Option<String> {
    let ops = graph.nodes.iter().filter(|node| !node.is_constexpr()).count();
    (ops > PROVEN_OPS).then(|| {
        format!(
            "the graph has {ops} operations, more than any known to have run ({PROVEN_OPS}); a smaller bucket or `--part-size` gives fewer"
        )
    })
}
