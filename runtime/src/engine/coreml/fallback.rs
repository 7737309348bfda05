//! Core ML as an engine that is not taken on trust: each graph passes a self-test, and a failure has a fallback.

use std::collections::HashMap;

use d3pack_base::{Error, ErrorKind, Fault, Gap, Result, text};
use d3pack_registry::layout::Graph;

use super::framework::{Framework, failed};
use super::runner::CoreMlRunner;
use super::self_test::{SelfTest, Work};
use crate::engine::graph::GraphEngine;
use crate::engine::native::NativeEngine;
use crate::engine::status::{EngineStatus, EngineWatch};
use crate::engine::{Engine, TextInput, VisionInput};
use crate::limits::FP16_ROW_ERROR;
use crate::{Backend, Cancellation, ComputeUnits, Options};

pub(crate) struct CoreMlEngine<F: Framework> {
    self_test: SelfTest,
    engines: Engines<F>,
    /// In the order in which they are tried.
    units: Vec<ComputeUnits>,
    chosen: EngineStatus,
    /// What last ran the text model, and the tower.
    latest: [EngineStatus; 2],
    pub status: EngineWatch,
}

struct Engines<F: Framework> {
    graphs: GraphEngine<CoreMlRunner<F>>,
    /// It opens at its first use, as that reads every weight to check it.
    native: Option<NativeEngine>,
    open_native: Box<dyn Fn() -> Result<NativeEngine> + Send>,
    cancellation: Cancellation,
    may_fall_back: bool,
    /// The native engine's output for each input of the self-test.
    expected: HashMap<usize, Vec<f32>>,
    /// Each self-test's largest error.
    verdicts: HashMap<(Graph, ComputeUnits), f64>,
}

impl<F: Framework> CoreMlEngine<F> {
    pub fn new(
        graphs: GraphEngine<CoreMlRunner<F>>,
        self_test: SelfTest,
        open_native: impl Fn() -> Result<NativeEngine> + Send + 'static,
        options: &Options,
    ) -> Self {
        let may_fall_back = options.backend == Backend::Auto;
        let mut units = vec![options.compute_units];
        units.extend(may_fall_back.then_some(ComputeUnits::Cpu));
        units.dedup();
        let chosen = EngineStatus::chosen(options.backend, Some(options.compute_units));
        let engines = Engines {
            graphs,
            native: None,
            open_native: Box::new(open_native),
            cancellation: Cancellation::default(),
            may_fall_back,
            expected: HashMap::new(),
            verdicts: HashMap::new(),
        };
        let status = EngineWatch::new(chosen.clone());
        Self { self_test, engines, units, latest: [chosen.clone(), chosen.clone()], chosen, status }
    }

    /// Runs `work` on the first compute units on which `graphs` pass their self-tests and it succeeds, if there are any.
    fn try_core_ml<T>(
        &mut self,
        graphs: &[Graph],
        work: impl Fn(&mut Engines<F>, &SelfTest) -> Result<T>,
    ) -> Result<Option<T>> {
        let Self { self_test, engines, units, chosen, .. } = self;
        let mut first_failure = None;
        let mut outcome = None;
        for &own in units.iter() {
            engines.graphs.runner.units = own;
            let admit = |&graph: &Graph| engines.admit(graph, self_test, first_failure.is_some());
            match graphs.iter().try_for_each(admit).and_then(|()| work(engines, self_test)) {
                Ok(output) => {
                    outcome = Some((own, output));
                    break;
                }
                Err(error) if engines.may_fall_back && is_the_machines(&error) => {
                    first_failure.get_or_insert(error);
                }
                Err(error) => return Err(error),
            }
        }
        let (units, output) = outcome.unzip();
        let status =
            first_failure.map_or_else(|| chosen.clone(), |error| EngineStatus::fallback(units, &error));
        self.latest[usize::from(matches!(graphs, [Graph::Vision(_), ..]))] = status;
        let [text, tower] = &self.latest;
        self.status.set(if tower.depth() > text.depth() { tower.clone() } else { text.clone() });
        Ok(output)
    }

    fn answer(&mut self, work: Work, graphs: &[Graph]) -> Result<Vec<f32>> {
        match self.try_core_ml(graphs, |engines, _| engines.run_checked(work, graphs))? {
            Some(rows) => Ok(rows),
            None => work.run(self.engines.native()?),
        }
    }
}

