//! Runs a bundle's graphs on the MIL executor.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};

use d3pack_base::Result;
use d3pack_kernels::Rounding;
use d3pack_mil::{Executor, Input, Observer, Var};
use d3pack_registry::layout::Graph;

use crate::engine::{Feed, GraphRunner};
use crate::lab::Tap;

/// Loaded graphs are kept: their weights are mapped, so each costs only its parsed program.
pub(crate) struct MilRunner {
    bundle: PathBuf,
    rounding: Rounding,
    tap: Option<Tap>,
    loaded: HashMap<Graph, Executor>,
}

impl MilRunner {
    pub fn new(bundle: &Path, rounding: Rounding, tap: Option<Tap>) -> Self {
        Self { bundle: bundle.to_owned(), rounding, tap, loaded: HashMap::new() }
    }
}

impl GraphRunner for MilRunner {
    fn load(&mut self, graph: Graph) -> Result<()> {
        if let Entry::Vacant(slot) = self.loaded.entry(graph) {
            slot.insert(Executor::open(&self.bundle.join(graph.package()))?);
        }
        Ok(())
    }

    fn run(&mut self, graph: Graph, mut feeds: Vec<Feed>) -> Result<Vec<f32>> {
        self.load(graph)?;
        let inputs = feeds.iter_mut().map(|feed| Input {
            name: feed.name,
            values: std::mem::take(&mut feed.values),
            shape: &feed.shape,
        });
        let mut observe =
            self.tap.as_ref().map(|tap| |var: &Var, values: &[f32]| tap.record_tensor(var, values));
        self.loaded[&graph].run(
            inputs.collect(),
            graph.output(),
            self.rounding,
            observe.as_mut().map(|observe| observe as Observer),
        )
    }
}
