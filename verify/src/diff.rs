//! What differs between two bundles, by their entries and by their tensors.

use std::collections::BTreeSet;
use std::fmt;

use d3pack_base::{Progress, Result, text};
use d3pack_bundle::Bundle;
use d3pack_checkpoint::architecture;
use d3pack_registry::format::{Entry, Storage, StoredTensor, TensorMap, Tuning};
use d3pack_registry::layout;
use d3pack_runtime::lab::Weights;
use rayon::prelude::*;
use serde::Serialize;
use serde_json::{Value, json};

/// One fact that is not the same in both. It is null in a bundle that lacks it.
#[derive(Serialize)]
pub struct Change {
    pub what: String,
    pub a: Value,
    pub b: Value,
}

#[derive(Serialize)]
pub struct Tensors {
    /// How many have the same bytes.
    pub same: usize,
    /// Those that cannot be compared, and then those that changed most.
    pub changed: Vec<TensorChange>,
}

#[derive(Serialize)]
pub struct TensorChange {
    pub name: String,
    /// Null in a bundle that lacks the tensor.
    pub a: Option<Form>,
    pub b: Option<Form>,
    /// The length of the difference over that of A's values. Null unless both have it in one shape.
    pub relative_change: Option<f64>,
}

#[derive(PartialEq, Serialize)]
pub struct Form {
    #[serde(rename = "type")]
    storage: Storage,
    shape: Vec<usize>,
}

/// The source, the recipe, the size and the memory.
pub fn changes(a: &Entry, b: &Entry) -> Vec<Change> {
    let pairs = facts(a).into_iter().zip(facts(b));
    pairs.filter(|(a, b)| a != b).map(|((what, a), (_, b))| Change { what: what.into(), a, b }).collect()
}

fn facts(entry: &Entry) -> Vec<(&'static str, Value)> {
    let Entry { source, recipe, memory, .. } = entry;
    let hash = |path: &str| json!(entry.files.get(path).map(|file| &file.sha256));
    vec![
        ("name", json!(entry.name)),
        ("bundle_digest", json!(entry.bundle_digest)),
        ("format_version", json!(entry.format_version)),
        ("source.repo", json!(source.repo)),
        ("source.revision", json!(source.revision)),
        ("source.folder", json!(source.folder)),
        ("source.base_sha256", json!(source.base_sha256())),
        ("source.adapter", json!(source.adapter.as_ref().map(|adapter| adapter.identity()))),
        (
            "source.decision_config",
            json!(source.files.get(d3pack_checkpoint::names::DECISION_CONFIG).map(|file| &file.sha256)),
        ),
        ("tokenizer", hash(layout::TOKENIZER)),
        ("readout", hash(layout::READOUT)),
        ("tuned_readouts", hash(layout::TUNED)),
        ("tuning.base_digest", json!(entry.tuning.as_ref().map(|own| &own.base_digest))),
        ("tuning.questions", json!(entry.tuning.as_ref().map(fits))),
        ("recipe.unmerged", json!(recipe.unmerged)),
        ("recipe.layout", json!(recipe.layout)),
        ("recipe.weights", json!(recipe.weights)),
        ("recipe.keep_fp16", json!(recipe.keep_fp16)),
        ("recipe.calibration", json!(recipe.calibration.as_ref().map(ToString::to_string))),
        ("recipe.buckets", json!(recipe.buckets)),
        ("recipe.patches", json!(recipe.patches)),
        ("recipe.part_size", json!(recipe.part_size)),
        ("recipe.graph_version", json!(recipe.graph_version)),
        ("toolchain.d3pack", json!(entry.toolchain.d3pack)),
        ("check.level", json!(entry.check.level)),
        ("check.passed", json!(entry.check.passed)),
        ("size.distinct_bytes", json!(entry.distinct_bytes())),
        ("size.copied_bytes", json!(entry.copied_bytes())),
        ("memory.d3run_bytes", json!(memory.d3run.minimum_bytes)),
        ("memory.d3manager_bytes", json!(memory.d3manager.map(|need| need.minimum_bytes))),
    ]
}

fn fits(tuning: &Tuning) -> String {
    text::join(tuning.by_question.iter().map(|own| format!("{} ({})", own.question, own.fit)), ", ")
}