/// A damaged bundle or a cancelled request would be no better on another engine.
fn is_the_machines(error: &Error) -> bool {
    error.kind() == ErrorKind::Environment && error.fault() != Some(&Fault::Cancelled)
}

impl<F: Framework> Engines<F> {
    fn native(&mut self) -> Result<&mut NativeEngine> {
        let native = self.native.take().map_or_else(&self.open_native, Ok)?;
        let cancellation = self.cancellation.clone();
        Ok(self.native.insert(NativeEngine { cancellation, is_frugal: true, ..native }))
    }

    /// Fails unless this whole graph has passed its self-test on the runner's compute units.
    fn admit(&mut self, graph: Graph, self_test: &SelfTest, is_fallback: bool) -> Result<()> {
        let parts = self.graphs.parts_of(graph);
        let runner = &mut self.graphs.runner;
        let units = runner.units;
        if is_fallback {
            runner.require_room(&parts)?;
        }
        let known = match self.verdicts.get(&(graph, units)) {
            Some(&error) => Some(error),
            None => runner.remembered_verdict(&parts)?,
        };
        // Where nothing may stand in for it, a graph that once failed gets another try.
        let error = match known.filter(|&error| error <= FP16_ROW_ERROR || self.may_fall_back) {
            Some(error) => error,
            None => {
                let error = self.test(graph, self_test)?;
                self.graphs.runner.remember_verdict(&parts, error)?;
                error
            }
        };
        self.verdicts.insert((graph, units), error);
        if error <= FP16_ROW_ERROR {
            return Ok(());
        }
        self.graphs.runner.unload_parts(&parts);
        let found = match error.is_finite() {
            true => {
                format!("an error of {error:.3} beside the native engine, over the limit of {FP16_ROW_ERROR}")
            }
            false => "values that are not finite".into(),
        };
        Err(failed("be trusted with", graph)(format!("on {units}, its self-test gave {found}")))
    }

    fn test(&mut self, graph: Graph, self_test: &SelfTest) -> Result<f64> {
        let (number, work) = self_test.input_for(graph);
        let found = self.graphs.with_only(graph, |graphs| work.run(graphs))?;
        if !self.expected.contains_key(&number) {
            let expected = work.run(self.native()?)?;
            self.expected.insert(number, expected);
        }
        Ok(Gap::of_rows(&self.expected[&number], &found, self.graphs.width()).0)
    }

    /// Through a readout, a row of zeros would become equal probabilities, which look like an answer.
    fn run_checked(&mut self, work: Work, graphs: &[Graph]) -> Result<Vec<f32>> {
        let output = work.run(&mut self.graphs)?;
        let rows = || output.chunks(self.graphs.width());
        let broken = rows().filter(|row| row.iter().any(|value| !value.is_finite())).count();
        // With no fallback, a prompt that overflows fails by itself and leaves the others their answers.
        let is_isolated = !self.may_fall_back && matches!(work, Work::Text(_)) && broken < rows().len();
        let fault = match rows().filter(|row| row.iter().all(|&value| value == 0.0)).count() {
            0 if broken == 0 || is_isolated => return Ok(output),
            0 => format!("{} of values that are not finite", text::count(broken, "row")),
            zeros => format!("{} of zeros", text::count(zeros, "row")),
        };
        Err(failed("run", graphs[0])(format!("on {}, it gave {fault}", self.graphs.runner.units)))
    }
}

impl<F: Framework> Engine for CoreMlEngine<F> {
    fn text(&mut self, input: &TextInput) -> Result<Vec<f32>> {
        let graphs = self.engines.graphs.needed_for_text(input)?;
        self.answer(Work::Text(input), &graphs)
    }

    fn vision(&mut self, input: &VisionInput) -> Result<Vec<f32>> {
        let graphs = self.engines.graphs.needed_for_vision(input)?;
        self.answer(Work::Vision(input), &graphs)
    }

    fn joined_tokens(&self) -> usize {
        self.engines.graphs.joined_tokens()
    }

    fn preload(&mut self) -> Result<()> {
        for graph in self.engines.graphs.preloading_order() {
            self.try_core_ml(&[graph], |engines, self_test| {
                engines.graphs.with_only(graph, |graphs| self_test.input_for(graph).1.run(graphs))
            })?;
        }
        Ok(())
    }

    fn unload(&mut self) {
        self.engines.graphs.unload();
    }

    fn watch(&mut self, cancellation: Cancellation) {
        self.engines.graphs.watch(cancellation.clone());
        self.engines.cancellation = cancellation;
    }
}
