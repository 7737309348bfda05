//! Each graph on the MIL executor, against the native engine on the same weights and input.

use d3pack_base::{Gap, Progress, Result, text};
use d3pack_bundle::{Cause, Finding};
use d3pack_registry::format::{CheckLevel, Weights};
use d3pack_registry::layout::Graph;
use d3pack_runtime::lab::{Lab, Products, Rounding, Stimulus, Trace, Watch};

use super::blame::{self, layer_errors};
use super::gate::rounded_up;
use super::trials::Trial;
use crate::limits;
use crate::report::{GraphRun, Report, Tolerance};

/// Runs one trial as a step of `report`. It gives the runs, and the output that the native engine expects.
/// With `may_screen`, a trial in fp16 alone is first tried in 16-bit products.
pub fn check(
    lab: &mut Lab,
    trial: &Trial,
    may_screen: bool,
    report: &mut Report,
    progress: &dyn Progress,
) -> Result<(Vec<GraphRun>, Vec<f32>)> {
    let Trial { graph, stimulus, .. } = trial;
    let default_mean =
        report.tolerance.map_or(d3pack_quantise::choice(Weights::default()).mean_change, |own| own.default);
    let mut judge = Judge {
        lab,
        trial,
        expected: Trace::default(),
        probability_limit: Tolerance::fp16_probability(report.tolerance),
        default_mean,
        watch: match report.level {
            CheckLevel::Full => Watch::Sample,
            _ => Watch::Skim { integer_products: false },
        },
        runs: Vec::new(),
        progress,
    };
    let is_cleared = may_screen && trial.roundings == [Rounding::Half] && judge.screen()?;
    let finding = if is_cleared { None } else { judge.run_all()? };
    let figure = |run: &GraphRun| match Gap::largest(run.own_errors.iter().copied()) {
        own if finding.is_none() && !run.own_errors.is_empty() => {
            format!(
                "{} {}, which the model amplified from at most {own} in one layer",
                run.precision, run.error
            )
        }
        _ => format!("{} {} (limit {})", run.precision, run.error, run.limit),
    };
    let runs = judge.runs;
    let company = if let Stimulus::Packed(prompts) = stimulus {
        format!(" by {} prompts", prompts.len())
    } else {
        String::new()
    };
    let detail = format!(
        "{} of {} used{company}, error in {}",
        stimulus.rows(),
        graph.size(),
        text::join(runs.iter().map(figure), "; ")
    );
    report.step(&graph.to_string(), detail, finding.into_iter().collect(), progress);
    Ok((runs, judge.expected.output))
}

struct Judge<'a> {
    lab: &'a mut Lab,
    trial: &'a Trial,
    expected: Trace,
    probability_limit: f64,
    /// Only a tolerance above this raises that limit.
    default_mean: f64,
    watch: Watch,
    /// With fp32 first.
    runs: Vec<GraphRun>,
    progress: &'a dyn Progress,
}

