//! The bundle's host files and layers, against the source's.

use d3pack_base::Gap;
use d3pack_bundle::{Cause, Finding};
use d3pack_registry::format::Entry;
use d3pack_registry::{BundleConfig, layout};
use serde_json::{Value, json};

use super::Reference;
use super::asking::Recorded;

/// The keys in which the bundle's config is not its source's.
pub fn config_findings(bundle: &BundleConfig, source: &BundleConfig) -> Vec<Finding> {
    let mut expected = BundleConfig {
        model_name: bundle.model_name.clone(),
        text_buckets: bundle.text_buckets.clone(),
        vision_buckets: bundle.vision_buckets.clone(),
        vision: source.vision.clone().filter(|_| !bundle.vision_buckets.is_empty()),
        layout: bundle.layout,
        ..source.clone()
    };
    expected.d3pack.text_parts.clone_from(&bundle.d3pack.text_parts);
    expected.d3pack.unmerged.clone_from(&bundle.d3pack.unmerged);
    expected.d3pack.tuned.clone_from(&bundle.d3pack.tuned);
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

/// The largest error of any probe after each layer.
pub fn layer_errors(reference: &Reference, found: &[Recorded]) -> Vec<Gap> {
    let matching = |expected: &Recorded| found.iter().find(|found| found.id == expected.id);
    let layer = |index: usize| {
        Gap::largest(reference.answers.iter().filter_map(|expected| {
            let (expected, found) = (expected.layers.get(index)?, matching(expected)?.layers.get(index)?);
            Some(Gap::of_rows(expected, found, expected.len()))
        }))
    };
    (0..reference.config.d3pack.text.layer_types.len()).map(layer).collect()
}

/// Rounding errs a little in every layer, so one is named only if most of the error appears in it at once.
pub fn dominant_layer(layer_errors: &[Gap]) -> Option<usize> {
    let largest = Gap::largest(layer_errors.iter().copied()).0;
    let before = |layer: usize| layer.checked_sub(1).map_or(0.0, |before| layer_errors[before].0);
    (0..layer_errors.len())
        .find(|&layer| largest > 0.0 && layer_errors[layer].0 - before(layer) >= 0.7 * largest)
}
