//! Runs a bundle's graphs on the MIL executor.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};

use d3pack_base::Result;
use d3pack_kernels::Rounding;
use d3pack_mil::{Executor, Input, Observer, Var};
use d3pack_registry::layout::Graph;

use crate::engine::{Feed, GraphRunner};
use crate::guard::Guard;
use crate::lab::Tap;

/// Loaded graphs are kept: their weights are mapped, so each costs only its parsed program.
pub(crate) struct MilRunner {
    bundle: PathBuf,
    rounding: Rounding,
    tap: Option<Tap>,
    guard: Option<Guard>,
    loaded: HashMap<Graph, Executor>,
}

impl MilRunner {
    pub fn new(bundle: &Path, rounding: Rounding, tap: Option<Tap>) -> Self {
        Self { bundle: bundle.to_owned(), rounding, tap, guard: None, loaded: HashMap::new() }
    }

    pub fn guarded_by(self, guard: Guard) -> Self {
        Self { guard: Some(guard), ..self }
    }
}

impl GraphRunner for MilRunner {
    fn load(&mut self, graph: Graph) -> Result<()> {
        if let Entry::Vacant(slot) = self.loaded.entry(graph) {
            let executor = Executor::open(&self.bundle.join(graph.package()))?;
            let folder = graph.package() + "/";
            self.guard.iter().try_for_each(|guard| guard.admit(|path| path.starts_with(&folder)))?;
            slot.insert(executor);
        }
        Ok(())
    }

    fn unload(&mut self) {
        self.loaded.clear();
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
        let executor = self.loaded.get_mut(&graph).expect("it was just loaded");
        executor.shortcuts = self.tap.as_ref().map(Tap::shortcuts).unwrap_or_default();
        executor.run(
            inputs.collect(),
            graph.output(),
            self.rounding,
            observe.as_mut().map(|observe| observe as Observer),
        )
    }
}
