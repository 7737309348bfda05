//! The bundle on Core ML. It runs in child processes, since Apple's compiler can abort the one that calls it.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use d3pack_base::{IoContext, Progress, Result};
use d3pack_bundle::{Bundle, Cause, Finding};
use d3pack_eval::{AnswerPair, Drift};
use d3pack_registry::BundleConfig;
use d3pack_registry::format::CheckLevel;
use d3pack_registry::layout::Graph;
use d3pack_runtime::ComputeUnits;
use d3pack_runtime::lab::Lab;
use serde_json::{Value, json};

use super::gate::Limit;
use super::trials::Trial;
use super::{graphs, probes};
use crate::limits;
use crate::report::{Answers, DEVICE_STEP, GraphRun, Report, Tolerance};

/// A `d3run` that can use Core ML, and the bundle to give it.
pub struct Device<'a> {
    pub host: &'a Path,
    pub units: ComputeUnits,
    pub bundle: &'a Bundle,
    pub progress: &'a dyn Progress,
}

/// The most room that Core ML's compiled copies take for a check at `level`, given the size of each graph's weights.
/// On another disk than the bundle they share nothing, and the one in the works is there twice.
pub fn compiled_bytes(config: &BundleConfig, level: CheckLevel, weights: impl Fn(Graph) -> u64) -> u64 {
    /// Every image is scaled up to at least this.
    const PROBE_PATCHES: usize = 256;
    let reaches = |buckets: &[usize], longest: usize, size: usize| {
        level == CheckLevel::Full || buckets.iter().all(|&smaller| smaller >= size || smaller < longest)
    };
    let is_run = |graph: &Graph| match *graph {
        _ if level == CheckLevel::None => false,
        Graph::Vision(size) => reaches(&config.vision_buckets, PROBE_PATCHES, size),
        text => reaches(&config.text_buckets, probes::QUICK_TOKENS, text.size()),
    };
    let sizes: Vec<_> = config.graphs().filter(is_run).map(weights).collect();
    sizes.iter().chain(sizes.iter().max()).sum()
}

