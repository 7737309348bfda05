//! A checkpoint's tensors.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use d3pack_base::hash::FileDigest;
use d3pack_base::{Error, Progress, Result};
use d3pack_registry::BundleConfig;
use d3pack_registry::tensors::{READOUT, factors_of};

use crate::architecture::{self, Expected};
use crate::outline::missing;
use crate::shard::{LocalFile, Shard, WeightFile};
use crate::{Adapter, EffectiveTokenizer, Outline, SourceTensor, model_sha256, names, wrappers};

/// A checkpoint that has exactly the tensors that its config calls for, each with the right shape.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    outline: Outline,
    shards: Vec<Arc<Shard>>,
    tensors: BTreeMap<String, SourceTensor>,
    adapter: Option<Arc<Adapter>>,
}

impl Checkpoint {
    /// Opens a local folder under its [`Outline::default_name`].
    pub fn open_folder(folder: &Path) -> Result<Self> {
        Self::open(Outline::read(folder, &Outline::default_name(folder))?)
    }

    /// Reads the weight files' headers, and no weight.
    pub fn open(outline: Outline) -> Result<Self> {
        let folder = outline.folder.clone();
        Self::open_with(outline, |file| {
            let path = folder.join(file);
            if path.exists() { Ok(Arc::new(LocalFile::open(&path)?)) } else { Err(missing(&folder, file)) }
        })
    }

    /// The same, with the weight files that `open` gives for their names.
    pub fn open_with(
        mut outline: Outline,
        open: impl Fn(&str) -> Result<Arc<dyn WeightFile>>,
    ) -> Result<Self> {
        let mut shards = Vec::new();
        let mut tensors = BTreeMap::new();
        for file in &outline.weight_files {
            let (shard, metadata) = Shard::open(&outline.folder.join(file), open(file)?)?;
            for (stored_name, info) in metadata.tensors().into_iter().collect::<BTreeMap<_, _>>() {
                let is_readout = file == names::READOUT;
                let name = if is_readout { format!("readout.{stored_name}") } else { bare(&stored_name) };
                if !is_unused(&name)
                    && tensors.insert(name.clone(), SourceTensor::new(&shard, &name, info)?).is_some()
                {
                    return Err(mismatch(format!("the checkpoint has the tensor `{name}` twice")));
                }
            }
            shards.push(shard);
        }
        if !tensors.keys().any(|name| name.starts_with("visual.")) {
            outline.description.config.vision = None;
        }
        check_tensors(&outline.description.config, &tensors)?;
        Ok(Self { outline, shards, tensors, adapter: None })
    }

    /// [`Self::with_adapter`] for a bundle that exists already, so that what a conversion would refuse is a warning.
    pub fn with_recorded_adapter(self, adapter: Option<Adapter>, progress: &dyn Progress) -> Result<Self> {
        if let Some(Err(error)) = adapter.as_ref().map(|adapter| adapter.check_companions(&self.outline)) {
            progress.caution(&format!("{error}; the bundle has the base's"));
        }
        self.with_adapter(adapter)
    }

    /// The model that `adapter` makes of this one, which has none yet.
    pub fn with_adapter(mut self, adapter: Option<impl Into<Arc<Adapter>>>) -> Result<Self> {
        let Some(adapter) = adapter.map(Into::into) else { return Ok(self) };
        for (name, change) in adapter.changes(self.config())? {
            let mut tensor = change.replacement.map_or_else(|| self.tensor(&name).cloned(), Ok)?;
            tensor.update = change.update.map(Arc::new);
            self.tensors.insert(name, tensor);
        }
        Ok(Self { adapter: Some(adapter), ..self })
    }