impl Change {
    /// The fact and its two values, for people.
    pub fn cells(&self) -> Vec<String> {
        let show = |value: &Value| match value {
            Value::Null => "none".into(),
            Value::Number(bytes) if self.what.ends_with("_bytes") => {
                text::size(bytes.as_u64().unwrap_or_default())
            }
            Value::String(hash) if d3pack_base::hash::is_hex(hash, 64) => text::short_hash(hash).into(),
            Value::String(text) => text.clone(),
            Value::Array(items) if items.len() > 8 => format!("{} items", items.len()),
            other => other.to_string(),
        };
        vec![self.what.trim_end_matches("_bytes").into(), show(&self.a), show(&self.b)]
    }
}

struct Opened {
    weights: Weights,
    map: TensorMap,
}

impl Opened {
    fn new(bundle: &Bundle) -> Result<Self> {
        let mut map = bundle.read_tensor_map()?;
        let used =
            BTreeSet::from_iter(architecture::tensors(bundle.config()).into_iter().map(|tensor| tensor.name));
        map.tensors.retain(|name, _| used.contains(name));
        Ok(Self { weights: Weights::of_bundle(bundle)?, map })
    }

    fn form(&self, name: &str) -> Option<Form> {
        self.map
            .tensors
            .get(name)
            .map(|StoredTensor { storage, shape, .. }| Form { storage: *storage, shape: shape.clone() })
    }
}

/// Compares every tensor of two bundles, with only one of each in memory.
pub fn tensors(a: &Bundle, b: &Bundle, progress: &dyn Progress) -> Result<Tensors> {
    let a = Opened::new(a)?;
    let b = Opened::new(b)?;
    let names = BTreeSet::from_iter(a.map.tensors.keys().chain(b.map.tensors.keys()));
    let mut changed = Vec::new();
    progress.begin("Comparing tensors", 0);
    for &name in &names {
        let before = a.form(name);
        let after = b.form(name);
        if before != after || a.weights.bytes(name) != b.weights.bytes(name) {
            let is_comparable = before.as_ref().zip(after.as_ref()).is_some_and(|(a, b)| a.shape == b.shape);
            let relative_change = is_comparable.then(|| relative_change(&a.weights, &b.weights, name));
            changed.push(TensorChange { name: name.clone(), a: before, b: after, relative_change });
        }
        a.weights.release();
        b.weights.release();
    }
    progress.end();
    let size = |tensor: &TensorChange| tensor.relative_change.unwrap_or(f64::INFINITY);
    changed.sort_by(|a, b| size(b).total_cmp(&size(a)));
    Ok(Tensors { same: names.len() - changed.len(), changed })
}

fn relative_change(a: &Weights, b: &Weights, name: &str) -> f64 {
    let a = a.matrix(name);
    let b = b.matrix(name);
    let squares = |[before, after]: &mut [Vec<f32>; 2], row: usize| {
        a.read(row, 0, before);
        b.read(row, 0, after);
        after.iter_mut().zip(&*before).for_each(|(after, before)| *after -= before);
        [after, before].map(|values| f64::from(d3pack_kernels::rows::sum_of_squares(values)))
    };
    let rows: Vec<_> =
        (0..a.rows()).into_par_iter().map_init(|| [0; 2].map(|_| vec![0.0; a.columns()]), squares).collect();
    let [difference, whole] = [0, 1].map(|part| rows.iter().map(|row| row[part]).sum::<f64>());
    if difference == 0.0 { 0.0 } else { (difference / whole).sqrt() }
}

impl fmt::Display for TensorChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.name)?;
        match (&self.a, &self.b, self.relative_change) {
            (Some(a), Some(b), Some(change)) if a == b => write!(f, "changed by {:.2}%", 100.0 * change),
            (Some(a), Some(b), Some(change)) => {
                write!(f, "{} to {}, changed by {:.2}%", a.storage, b.storage, 100.0 * change)
            }
            (Some(a), Some(b), None) => write!(f, "{:?} to {:?}", a.shape, b.shape),
            (a, ..) => write!(f, "only in {}", if a.is_some() { "A" } else { "B" }),
        }
    }
}