impl Judge<'_> {
    fn run_native(&mut self, products: Products) -> Result<()> {
        self.progress.begin(&format!("Running the native engine for {}", self.trial.graph), 0);
        self.lab.set_products(products);
        let trace = self.lab.run_native(&self.trial.stimulus, Watch::Sample);
        self.lab.set_products(Products::Fp32);
        self.expected = trace?;
        Ok(())
    }

    /// Whether both engines agree in 16-bit products, with so much room that no exact run is needed.
    fn screen(&mut self) -> Result<bool> {
        let Trial { graph, stimulus, .. } = self.trial;
        self.run_native(Products::Int8Weights)?;
        self.progress.begin(&format!("Running {graph} in fp16"), 0);
        let watch = Watch::Skim { integer_products: true };
        // The exact run meets the same error, and reports it.
        let Ok(found) = self.lab.run_graph(*graph, Rounding::Half, stimulus, watch) else { return Ok(false) };
        let run = self.compare(Rounding::Half, &found);
        let is_near = |gap: Gap, limit: f64| gap.exceeds(limit * limits::SHARE_OF_A_SCREENED_GRAPH);
        let has_room = !is_near(run.error, run.limit)
            && !run.probability_difference.is_some_and(|moved| is_near(moved, self.probability_limit))
            && !run.largest_fp16.iter().any(|&largest| is_near(largest, limits::LARGEST_FP16));
        self.runs.extend(has_room.then_some(run));
        Ok(has_room)
    }

    /// Each of the trial's roundings, up to the first that fails.
    fn run_all(&mut self) -> Result<Option<Finding>> {
        self.run_native(Products::Fp32)?;
        let Trial { graph, roundings, .. } = self.trial;
        let malformed = |error| Some(Cause::FileFormat.finding(graph, error));
        Ok(roundings.iter().find_map(|&rounding| self.run(rounding).unwrap_or_else(malformed)))
    }

    fn run(&mut self, rounding: Rounding) -> Result<Option<Finding>> {
        let Trial { graph, stimulus, .. } = self.trial;
        let is_exact = rounding == Rounding::None;
        self.progress.begin(&format!("Running {graph} in {}", precision(rounding)), 0);
        let found = self.lab.run_graph(*graph, rounding, stimulus, self.watch.clone())?;
        let mut run = self.compare(rounding, &found);
        let moved = run.probability_difference.filter(|moved| moved.exceeds(self.probability_limit));
        // The first layer in which an fp16 tensor is infinite or NaN, padding included.
        let overflow = run.largest_fp16.iter().position(|largest| largest.0.is_infinite());
        if !run.error.exceeds(run.limit) && moved.is_none() && overflow.is_none() {
            self.runs.push(run);
            return Ok(None);
        }
        // Only fp32 can tell a wrong graph from one that fp16 cannot hold.
        if !is_exact
            && self.runs.is_empty()
            && let Some(finding) = self.run(Rounding::None)?
        {
            self.runs.push(run);
            return Ok(Some(finding));
        }
        let cause = if is_exact { Cause::Graph } else { Cause::Fp16 };
        let setting = format!("in {} with {} real rows", run.precision, run.length);
        let finding = |what: String| cause.finding(graph, format!("{setting}, {what}"));
        if overflow.is_some() {
            self.runs.push(run);
            return Ok(Some(finding("a tensor overflows".into()).in_layer(overflow)));
        }
        self.progress.begin(&format!("Finding the layer at fault in {graph}"), 0);
        let blame = blame::isolate(self.lab, self.trial, rounding)?;
        let finding = match (blame.culprit, moved) {
            (Some(at), _) => {
                let layer = Some(at).filter(|&at| at < run.layer_errors.len());
                let who = if layer.is_some() { "a layer" } else { "the part after the last layer" };
                let own = blame.own_errors[at];
                let limit = blame.limit;
                let what = format!(
                    "{who} errs by {own} on the same input as the native engine, over the limit of {limit}"
                );
                Some(finding(what).in_layer(layer))
            }
            (None, Some(moved)) => {
                let what = format!(
                    "{setting}, a probability moves by {moved}, over the limit of {}; no layer is at fault, but the \
                     model amplifies their rounding",
                    self.probability_limit
                );
                Some(Cause::Fp16.finding(graph, what).then(format!(
                    "accept that with `--tolerance {}`, or run this model with `d3run ask --backend native`",
                    rounded_up(moved.0.max(self.default_mean))
                )))
            }
            (None, None) => None,
        };
        run.own_errors = blame.own_errors;
        self.runs.push(run);
        Ok(finding)
    }

    fn compare(&self, rounding: Rounding, found: &Trace) -> GraphRun {
        let layer_errors = layer_errors(&self.expected, found);
        let limit = if rounding == Rounding::None { limits::GRAPH_FP32 } else { limits::GRAPH_FP16 };
        let run = of_output(
            self.lab,
            self.trial,
            precision(rounding),
            limit,
            [&self.expected.output, &found.output],
        );
        GraphRun {
            error: Gap::largest(layer_errors.iter().copied().chain([run.error])),
            layer_errors,
            largest_fp16: found.largest_fp16.iter().map(|&value| Some(f64::from(value)).into()).collect(),
            ..run
        }
    }
}

/// The figures of a run that need no more than its output.
pub fn of_output(
    lab: &Lab,
    trial: &Trial,
    precision: &str,
    limit: f64,
    [expected, found]: [&[f32]; 2],
) -> GraphRun {
    let width = lab.model().config().hidden_size;
    let moved = |options| {
        Gap::largest(expected.chunks_exact(width).zip(found.chunks_exact(width)).map(|(expected, found)| {
            Gap::between(&lab.probabilities(expected, options), &lab.probabilities(found, options))
        }))
    };
    let is_text = matches!(trial.graph, Graph::Text(_));
    GraphRun {
        graph: trial.graph.to_string(),
        precision: precision.into(),
        length: trial.stimulus.rows(),
        error: Gap::of_rows(expected, found, width),
        limit,
        probability_difference: is_text.then(|| Gap::largest([2, 3, 4, 8].map(moved))),
        layer_errors: Vec::new(),
        largest_fp16: Vec::new(),
        own_errors: Vec::new(),
    }
}

fn precision(rounding: Rounding) -> &'static str {
    match rounding {
        Rounding::None => "fp32",
        Rounding::Half => "fp16",
        Rounding::HalfFlushed => "fp16, subnormals flushed",
    }
}
