//! Builds a plan's graphs with coremltools, in an embedded Python.

pub mod cache;
pub mod python;

use std::collections::BTreeMap;

use d3pack_base::{Progress, Result};
use d3pack_converter::Plan;
use d3pack_mil::blob::BLOCK;
use d3pack_mil::{model_from_function, proto};
use d3pack_quantise::Part;
use d3pack_registry::GraphSpec;
use d3pack_registry::format::StoredTensor;
use d3pack_registry::layout::Graph;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use serde_json::{Value, json};

use crate::cache::Slot;
use crate::python::Environment;

/// Builds graphs with coremltools.
pub struct GraphBuilder {
    python: Environment,
    is_caching: bool,
}

impl GraphBuilder {
    /// Makes sure that the Python packages are there, installing them on first use. Python is not started yet.
    pub fn prepare(progress: &dyn Progress) -> Result<Self> {
        Ok(Self { python: Environment::prepare(progress)?, is_caching: false })
    }

    /// Has it keep its graphs in d3pack's cache, and take any that are there.
    #[must_use]
    pub fn caching(self) -> Self {
        Self { is_caching: true, ..self }
    }

    /// The model of one of the plan's graphs.
    pub fn build(&self, plan: &Plan, graph: Graph) -> Result<proto::Model> {
        let description = match graph {
            Graph::Text(tokens) => format!("Decision 3.0 text model for {tokens} tokens"),
            Graph::TextPart { tokens, part, parts } => {
                format!("Decision 3.0 text model for {tokens} tokens, part {part} of {parts}")
            }
            Graph::Vision(patches) => format!("Decision 3.0 vision tower for {patches} patches"),
        };
        let tensors = plan.weight_files(graph).flat_map(|file| &file.tensors);
        let tensors = BTreeMap::from_iter(tensors.map(|(name, stored)| (name, describe(stored))));
        // Only what shapes this graph, so that other names and buckets find it in the cache.
        let config = match graph {
            Graph::Vision(_) => json!({"vision": plan.config.vision}),
            _ => {
                json!({"text": plan.config.d3pack.text, "attention_mode": plan.config.d3pack.attention_mode})
            }
        };
        let order = json!({"spec": GraphSpec::of(&plan.config, graph), "config": config, "tensors": tensors});
        model_from_function(&self.function(graph, &order.to_string())?, &description)
    }

    fn function(&self, graph: Graph, order: &str) -> Result<Vec<u8>> {
        let slot = self.is_caching.then(|| Slot::of(&(self.python.identity() + order))).flatten();
        if let Some(function) = slot.as_ref().and_then(Slot::read) {
            return Ok(function);
        }
        let function = self.python.run(&format!("building {graph}"), |py| {
            let function = py.import("d3pack_graphs.program")?.call_method1("build_function", (order,))?;
            Ok(function.cast_into::<PyBytes>()?.as_bytes().to_vec())
        })?;
        // A cache that cannot be written only costs time.
        let _ = slot.map(|slot| slot.write(&function));
        Ok(function)
    }
}

/// A tensor as Python's builder takes it: the constants that hold it, and any op that decodes them.
fn describe(stored: &StoredTensor) -> Value {
    let file = stored.file.rsplit('/').next();
    let part = |(part, offset): (Part, u64)| {
        // A graph refers to a blob by its record, which lies just before its data.
        json!({"parameter": part.parameter, "type": part.data_type.to_string(), "shape": part.shape, "record": [file, offset - BLOCK]})
    };
    let parts: Vec<_> = d3pack_quantise::placed(stored).map(part).collect();
    json!({"transform": stored.transform, "decoder": d3pack_quantise::of(stored.storage).decoder(), "parts": parts})
}
