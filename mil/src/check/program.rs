//! Rules about a function's names, ranks and operations.

use std::collections::HashSet;

use super::findings::{Findings, Rules};
use crate::op::{self, Refusal};
use crate::{Graph, Package};

const RESERVED: [&str; 24] = [
    "any", "bool", "program", "func", "tensor", "list", "dict", "tuple", "true", "false", "string", "state",
    "bf16", "fp16", "fp32", "fp64", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
];
const MAX_RANK: usize = 5;

pub fn check(package: &Package, graph: &Graph, rules: Rules, findings: &mut Findings) {
    graph.faults.iter().for_each(|fault| findings.error("definition", fault.clone()));
    let computed_on: HashSet<_> =
        graph.nodes.iter().filter(|node| !node.is_constexpr()).flat_map(|node| node.arguments()).collect();
    for (id, var) in graph.vars.iter().enumerate() {
        if !var.is_literal && !is_valid_name(&var.name) {
            findings.error("name", format!("{:?} is reserved or not a valid name", var.name));
        }
        // Look-up tables that only constexpr operations read may have more axes.
        let is_exempt = graph.is_constant(id) && !computed_on.contains(&id);
        if let Some(kind) = var.kind.as_ref().filter(|kind| kind.shape.len() > MAX_RANK && !is_exempt) {
            findings.error("rank", format!("`{}` is {kind}, with more than {MAX_RANK} axes", var.name));
        }
    }
    for node in &graph.nodes {
        match op::resolve(package, graph, node) {
            Err(Refusal::Invalid(error)) => findings.error("operation", error.to_string()),
            Err(Refusal::Unknown) if rules == Rules::Policy && graph.faults.is_empty() => {
                let name = graph.describe(node);
                findings.error("allowed-ops", format!("{name} is not a form that d3pack's graphs may use"));
            }
            _ => {}
        }
    }
    for node in graph.outputs.iter().filter_map(|&id| graph.producer(id)).filter(|node| node.is_constexpr()) {
        let name = graph.describe(node);
        findings.error("operation", format!("{name} is an output, which a constexpr result cannot be"));
    }
}

fn is_valid_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '@')
        && !RESERVED.contains(&name)
}
