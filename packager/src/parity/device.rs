//! The probes through Core ML. They run in a child process, since Apple's compiler can abort the one that calls it.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use d3pack_base::{IoContext, Progress, Result};
use d3pack_runtime::Prompter;
use serde_json::Value;

use super::reference::{self, Reference};
use super::{AnswerPair, Answers};
use crate::verify::{Cause, DEVICE_STEP, Report};

/// `host` is a `d3run` that can use Core ML.
pub fn check(
    folder: &Path,
    host: &Path,
    reference: &Reference,
    limit: f64,
    report: &mut Report,
    progress: &dyn Progress,
) -> Result<Option<Answers>> {
    let prompter = Prompter::open(folder)?;
    let probes = reference.probes.lines().zip(reference::requests(&reference.probes)?);
    let fitting: Vec<_> = probes
        .filter(|(_, (_, request))| prompter.tokens(request).is_ok_and(|tokens| !tokens.has_errors()))
        .collect();
    if fitting.is_empty() {
        report.skip(DEVICE_STEP, "no probe fits the bundle's buckets", progress);
        return Ok(None);
    }
    progress.begin("Running Core ML, whose first use of a graph can take minutes", 0);
    let temporary = std::env::temp_dir();
    let mut input = tempfile::tempfile().writing(&temporary)?;
    fitting
        .iter()
        .try_for_each(|(line, _)| writeln!(input, "{line}"))
        .and_then(|()| input.rewind())
        .writing(&temporary)?;
    let output = Command::new(host)
        .args(["ask", "--quiet", "--backend", "coreml", "--"])
        .arg(folder)
        .arg("-")
        .stdin(input)
        .output()
        .reading(host)?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        let finding = Cause::Device.finding(
            DEVICE_STEP,
            format!("the run ended with {}: {}", output.status, said.lines().next().unwrap_or("no message")),
        );
        report.step(DEVICE_STEP, "it did not finish", vec![finding], progress);
        return Ok(None);
    }
    let stdout = String::from_utf8_lossy(&output.stdout);
    let mut responses = stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap_or_default());
    let mut pairs = Vec::new();
    for (_, (probe, request)) in &fitting {
        let response = responses.next().unwrap_or_default();
        for question in request.question_ids() {
            let id = format!("{probe}/{question}");
            let expected = reference
                .answers
                .iter()
                .find(|recorded| recorded.id == id)
                .map(|recorded| recorded.probabilities.clone());
            pairs.push(AnswerPair {
                id,
                expected: expected.unwrap_or_default(),
                found: probabilities(&response["answers"][question]),
            });
        }
    }
    let answers = Answers::new(pairs, limit);
    let finding = answers.failure().map(|(id, message)| Cause::Device.finding(id, message));
    report.step(DEVICE_STEP, answers.summary(), finding.into_iter().collect(), progress);
    Ok(Some(answers))
}

fn probabilities(answer: &Value) -> Vec<f64> {
    match (answer["noul"].as_f64(), answer["probabilities"].as_object()) {
        (Some(yes), _) => vec![1.0 - yes, yes],
        (_, options) => {
            options.into_iter().flat_map(|options| options.values()).filter_map(Value::as_f64).collect()
        }
    }
}