    /// The tensors that a bundle of this config stores: where it has an update unmerged, the base's weight and the
    /// two factors.
    pub fn as_stored_in(&self, bundle: &BundleConfig) -> Result<Self> {
        let mut stored = self.clone();
        for name in bundle.d3pack.unmerged.keys() {
            let update = stored.tensors.get_mut(name).and_then(|tensor| tensor.update.take());
            let update = update.filter(|update| Some(&update.a.shape[0]) == bundle.d3pack.unmerged.get(name));
            let update = update.ok_or_else(|| {
                Error::input(format!(
                    "the source has no update of `{name}` with the rank that the bundle has"
                ))
                .with_hint("give the adapter that the bundle was converted with")
            })?;
            stored.tensors.extend(factors_of(name).into_iter().zip(update.balanced()?));
        }
        stored.outline.description.config.d3pack.unmerged.clone_from(&bundle.d3pack.unmerged);
        Ok(stored)
    }

    pub fn outline(&self) -> &Outline {
        &self.outline
    }

    /// The model's shape and settings, with no buckets.
    pub fn config(&self) -> &BundleConfig {
        &self.outline.description.config
    }

    /// A tensor by its name without any wrapper in front.
    pub fn tensor(&self, name: &str) -> Result<&SourceTensor> {
        self.tensors.get(name).ok_or_else(|| mismatch(format!("the tensor `{name}` is missing")))
    }

    /// The tokenizer that Transformers would build from this folder.
    pub fn tokenizer(&self) -> Result<EffectiveTokenizer> {
        self.outline.tokenizer()
    }

    /// The names of all input files.
    pub fn files(&self) -> impl Iterator<Item = &String> {
        self.outline.weight_files.iter().chain(&self.outline.small_files)
    }

    /// Given the digests of [`Self::files`], checks the manifest if there is one, and returns upstream's identity,
    /// which covers no adapter.
    pub fn identify(&self, digests: &BTreeMap<String, FileDigest>) -> Result<String> {
        self.shards.iter().try_for_each(|shard| shard.file.check_unchanged())?;
        self.adapter.iter().try_for_each(|adapter| adapter.check_unchanged())?;
        let hashes = digests.iter().map(|(name, digest)| (name.as_str(), digest.sha256.as_str()));
        let identity = model_sha256(&self.outline.description.decision, hashes);
        self.outline.manifest.iter().try_for_each(|manifest| manifest.check(digests, &identity))?;
        Ok(identity)
    }
}

fn check_tensors(config: &BundleConfig, tensors: &BTreeMap<String, SourceTensor>) -> Result<()> {
    let expected = architecture::tensors(config);
    let mut faults = Vec::new();
    for Expected { name, shape, .. } in &expected {
        faults.push(match tensors.get(name).map(|tensor| &tensor.shape) {
            Some(found) if found == shape => continue,
            Some(found) => {
                format!("the tensor `{name}` has the shape {found:?}, but config.json calls for {shape:?}")
            }
            None if name == READOUT => format!("the tensor `weight` is missing from {}", names::READOUT),
            None => format!("the tensor `{name}` is missing"),
        });
    }
    let known: BTreeSet<_> = expected.iter().map(|wanted| &wanted.name).collect();
    let unknown = tensors.keys().filter(|name| !known.contains(name));
    faults.extend(unknown.map(|name| format!("the tensor `{name}` has no place in config.json's model")));
    match &faults[..] {
        [] => Ok(()),
        [only] => Err(mismatch(only.clone())),
        [first, others @ ..] => Err(mismatch(format!("{first} (and {} more)", others.len()))),
    }
}

fn mismatch(message: String) -> Error {
    Error::input(message).with_hint(
        "check that the weights and config.json come from the same export, or download the checkpoint again",
    )
}

/// The name as upstream's checkpoints spell it. One that leads nowhere stays, for the error to show.
fn bare(name: &str) -> String {
    wrappers::unwrapped(name).unwrap_or_else(|| name.strip_prefix("model.").unwrap_or(name).into())
}

fn is_unused(name: &str) -> bool {
    wrappers::is_leftover(name) || name.ends_with(".inv_freq")
}
