//! What is needed from an Apple system, and how its failures are worded.

use std::path::{Path, PathBuf};

use d3pack_base::{Error, Fault};
use d3pack_registry::format::MinimumOs;
use d3pack_registry::layout::Graph;

use super::array::{Complaint, Element, Input};
use crate::ComputeUnits;

/// Core ML, or a stand-in for it.
pub trait Framework: Send + 'static {
    /// A loaded graph. Dropping it gives its memory back.
    type Model: Send;

    /// Text that changes with every update of the system.
    fn os_build(&self) -> String;
    /// The device's memory.
    fn installed_bytes(&self) -> u64;
    /// Compiles a package into a new folder, which the caller then owns.
    fn compile(&self, package: &Path) -> Result<PathBuf, Complaint>;
    /// Loads what that gave.
    fn load(&self, compiled: &Path, units: ComputeUnits) -> Result<Self::Model, Complaint>;
    /// The type and the shape of an input, if the model has an array of numbers by that name.
    fn declared(&self, model: &Self::Model, input: &str) -> Option<(Element, Vec<usize>)>;
    /// The output of that name, dense and row-major.
    fn predict(&self, model: &Self::Model, inputs: &[Input], output: &str) -> Result<Vec<f32>, Complaint>;
}

/// `action` is what Core ML cannot do with the graph. All up to the colon is safe to show to anyone.
pub(super) fn failed(action: &str, graph: Graph) -> impl FnOnce(Complaint) -> Error {
    move |complaint| {
        let hint = format!(
            "bundles need {}, and the memory that their card gives; close other programs, try `--compute-units cpu`, \
             or use `--backend auto`, which falls back to d3pack's own engine",
            MinimumOs::of_graphs()
        );
        Error::environment(format!("Core ML cannot {action} {}: {complaint}", graph.package()))
            .because(Fault::CoreMl { graph: Some(graph.to_string()) })
            .with_hint(hint)
    }
}
