//! Runs a package's graph on the CPU, exactly as the file describes it.
//!
//! Every tensor is held as f32; one declared fp16 is rounded after the operation that makes it.

mod elementwise;
mod movement;
mod products;
mod repeats;
mod run;
mod storage;
mod view;

use std::path::Path;

use d3pack_base::{Error, Result, text};
use d3pack_kernels::Rounding;

use self::run::Run;
pub use self::run::Shortcuts;
use self::storage::{Pool, Tensor};
use crate::op::{self, Op, Refusal};
use crate::{Data, Graph, Package, Var, VarId, limits};

/// One input, as f32 whatever type the graph declares.
pub struct Input<'a> {
    pub name: &'a str,
    pub shape: &'a [usize],
    pub values: Vec<f32>,
}

/// Sees every computed tensor, in program order.
pub type Observer<'a> = &'a mut dyn FnMut(&Var, &[f32]);

/// A package whose every operation has been checked and can be run.
pub struct Executor {
    package: Package,
    ops: Vec<Op>,
    last_uses: Vec<Vec<VarId>>,
    /// None at first.
    pub shortcuts: Shortcuts,
}

impl Executor {
    /// Opens the package in `folder`. Weights are mapped, not read.
    pub fn open(folder: &Path) -> Result<Self> {
        let package = Package::open(folder)?;
        let prepared = package.main().and_then(|graph| Ok((prepare(&package, graph)?, graph.last_uses())));
        let (ops, last_uses) = prepared
            .map_err(|error| error.at(folder.display()).or_hint("convert or download the package again"))?;
        Ok(Self { package, ops, last_uses, shortcuts: Shortcuts::default() })
    }

    /// The MIL names of the operations that it can run, in some form.
    pub fn operations() -> impl Iterator<Item = &'static str> {
        op::names()
    }

    pub fn run(
        &self,
        inputs: Vec<Input>,
        output: &str,
        rounding: Rounding,
        observer: Option<Observer>,
    ) -> Result<Vec<f32>> {
        self.try_run(inputs, output, rounding, observer)
            .map_err(|error| error.at(self.package.folder.display()))
    }

    fn try_run(
        &self,
        mut inputs: Vec<Input>,
        output: &str,
        rounding: Rounding,
        mut observer: Option<Observer>,
    ) -> Result<Vec<f32>> {
        let graph = self.package.main()?;
        let wanted = graph.outputs.iter().copied().find(|&id| graph.vars[id].name == output);
        let wanted = wanted.ok_or_else(|| Error::input(format!("the graph has no output `{output}`")))?;
        let mut run = Run {
            package: &self.package,
            graph,
            rounding,
            shortcuts: self.shortcuts,
            values: vec![None; graph.vars.len()],
            pool: Pool::default(),
        };
        for &id in &graph.inputs {
            let name = &graph.vars[id].name;
            let kind = run.kind(id);
            let fits = |input: &Input| {
                input.name == name && input.shape == kind.shape && input.values.len() == kind.elements()
            };
            let Some(given) = inputs.iter().position(fits) else {
                let given = inputs.iter().map(|input| format!("`{}` {:?}", input.name, input.shape));
                let given = text::join(given, ", ");
                let message = format!("the graph needs an input `{name}` of {kind}, but was given {given}");
                return Err(Error::input(message));
            };
            let mut values = inputs.remove(given).values;
            run.rounding_of(id).apply(&mut values);
            run.values[id] = Some(Tensor::new(values));
        }
        for ((node, op), dying) in graph.nodes.iter().zip(&self.ops).zip(&self.last_uses) {
            run.step(op, node, dying)?;
            if let Some(observer) = &mut observer {
                for &id in &node.outputs {
                    run.values[id].iter().for_each(|tensor| observer(&graph.vars[id], tensor));
                }
            }
            dying.iter().filter_map(|&id| run.values[id].take()).for_each(|tensor| run.pool.release(tensor));
        }
        Ok(run.read(wanted)?.to_vec())
    }
}

/// After this, every tensor that an operation touches is a non-empty float tensor of the inferred shape.
fn prepare(package: &Package, graph: &Graph) -> Result<Vec<Op>> {
    if let Some(fault) = graph.faults.first() {
        return Err(Error::input(fault));
    }
    limits::check_sizes(graph)?;
    // A cut-off weight file is refused now, not minutes into a run.
    for var in graph.vars.iter().filter(|var| matches!(var.data, Some(Data::Blob { .. }))) {
        package.constant(var)?;
    }
    let usable = |id: VarId, must_be_float: bool| {
        let Var { name, kind, .. } = &graph.vars[id];
        match kind {
            Some(kind) if kind.elements() == 0 => {
                Err(Error::input(format!("`{name}` is {kind}, which is empty")))
            }
            Some(kind) if kind.data_type.float().is_some() || !must_be_float => Ok(()),
            _ => Err(Error::input(format!("`{name}` is not an fp16 or fp32 tensor of fixed shape"))),
        }
    };
    graph.inputs.iter().chain(&graph.outputs).try_for_each(|&id| usable(id, true))?;
    let prepared = graph.nodes.iter().map(|node| {
        node.outputs.iter().try_for_each(|&id| usable(id, true))?;
        node.arguments().try_for_each(|id| usable(id, false))?;
        op::resolve(package, graph, node).map_err(|refusal| match refusal {
            Refusal::Invalid(error) => error,
            Refusal::Unknown => {
                Error::input(format!("the executor does not implement {}", graph.describe(node)))
                    .with_hint("run this package through Core ML, or use the d3run that came with it")
            }
        })
    });
    prepared.collect()
}
