//! Rules about versions, functions and the described inputs and outputs.

use std::collections::{HashMap, HashSet};

use super::findings::Findings;
use crate::model::MAIN;
use crate::{DataType, Graph, Package, TensorType, VarId, proto};

/// The first specification version that has this operation.
fn first_version_of(op: &str) -> i32 {
    match op {
        "constexpr_affine_dequantize"
        | "constexpr_cast"
        | "constexpr_lut_to_dense"
        | "constexpr_sparse_to_dense"
        | "fill_like"
        | "pixel_unshuffle"
        | "reshape_like" => 7,
        "quantize" | "dequantize" | "resize" => 8,
        "constexpr_blockwise_shift_scale"
        | "constexpr_lut_to_sparse"
        | "constexpr_sparse_blockwise_shift_scale"
        | "read_state"
        | "write_state"
        | "scaled_dot_product_attention"
        | "slice_update" => 9,
        _ => 6,
    }
}

pub fn check(package: &Package, findings: &mut Findings) {
    let model = package.model();
    let version = model.specification_version;
    for (name, function) in model.program.iter().flat_map(|program| &program.functions) {
        versions(version, &function.opset, &package.graphs()[name], findings);
    }
    let Some(description) = &model.description else {
        return findings.error("interface", "the model has no description".into());
    };
    let mut described: Vec<_> =
        description.functions.iter().map(|f| (f.name.as_str(), &f.inputs, &f.states, &f.outputs)).collect();
    if described.is_empty() {
        described.push((MAIN, &description.inputs, &description.states, &description.outputs));
    } else if version < 9 || !description.inputs.is_empty() || !description.outputs.is_empty() {
        let message = "a multifunction model needs specification version 9 and no top-level interface";
        findings.error("functions", message.into());
    } else if !described.iter().any(|function| function.0 == description.default_function) {
        let default = &description.default_function;
        findings.error("functions", format!("the default function {default:?} is not described"));
    }
    let mut seen = HashSet::new();
    for (name, inputs, states, outputs) in described {
        if !seen.insert(name) {
            findings.error("functions", format!("the function `{name}` is described twice"));
            continue;
        }
        let Some(graph) = package.graphs().get(name) else {
            findings.error("functions", format!("the program has no function `{name}`"));
            continue;
        };
        let inputs: Vec<_> = inputs.iter().chain(states).collect();
        features("input", &inputs, graph, &graph.inputs, version, findings);
        features("output", &outputs.iter().collect::<Vec<_>>(), graph, &graph.outputs, version, findings);
    }
}

fn versions(version: i32, opset: &str, graph: &Graph, findings: &mut Findings) {
    // CoreML5 came with specification version 6, and so on.
    let number = opset.strip_prefix("CoreML").and_then(|number| number.parse::<u8>().ok());
    let needed = number.map(|number| i32::from(number) + 1);
    let Some(needed) = needed.filter(|needed| (6..=version).contains(needed)) else {
        return findings
            .error("version", format!("specification version {version} does not allow the opset {opset:?}"));
    };
    for node in graph.nodes.iter().filter(|node| first_version_of(&node.op) > needed) {
        findings.error("version", format!("the opset {opset} does not have {}", graph.describe(node)));
    }
}

fn features(
    side: &str,
    described: &[&proto::Feature],
    graph: &Graph,
    ids: &[VarId],
    version: i32,
    findings: &mut Findings,
) {
    let mut fault = |message: String| findings.error("interface", message);
    let names: HashSet<_> = described.iter().map(|feature| &feature.name).collect();
    let vars = || ids.iter().map(|&id| &graph.vars[id]);
    let by_name: HashMap<_, _> = vars().map(|var| (&var.name, var)).collect();
    for var in vars().filter(|var| !names.contains(&var.name)) {
        fault(format!("the function's {side} `{}` is not described", var.name));
    }
    for feature in described {
        let name = &feature.name;
        let Some(var) = by_name.get(name) else {
            fault(format!("the described {side} `{name}` is not one of the function's"));
            continue;
        };
        // Images, states and flexible shapes are described in other terms.
        let array = feature.kind.as_ref().and_then(|kind| kind.array.as_ref());
        let (Some(array), Some(kind)) = (array, &var.kind) else { continue };
        let first_version = |data_type| match data_type {
            DataType::I8 => 10,
            DataType::F16 => 7,
            _ => 6,
        };
        let Some(data_type) =
            DataType::from_feature_code(array.data_type).filter(|&found| first_version(found) <= version)
        else {
            fault(format!(
                "the {side} `{name}` has a type that specification version {version} does not allow"
            ));
            continue;
        };
        let found =
            TensorType::new(data_type, array.shape.iter().map(|&size| size as usize).collect::<Vec<_>>());
        // Core ML converts doubles at the boundary.
        let same_type =
            data_type == kind.data_type || (data_type, kind.data_type) == (DataType::F64, DataType::F32);
        if found.shape.is_empty() || found.elements() == 0 {
            fault(format!("the {side} `{name}` is described as {found}, which is empty or has no shape"));
        } else if !same_type || found.shape != kind.shape {
            fault(format!("the {side} `{name}` is described as {found}, but the function has {kind}"));
        }
    }
}
