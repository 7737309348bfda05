//! Giving each of an adapter's tensors its place in a model, or refusing it.

use std::collections::BTreeMap;

use d3pack_base::{Error, Result, text};
use d3pack_registry::BundleConfig;
use d3pack_registry::tensors::READOUT;

use super::Adapter;
use super::key::{Key, Part};
use super::settings::MERGE_YOURSELF;
use crate::architecture::{self, Expected, Role};
use crate::{LowRank, SourceTensor};

const OTHER_BASE: &str =
    "check that the adapter was trained on this model, and that its two files belong together";

/// What an adapter does to one tensor of the model.
#[derive(Default)]
pub struct Change {
    pub replacement: Option<SourceTensor>,
    /// Applies to the replacement, if there is one.
    pub update: Option<LowRank>,
}

struct Named<'a> {
    name: &'a str,
    key: Key,
    tensor: &'a SourceTensor,
}

impl Adapter {
    /// The tensors that it changes in a model of this config. It is refused unless all of it has a place there.
    pub fn targets(&self, config: &BundleConfig) -> Result<Vec<String>> {
        Ok(self.changes(config)?.into_keys().collect())
    }

    /// The rank of each update that would run beside its weight. The readout is small, and so is always merged; any
    /// other change is refused, since it would alter a file that the bundle is to share with its base.
    pub fn unmerged_ranks(&self, config: &BundleConfig) -> Result<BTreeMap<String, usize>> {
        let changes = self.changes(config)?;
        let mut ranks = BTreeMap::new();
        let mut shared = Vec::new();
        for tensor in architecture::tensors(config).into_iter().filter(|tensor| tensor.role != Role::Readout)
        {
            match changes.get(&tensor.name) {
                Some(Change { replacement: None, update: Some(update) }) if tensor.is_projected_by() => {
                    ranks.insert(tensor.name, update.a.shape[0]);
                }
                Some(_) => shared.push(tensor.name),
                None => {}
            }
        }
        if shared.is_empty() {
            return Ok(ranks);
        }
        Err(Error::input(format!(
            "the adapter changes {}, so the bundle could not share its base's files",
            text::abridged_names(&shared, 3)
        ))
        .with_hint("leave out `--unmerged`; or train only linear layers and the readout, with no bias and no other `modules_to_save`"))
    }

    /// The changes to a model of this config, by the names of its tensors.
    pub(crate) fn changes(&self, config: &BundleConfig) -> Result<BTreeMap<String, Change>> {
        let model: BTreeMap<_, _> =
            architecture::tensors(config).into_iter().map(|tensor| (tensor.name.clone(), tensor)).collect();
        let mut placed: BTreeMap<&str, BTreeMap<Part, Named>> = BTreeMap::new();
        let mut unplaced = Vec::new();
        for (name, tensor) in &self.tensors {
            let key = Key::parse(name);
            // A training script may call the readout anything, but nothing else has its shape.
            let is_readout =
                key.is_saved_module(&self.settings.modules_to_save) && tensor.shape == model[READOUT].shape;
            let target = key.target().or(is_readout.then(|| READOUT.into()));
            let Some(target) = target.and_then(|target| model.get(&target)) else {
                unplaced.push(name.as_str());
                continue;
            };
            let parts = placed.entry(&target.name).or_default();
            if let Some(other) = parts.insert(key.part, Named { name, key, tensor }) {
                return Err(conflict(other.name, name, &target.name));
            }
        }
        if let Some(first) = unplaced.first() {
            return Err(unplaced_error(first, unplaced.len() - 1));
        }
        if let Some(tensor) = &self.readout {
            let name = crate::names::READOUT;
            // Whether a readout that was saved apart already holds an update cannot be told.
            if let Some(other) = placed.get(READOUT).and_then(|parts| parts.values().next()) {
                return Err(conflict(other.name, name, READOUT));
            }
            placed.insert(READOUT, [(Part::Whole, Named { name, key: Key::parse(READOUT), tensor })].into());
        }
        placed.into_iter().map(|(name, parts)| Ok((name.into(), self.change(&model[name], parts)?))).collect()
    }

    fn change(&self, target: &Expected, mut parts: BTreeMap<Part, Named>) -> Result<Change> {
        let mut change = Change::default();
        if let Some(whole) = parts.remove(&Part::Whole) {
            change.replacement = Some(whole.shaped(&target.shape, "the model")?);
        }
        let Some(first) = parts.values().next() else { return Ok(change) };
        // The convolution has a group for each channel, and PEFT defines no merge for that.
        if target.shape.len() == 1 || target.name.ends_with(".conv1d.weight") {
            let message =
                format!("the adapter's `{}` updates `{}`, which is not a matrix", first.name, target.name);
            return Err(Error::input(message).with_hint("train without that module in `target_modules`"));
        }
        let is_transposed = matches!(target.role, Role::Embeddings | Role::PositionRows);
        let wanted = if is_transposed { [Part::EmbeddingA, Part::EmbeddingB] } else { [Part::A, Part::B] };
        if !parts.keys().eq(&wanted) {
            let message =
                format!("the adapter's `{}` is not one of a pair, A and B, for this layer", first.name);
            return Err(
                Error::input(message).with_hint("save the adapter again with PEFT's `save_pretrained`")
            );
        }
        let (rank, scale) = self.settings.of_module(&first.key.module)?;
        let rows = target.shape[0];
        let rest = &target.shape[1..];
        let shapes = match is_transposed {
            true => [vec![rank, rows], vec![rest[0], rank]],
            false => [[&[rank], rest].concat(), [vec![rows, rank], vec![1; rest.len() - 1]].concat()],
        };
        let reason = format!("the model with the rank {rank} of adapter_config.json");
        let [a, b] = [0, 1].map(|at| parts[&wanted[at]].shaped(&shapes[at], &reason));
        change.update = Some(LowRank { a: a?, b: b?, scale, is_transposed });
        Ok(change)
    }
}

impl Named<'_> {
    fn shaped(&self, shape: &[usize], reason: &str) -> Result<SourceTensor> {
        if self.tensor.shape == shape {
            return Ok(self.tensor.clone());
        }
        let name = self.name;
        let found = &self.tensor.shape;
        let message =
            format!("the adapter's `{name}` has the shape {found:?}, but {reason} calls for {shape:?}");
        Err(Error::input(message).with_hint(OTHER_BASE))
    }
}

fn conflict(first: &str, second: &str, target: &str) -> Error {
    Error::input(format!("the adapter has both `{first}` and `{second}` for `{target}`"))
        .with_hint("remove the one that the trained model does not use")
}

fn unplaced_error(name: &str, others: usize) -> Error {
    let more = if others == 0 { String::new() } else { format!(" (and {others} more)") };
    let (why, hint) = if name.contains("lora_magnitude_vector") {
        ("belongs to DoRA, which d3pack does not merge", MERGE_YOURSELF)
    } else if name.contains("lm_head") {
        let hint = "train the readout instead, and remove that tensor";
        ("is for `lm_head`, which a d3 model does not have", hint)
    } else {
        ("has no place in the model", OTHER_BASE)
    };
    Error::input(format!("the adapter's `{name}`{more} {why}")).with_hint(hint)
}
