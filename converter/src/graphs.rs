//! Asking Python for a graph.

use std::collections::BTreeMap;

use d3pack_base::{Progress, Result, files};
use d3pack_mil::{model_from_function, proto};
use d3pack_registry::layout::Graph;
use d3pack_registry::tensors::weights_of;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::Plan;
use crate::python::Environment;

/// Builds graphs with coremltools.
pub struct GraphBuilder(Environment);

impl GraphBuilder {
    /// Makes sure that the Python packages are there, installing them on first use. Python is not started yet.
    pub fn prepare(progress: &dyn Progress) -> Result<Self> {
        Environment::prepare(progress).map(Self)
    }

    /// The model of one of the plan's graphs.
    pub fn build(&self, plan: &Plan, graph: Graph) -> Result<proto::Model> {
        let layers = plan.config.layers_of(graph);
        let (layers, description) = match graph {
            Graph::Text(tokens) => (Some(layers), format!("Decision 3.0 text model for {tokens} tokens")),
            Graph::TextPart { tokens, part, parts } => {
                (Some(layers), format!("Decision 3.0 text model for {tokens} tokens, part {part} of {parts}"))
            }
            Graph::Vision(patches) => (None, format!("Decision 3.0 vision tower for {patches} patches")),
        };
        let file = plan.files.iter().filter(|file| file.pattern() == weights_of(graph));
        let tensors: BTreeMap<_, _> =
            file.flat_map(|file| &file.tensors).map(|(name, stored)| (name, stored)).collect();
        let (config, tensors) = (files::json_bytes(&plan.config), files::json_bytes(&tensors));
        let function = self.0.run(&format!("building {graph}"), |py| {
            let layers = layers.as_ref().map(|layers| (layers.start, layers.end));
            let arguments = (graph.size(), layers, PyBytes::new(py, &config), PyBytes::new(py, &tensors));
            let function = py.import("d3pack_graphs.program")?.call_method1("build_function", arguments)?;
            Ok(function.cast_into::<PyBytes>()?.as_bytes().to_vec())
        })?;
        model_from_function(&function, &description)
    }
}
