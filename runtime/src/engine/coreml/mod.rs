//! Runs a bundle's graphs through Core ML. Only `apple.rs` calls it; the rest is tested on any system.

#[cfg(target_vendor = "apple")]
mod apple;
mod array;
mod cache;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use d3pack_base::{Error, Fault, Result};
use d3pack_registry::format::Entry;
use d3pack_registry::layout::Graph;
use d3pack_registry::memory::gpu_working_set;

#[cfg(target_vendor = "apple")]
pub(crate) use self::apple::Apple;
use self::array::{Complaint, Element, Input};
use self::cache::{Cache, Package};
use crate::engine::{Feed, GraphRunner};
use crate::limits::TOWER_CACHE_BYTES;
use crate::{ComputeUnits, Options};

/// What is needed from an Apple system.
pub(crate) trait Framework: Send {
    /// A loaded graph. Dropping it gives its memory back.
    type Model: Send;

    /// Text that changes with every update of the system.
    fn os_build(&self) -> String;
    fn installed_bytes(&self) -> u64;
    /// Compiles a package into a new folder, which the caller then owns.
    fn compile(&self, package: &Path) -> Result<PathBuf, Complaint>;
    fn load(&self, compiled: &Path, units: ComputeUnits) -> Result<Self::Model, Complaint>;
    /// The type and the shape of an input, if the model has an array of numbers by that name.
    fn declared(&self, model: &Self::Model, input: &str) -> Option<(Element, Vec<usize>)>;
    /// The output of that name, dense and row-major.
    fn predict(&self, model: &Self::Model, inputs: &[Input], output: &str) -> Result<Vec<f32>, Complaint>;
}

/// Loads graphs as they are needed, and unloads those unused for longest to stay within a budget.
pub(crate) struct CoreMlRunner<F: Framework> {
    framework: F,
    bundle: PathBuf,
    entry: Option<Entry>,
    checks_files: bool,
    cache: Cache,
    units: ComputeUnits,
    /// What is left for graphs after the host's own needs.
    budget: u64,
    /// The last is the one most recently used.
    loaded: Vec<Loaded<F::Model>>,
}

struct Loaded<M> {
    graph: Graph,
    bytes: u64,
    model: M,
}

impl<F: Framework> CoreMlRunner<F> {
    /// `cache` is d3pack's cache folder.
    pub fn new(framework: F, bundle: &Path, entry: Option<Entry>, cache: &Path, options: &Options) -> Self {
        let host_bytes = |Entry { memory, recipe, .. }: &Entry| {
            let pictures = if recipe.patches.is_empty() { 0 } else { TOWER_CACHE_BYTES as u64 };
            memory.host_tables_bytes.saturating_add(memory.overhead_bytes).saturating_add(pictures)
        };
        let budget = options.memory_budget.unwrap_or_else(|| gpu_working_set(framework.installed_bytes()));
        Self {
            budget: budget.saturating_sub(entry.as_ref().map_or(0, host_bytes)),
            cache: Cache::new(cache, &framework.os_build()),
            bundle: bundle.to_owned(),
            units: options.compute_units,
            checks_files: !options.skip_file_check,
            loaded: Vec::new(),
            framework,
            entry,
        }
    }

    /// The entry's estimate. Off the GPU, Core ML expands quantised weights to fp16 as it loads them.
    fn estimate(&self, graph: Graph) -> Option<u64> {
        let footprint = self.entry.as_ref()?.memory.graphs.get(&graph.to_string())?.measured;
        Some(footprint.loaded_bytes(self.units != ComputeUnits::CpuAndGpu))
    }

    fn make_room(&mut self, graph: Graph, bytes: u64) {
        let total =
            |loaded: &[Loaded<_>]| loaded.iter().map(|graph| graph.bytes).fold(bytes, u64::saturating_add);
        while !self.loaded.is_empty() && total(&self.loaded) > self.budget {
            // Parts run in a cycle, so among its own the one used last is the one needed latest.
            let other = self.loaded.iter().position(|loaded| loaded.graph.whole() != graph.whole());
            self.loaded.remove(other.unwrap_or(self.loaded.len() - 1));
        }
    }

    fn load_compiled(&self, graph: Graph, package: &Package) -> Result<F::Model> {
        let compiled = self.cache.path(package);
        // Disk cleaners and crashes leave damaged folders, from which Core ML might even answer.
        if compiled.is_dir() && !self.cache.is_whole(package) {
            self.cache.discard(package)?;
        }
        if !compiled.is_dir() {
            let compile = |staged: &Path| self.framework.compile(staged).map_err(failed("compile", graph));
            self.cache.insert(package, compile)?;
        }
        self.framework.load(&compiled, self.units).map_err(failed("load", graph))
    }
}

impl<F: Framework> GraphRunner for CoreMlRunner<F> {
    fn load(&mut self, graph: Graph) -> Result<()> {
        if let Some(index) = self.loaded.iter().position(|loaded| loaded.graph == graph) {
            self.loaded[index..].rotate_left(1);
            return Ok(());
        }
        let package = Package::find(&self.bundle, graph, self.entry.as_ref().filter(|_| self.checks_files))?;
        let bytes = self.estimate(graph).unwrap_or_else(|| package.bytes());
        self.make_room(graph, bytes);
        let model = self.load_compiled(graph, &package)?;
        self.loaded.push(Loaded { graph, bytes, model });
        Ok(())
    }

    fn unload(&mut self) {
        self.loaded.clear();
    }

    fn run(&mut self, graph: Graph, feeds: Vec<Feed>) -> Result<Vec<f32>> {
        self.load(graph)?;
        let model = &self.loaded.last().expect("the graph was just loaded").model;
        let inputs = feeds.into_iter().map(|feed| match self.framework.declared(model, feed.name) {
            Some((element, shape)) if shape == feed.shape => Ok(Input { feed, element }),
            _ => Err(Error::input(format!(
                "{} has no input `{}` of shape {:?}",
                graph.package(),
                feed.name,
                feed.shape
            ))
            .with_hint("check the bundle with `d3run verify`")),
        });
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        self.framework.predict(model, &inputs, graph.output()).map_err(failed("run", graph))
    }
}

fn failed(action: &str, graph: Graph) -> impl FnOnce(Complaint) -> Error {
    move |complaint| {
        Error::environment(format!("Core ML cannot {action} {}: {complaint}", graph.package())).because(Fault::CoreMl { graph: Some(graph.to_string()) }).with_hint(
            "bundles need macOS 15 or later, and the memory that their card gives; close other programs, try \
             `--compute-units cpu`, or use `--backend native`, which needs no Core ML",
        )
    }
}
