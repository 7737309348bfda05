//! Rules that keep d3pack's graphs to the sizes and patterns that have run on real devices.

use d3pack_base::text;

use super::findings::Findings;
use crate::limits::TENSOR_BYTES_LIMIT;
use crate::model::{OPSET, SPECIFICATION_VERSION};
use crate::{DataType, Graph, Package};

/// The largest count reported for a graph that ran on a device is about 9,900.
const PROVEN_OPS: usize = 10_000;
/// The largest intermediate reported: a vision tower's scores at 4096 patches.
const PROVEN_TENSOR_BYTES: u64 = 1 << 30;

pub fn check(package: &Package, graph: &Graph, findings: &mut Findings) {
    let mut functions = package.model().program.iter().flat_map(|program| program.functions.values());
    let is_single = package.graphs().len() == 1 && functions.all(|function| function.opset == OPSET);
    if package.model().specification_version != SPECIFICATION_VERSION || !is_single {
        findings.error(
            "target",
            format!(
                "the model must be one {OPSET} function, at specification version {SPECIFICATION_VERSION}"
            ),
        );
    }
    sizes(graph, findings);
    for node in &graph.nodes {
        let name = || graph.describe(node);
        if node.has_blocks {
            findings.error("allowed-ops", format!("{} has control flow", name()));
        }
        if node.is_constexpr()
            && node
                .outputs
                .iter()
                .any(|&id| graph.vars[id].kind.as_ref().is_none_or(|kind| kind.data_type != DataType::F16))
        {
            findings.error("compression", format!("{} must have fp16 scales", name()));
        }
        for (parameter, ids) in &node.parameters {
            for source in ids.iter().filter_map(|&id| graph.producer(id)) {
                if source.is_constexpr() && (node.op.as_str(), parameter.as_str()) != ("linear", "weight") {
                    findings.error(
                        "compression",
                        format!("{} reads compressed weights, which only `linear` may", name()),
                    );
                }
                let is_transposed = || {
                    node.parameter("transpose_x")
                        .is_none_or(|id| package.constant(&graph.vars[id]) != Ok(&[0]))
                };
                if source.op == "softmax" && (node.op != "matmul" || parameter != "x" || is_transposed()) {
                    findings.error(
                        "attention",
                        format!("{} must take the softmax as its untransposed left operand", name()),
                    );
                }
            }
        }
        let softmax = node
            .outputs
            .first()
            .and_then(|&id| graph.vars[id].kind.as_ref())
            .filter(|_| node.op == "softmax");
        if softmax.is_some_and(|kind| kind.shape.len() > 3 && kind.shape[0] != 1) {
            findings.error("attention", format!("{} has a batch of more than one", name()));
        }
    }
}

fn sizes(graph: &Graph, findings: &mut Findings) {
    for (id, var) in graph.vars.iter().enumerate() {
        match &var.kind {
            None if !var.is_literal => {
                findings.error("target", format!("`{}` is not a tensor of fixed shape", var.name))
            }
            Some(kind) if kind.bytes() >= TENSOR_BYTES_LIMIT => {
                findings.error(
                    "size",
                    format!("`{}` is {kind}, and Core ML cannot load a tensor of 2 GiB", var.name),
                );
            }
            Some(kind) if kind.bytes() > PROVEN_TENSOR_BYTES && !graph.is_constant(id) => {
                let size = text::size(kind.bytes());
                findings.warning(
                    "size",
                    format!("`{}` is {size}, larger than any intermediate known to have run", var.name),
                );
            }
            _ => {}
        }
    }
    let ops = graph.nodes.iter().filter(|node| !node.is_constexpr()).count();
    if ops > PROVEN_OPS {
        findings.warning("size", format!("the graph has {ops} operations, more than any known to have run"));
    }
}
