//! Loads graphs as they are needed, and unloads those unused for longest to stay within a budget.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use d3pack_base::{Error, ErrorKind, Result, text};
use d3pack_registry::format::Entry;
use d3pack_registry::layout::Graph;
use d3pack_registry::memory::gpu_working_set;

use super::array::Input;
use super::cache::Cache;
use super::deaths::Deaths;
use super::framework::{Framework, failed};
use super::package::Package;
use crate::engine::{Feed, GraphRunner};
use crate::limits::TOWER_CACHE_BYTES;
use crate::{Backend, ComputeUnits, Options};

/// One death may be a coincidence.
const DEATHS_TO_AVOID_A_LOAD: usize = 2;
/// A failed compilation or load may pass, but costs too much to try for every request.
const PAUSE_AFTER_A_FAILED_LOAD: Duration = Duration::from_secs(5 * 60);

pub(crate) struct CoreMlRunner<F: Framework> {
    /// Those of the next loads and calls.
    pub units: ComputeUnits,
    framework: F,
    bundle: PathBuf,
    entry: Option<Entry>,
    checks_files: bool,
    /// Whether a load that has gone wrong before is avoided, as something else can answer.
    has_fallback: bool,
    cache: Cache,
    /// What is left for graphs after the host's own needs.
    budget: u64,
    packages: HashMap<Graph, Arc<Package>>,
    failed_loads: HashMap<(Graph, ComputeUnits), (Instant, Error)>,
    /// The last is the one most recently used.
    loaded: Vec<Loaded<F::Model>>,
}

struct Loaded<M> {
    graph: Graph,
    units: ComputeUnits,
    bytes: u64,
    model: M,
    /// Core ML finishes loading in the first prediction, so that is watched too.
    until_first_run: Option<Deaths>,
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
            has_fallback: options.backend == Backend::Auto,
            packages: HashMap::new(),
            failed_loads: HashMap::new(),
            loaded: Vec::new(),
            framework,
            entry,
        }
    }

    fn package(&mut self, graph: Graph) -> Result<Arc<Package>> {
        if let Some(package) = self.packages.get(&graph) {
            return Ok(Arc::clone(package));
        }
        let entry = self.entry.as_ref().filter(|_| self.checks_files);
        let package = Arc::new(Package::find(&self.bundle, graph, entry)?);
        self.cache.claim(&package);
        if self.packages.is_empty() {
            // The bundle may have moved, as an app's files do when it is updated.
            let graphs = entry.into_iter().flat_map(|entry| entry.memory.by_graph().into_keys());
            graphs
                .flat_map(|graph| Package::find(&self.bundle, graph, entry))
                .for_each(|own| self.cache.claim(&own));
            self.cache.drop_unused();
        }
        self.packages.insert(graph, Arc::clone(&package));
        Ok(package)
    }

    fn packages(&mut self, parts: &[Graph]) -> Result<Vec<Arc<Package>>> {
        parts.iter().map(|&part| self.package(part)).collect()
    }

    /// The error that these parts of a whole graph showed in a self-test on this build of the system.
    pub fn remembered_verdict(&mut self, parts: &[Graph]) -> Result<Option<f64>> {
        let packages = self.packages(parts)?;
        Ok(self.cache.verdict(&packages, self.units))
    }

    pub fn remember_verdict(&mut self, parts: &[Graph], error: f64) -> Result<()> {
        let packages = self.packages(parts)?;
        self.cache.set_verdict(&packages, self.units, error);
        Ok(())
    }

    /// Fails unless these parts fit the budget together.
    pub fn require_room(&mut self, parts: &[Graph]) -> Result<()> {
        let packages = self.packages(parts)?;
        let bytes = packages.iter().map(|package| self.estimate(package)).fold(0, u64::saturating_add);
        if bytes <= self.budget {
            return Ok(());
        }
        let complaint =
            format!("on {}, it needs {}, which is over the budget", self.units, text::size(bytes));
        Err(failed("load", parts[0].whole())(complaint))
    }

    pub fn unload_parts(&mut self, parts: &[Graph]) {
        self.loaded.retain(|loaded| loaded.units != self.units || !parts.contains(&loaded.graph));
    }

    /// The entry's, if it has one. Off the GPU, Core ML expands quantised weights to fp16 as it loads them.
    fn estimate(&self, package: &Package) -> u64 {
        let graph = self.entry.as_ref().and_then(|entry| entry.memory.graphs.get(&package.graph.to_string()));
        graph.map_or(package.bytes(), |graph| {
            graph.measured.loaded_bytes(self.units != ComputeUnits::CpuAndGpu)
        })
    }

    fn make_room(&mut self, graph: Graph, bytes: u64) {
        let total =
            |loaded: &[Loaded<_>]| loaded.iter().map(|graph| graph.bytes).fold(bytes, u64::saturating_add);
        while !self.loaded.is_empty() && total(&self.loaded) > self.budget {
            // Parts run in a cycle, so among its own the one used last is the one needed latest.
            let is_other =
                |loaded: &Loaded<_>| loaded.graph.whole() != graph.whole() || loaded.units != self.units;
            let other = self.loaded.iter().position(is_other);
            self.loaded.remove(other.unwrap_or(self.loaded.len() - 1));
        }
    }

    fn refuse_a_doomed_load(&self, graph: Graph, deaths: &Deaths) -> Result<()> {
        match self.failed_loads.get(&(graph, self.units)) {
            Some((when, error)) if when.elapsed() < PAUSE_AFTER_A_FAILED_LOAD => Err(error.clone()),
            _ if deaths.count() < DEATHS_TO_AVOID_A_LOAD => Ok(()),
            _ => Err(failed("safely load", graph)(format!(
                "on {}, the process has died twice during that in the last day",
                self.units
            ))),
        }
    }

    fn load_compiled(&self, package: &Package) -> Result<F::Model> {
        let graph = package.graph;
        let compiled = self.cache.path(package);
        // Disk cleaners and crashes leave damaged folders, from which Core ML might even answer.
        if compiled.is_dir() && !self.cache.is_whole(package) {
            self.cache.discard(&compiled)?;
        }
        let is_new = !compiled.is_dir();
        if is_new {
            let compile = |staged: &Path| self.framework.compile(staged).map_err(failed("compile", graph));
            self.cache.insert(package, compile)?;
        }
        let model = self.framework.load(&compiled, self.units).map_err(failed("load", graph))?;
        // Its weights are now the bundle's own file, which may have been replaced since it was hashed.
        if is_new && !self.cache.is_whole(package) {
            return Err(package.changed());
        }
        Ok(model)
    }
}

