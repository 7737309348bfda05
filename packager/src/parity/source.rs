//! The bundle's host files and answers, against the source's and against upstream's published ones.

use d3pack_base::{Progress, Result};
use d3pack_registry::{BundleConfig, Entry, Family, layout};
use d3pack_runtime::lab::Lab;
use serde_json::{Value, json};

use super::reference::{self, Recorded, Reference};
use super::{AnswerPair, Answers, Gap, limits};
use crate::verify::{Cause, Finding, Report};

/// The keys in which the bundle's config is not its source's.
pub fn config_findings(bundle: &BundleConfig, source: &BundleConfig) -> Vec<Finding> {
    let mut expected = BundleConfig {
        model_name: bundle.model_name.clone(),
        text_buckets: bundle.text_buckets.clone(),
        vision_buckets: bundle.vision_buckets.clone(),
        vision: source.vision.clone().filter(|_| !bundle.vision_buckets.is_empty()),
        ..source.clone()
    };
    expected.d3pack.text_parts = bundle.d3pack.text_parts.clone();
    let mut findings = Vec::new();
    differences("", &json!(expected), &json!(bundle), &mut findings);
    findings
}

fn differences(key: &str, expected: &Value, found: &Value, findings: &mut Vec<Finding>) {
    match (expected, found) {
        _ if expected == found => {}
        (Value::Object(expected), Value::Object(found)) if expected.keys().eq(found.keys()) => {
            expected.iter().for_each(|(name, value)| {
                differences(&format!("{key}.{name}"), value, &found[name], findings)
            });
        }
        _ => {
            let how = if expected.is_array() || expected.is_object() {
                "not the source's".into()
            } else {
                format!("{found}, but the source's is {expected}")
            };
            findings.push(
                Cause::HostFiles
                    .finding(layout::CONFIG, format!("`{}` is {how}", key.trim_start_matches('.'))),
            );
        }
    }
}

pub fn tokenizer_finding(entry: &Entry, reference: &Reference, answers: &[Recorded]) -> Option<Finding> {
    let differs = reference
        .answers
        .iter()
        .zip(answers)
        .find(|(expected, found)| expected.ids_sha256 != found.ids_sha256);
    let is_same_file =
        entry.files.get(layout::TOKENIZER).is_some_and(|record| record.sha256 == reference.tokenizer_sha256);
    let message = match differs {
        Some((expected, _)) => {
            format!("it gives other token ids than the source for the probe {}", expected.id)
        }
        None if !is_same_file => "it is not the source's effective tokenizer".into(),
        None => return None,
    };
    Some(Cause::HostFiles.finding(layout::TOKENIZER, message))
}

/// The answers side by side, and the largest error after each layer.
pub fn compare(reference: &Reference, found: &[Recorded], limit: f64) -> (Answers, Vec<Gap>) {
    let matching = |expected: &Recorded| found.iter().find(|found| found.id == expected.id);
    let pairs = reference.answers.iter().map(|expected| AnswerPair {
        id: expected.id.clone(),
        expected: expected.probabilities.clone(),
        found: matching(expected).map(|found| found.probabilities.clone()).unwrap_or_default(),
    });
    let layer = |index: usize| {
        Gap::largest(reference.answers.iter().filter_map(|expected| {
            let (expected, found) = (expected.layers.get(index)?, matching(expected)?.layers.get(index)?);
            Some(Gap::of_rows(expected, found, expected.len()))
        }))
    };
    (
        Answers::new(pairs.collect(), limit),
        (0..reference.config.d3pack.text.layer_types.len()).map(layer).collect(),
    )
}

/// Rounding errs a little in every layer, so the one to blame is the first that makes a large share of the error.
pub fn first_diverging(layer_errors: &[Gap]) -> Option<usize> {
    let steps: Vec<_> = (0..layer_errors.len())
        .map(|layer| {
            layer_errors[layer].0 - layer.checked_sub(1).map_or(0.0, |before| layer_errors[before].0)
        })
        .collect();
    let largest = steps.iter().copied().fold(0.0, f64::max);
    steps.iter().position(|&step| step > 0.0 && step >= largest / 2.0)
}

/// For a pinned member, holds the bundle against the answers that upstream recorded from the real weights.
pub fn check_upstream(
    lab: &mut Lab,
    entry: &Entry,
    family: &Family,
    report: &mut Report,
    progress: &dyn Progress,
) -> Result<Option<Answers>> {
    const STEP: &str = "upstream's answers";
    if entry.source.adapter.is_some() {
        report.skip(STEP, "an adapter changes the answers", progress);
        return Ok(None);
    }
    let Some(member) = family.by_source(&entry.source) else {
        report.skip(STEP, "the source is not a pinned member of the family", progress);
        return Ok(None);
    };
    let has_tower = lab.model().config().vision.is_some();
    let requests =
        family.readiness_requests.iter().filter(|request| has_tower || !reference::has_media(request));
    let probes: String = requests.map(|request| format!("{request}\n")).collect();
    let pair = |found: Recorded| {
        let id = found.id.trim_start_matches('/').to_owned();
        AnswerPair {
            expected: member.readiness_answers.get(&id).cloned().unwrap_or_default(),
            found: found.probabilities,
            id,
        }
    };
    let pairs = reference::answer(lab, &probes, STEP, progress)?.into_iter().map(pair).collect();
    let answers =
        Answers::new(pairs, limits::sum(limits::storage(entry.recipe.weights), limits::UPSTREAM_BF16));
    let finding = answers.failure().map(|(id, message)| {
        Cause::Upstream.finding(id, format!("against {}'s published answer, {message}", member.name))
    });
    report.step(STEP, answers.summary(), finding.into_iter().collect(), progress);
    Ok(Some(answers))
}