impl Device<'_> {
    /// Asks the probes that fit the bundle. `on_cpu` has the source's and the bundle's answers to all of them.
    pub fn check_probes(
        &self,
        lab: &mut Lab,
        lines: &str,
        on_cpu: &[AnswerPair],
        limit: Limit,
        report: &mut Report,
    ) -> Result<Option<Answers>> {
        let mut probes: Vec<_> = lines.lines().zip(probes::parse(lines)?).collect();
        lab.keep_to(Some(self.bundle.config()));
        probes.retain(|(_, probe)| {
            let fits = lab.model().prompter().tokens(&probe.request).is_ok_and(|tokens| !tokens.has_errors());
            // `d3run` would read that as text, and so ask another question than the recorded one.
            fits && !lab.spells_special_token(&probe.request)
        });
        lab.keep_to(None);
        if probes.is_empty() {
            report.skip(DEVICE_STEP, "no probe fits the bundle's buckets", self.progress);
            return Ok(None);
        }
        let input: String = probes.iter().map(|(line, _)| format!("{line}\n")).collect();
        let Some(output) = self.run(DEVICE_STEP, ["ask", "-"], &input, report)? else { return Ok(None) };
        let mut responses =
            output.lines().map(|line| serde_json::from_str::<Value>(line).unwrap_or_default());
        let mut with_source = Vec::new();
        let mut with_bundle = Vec::new();
        for (_, probe) in &probes {
            let response = responses.next().unwrap_or_default();
            // A probe may have a tuned question's id or wording by chance, and the source knows no tuning.
            let is_tuned = |answer: &Value| answer["tuned"] == true || answer["reason"] == "tuned_wording";
            if response["answers"].as_object().is_some_and(|answers| answers.values().any(is_tuned)) {
                continue;
            }
            for question in probe.request.question_ids() {
                let id = format!("{}/{question}", probe.name);
                let Some(pair) = on_cpu.iter().find(|pair| pair.id == id) else { continue };
                let found = probabilities(&response["answers"][question]);
                with_bundle.push(AnswerPair {
                    expected: pair.found.clone(),
                    found: found.clone(),
                    ..pair.clone()
                });
                with_source.push(AnswerPair { found, ..pair.clone() });
            }
        }
        let mut failure = None;
        if let Limit::Mean(_) = limit {
            let each =
                Limit::Each(limits::DEVICE_PROBABILITY.max(Tolerance::fp16_probability(report.tolerance)));
            let against_cpu = each.failure(&with_bundle);
            failure = against_cpu
                .map(|(id, message)| (id, format!("against the same weights on the CPU, {message}")));
        }
        let detail = limit.summary(&Drift::of(&with_source));
        let answers = limit.answers(with_source);
        let finding = failure
            .or_else(|| limit.failure(&answers.questions))
            .map(|(id, message)| Cause::Device.finding(id, message));
        report.step(DEVICE_STEP, detail, finding.into_iter().collect(), self.progress);
        Ok(Some(answers))
    }

    /// Runs one graph, which no probe may reach, against the native engine's output for the same input.
    pub fn check_graph(
        &self,
        lab: &Lab,
        trial: &Trial,
        expected: &[f32],
        report: &mut Report,
    ) -> Result<Option<GraphRun>> {
        let graph = trial.graph.to_string();
        let input = json!(trial.stimulus).to_string();
        let step = format!("{graph} on {DEVICE_STEP}");
        let Some(output) = self.run(&step, ["run-graph", &graph], &input, report)? else { return Ok(None) };
        // NaN is printed as null, and then nothing is read, which fails too.
        let found: Vec<f32> = serde_json::from_str(&output).unwrap_or_default();
        let run = graphs::of_output(lab, trial, DEVICE_STEP, limits::GRAPH_FP16, [expected, &found]);
        let most = Tolerance::fp16_probability(report.tolerance);
        let fault = match run.probability_difference {
            _ if run.error.exceeds(run.limit) => {
                Some(format!("its output's error is {}, over the limit of {}", run.error, run.limit))
            }
            Some(moved) if moved.exceeds(most) => {
                Some(format!("a probability moves by {moved}, over the limit of {most}"))
            }
            _ => None,
        };
        let detail = format!(
            "{} of {} used, error {} (limit {})",
            run.length,
            trial.graph.size(),
            run.error,
            run.limit
        );
        let findings: Vec<Finding> =
            fault.map(|fault| Cause::Device.finding(&graph, fault)).into_iter().collect();
        report.step(&step, detail, findings, self.progress);
        Ok(Some(run))
    }

    /// What the host prints for this command and input. If it does not finish, that fails the step.
    fn run(
        &self,
        step: &str,
        [verb, last]: [&str; 2],
        input: &str,
        report: &mut Report,
    ) -> Result<Option<String>> {
        self.progress.begin(&format!("Running {step}; a graph's first use can take minutes"), 0);
        let temporary = std::env::temp_dir();
        let mut file = tempfile::tempfile().writing(&temporary)?;
        file.write_all(input.as_bytes()).and_then(|()| file.rewind()).writing(&temporary)?;
        let mut command = Command::new(self.host);
        // Under `auto` a fallback would answer, and pass.
        command.args([verb, "--quiet", "--backend", "coreml", "--compute-units", &self.units.to_string()]);
        // A conversion writes the entry after this check.
        command.args(self.bundle.entry().is_none().then_some("--no-file-check"));
        command.arg("--").arg(self.bundle.folder()).arg(last).stdin(file);
        let output = command.output().reading(self.host)?;
        if output.status.success() {
            return Ok(Some(String::from_utf8_lossy(&output.stdout).into_owned()));
        }
        // Core ML's own chatter comes on the same stream, and may end in the middle of a line.
        let said = String::from_utf8_lossy(&output.stderr);
        let said = said.rfind("error: ").map_or(&*said, |start| &said[start..]).lines().next();
        let message = format!("the run ended with {}: {}", output.status, said.unwrap_or("no message"));
        report.step(step, "it did not finish", vec![Cause::Device.finding(step, message)], self.progress);
        Ok(None)
    }
}

fn probabilities(answer: &Value) -> Vec<f64> {
    match (answer["noul"].as_f64(), answer["probabilities"].as_object()) {
        (Some(yes), _) => vec![1.0 - yes, yes],
        (_, options) => {
            options.into_iter().flat_map(|options| options.values()).filter_map(Value::as_f64).collect()
        }
    }
}