impl<F: Framework> GraphRunner for CoreMlRunner<F> {
    fn load(&mut self, graph: Graph) -> Result<()> {
        let units = self.units;
        if let Some(index) =
            self.loaded.iter().position(|loaded| (loaded.graph, loaded.units) == (graph, units))
        {
            self.loaded[index..].rotate_left(1);
            return Ok(());
        }
        let package = self.package(graph)?;
        let deaths = Deaths::new(&self.cache.notes(&package), units);
        if self.has_fallback {
            self.refuse_a_doomed_load(graph, &deaths)?;
        }
        let bytes = self.estimate(&package);
        self.make_room(graph, bytes);
        let model = deaths.watch(|| self.load_compiled(&package)).inspect_err(|error| {
            if error.kind() == ErrorKind::Environment {
                self.failed_loads.insert((graph, units), (Instant::now(), error.clone()));
            }
        })?;
        self.loaded.push(Loaded { graph, units, bytes, model, until_first_run: Some(deaths) });
        Ok(())
    }

    fn unload(&mut self) {
        self.loaded.clear();
    }

    fn run(&mut self, graph: Graph, feeds: Vec<Feed>) -> Result<Vec<f32>> {
        self.load(graph)?;
        let Loaded { model, until_first_run, .. } =
            self.loaded.last_mut().expect("the graph was just loaded");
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
        let predict = || self.framework.predict(model, &inputs, graph.output()).map_err(failed("run", graph));
        let Some(deaths) = until_first_run.as_ref() else { return predict() };
        let output = deaths.watch(predict)?;
        until_first_run.take().iter().for_each(Deaths::forget);
        Ok(output)
    }
}
