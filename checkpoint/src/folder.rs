//! A checkpoint folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use d3pack_base::hash::FileDigest;
use d3pack_base::{Error, Result, files};
use d3pack_registry::BundleConfig;
use d3pack_registry::tensors::READOUT;
use serde::Deserialize;
use serde_json::Value;

use crate::config::refuse_other_architectures;
use crate::manifest::Manifest;
use crate::shard::{LocalFile, Shard, WeightFile, refuse_format};
use crate::{Adapter, Description, EffectiveTokenizer, SourceTensor, architecture, model_sha256, names};

/// What a checkpoint's small files say, before any weight file is opened or downloaded.
#[derive(Clone, Debug)]
pub struct Outline {
    pub folder: PathBuf,
    pub description: Description,
    /// The backbone's files and the readout.
    pub weight_files: Vec<String>,
    /// The other files that count as input.
    pub small_files: Vec<String>,
    manifest: Option<Manifest>,
}

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

impl Outline {
    /// Reads the configs. The model is called `name` unless its manifest names it.
    pub fn read(folder: &Path, name: &str) -> Result<Self> {
        if !folder.is_dir() {
            let foreign = foreign_weights(folder);
            let message = format!("`{}` is not a folder", folder.display());
            return Err(foreign.unwrap_or_else(|| {
                Error::input(message).with_hint("name the folder that holds config.json")
            }));
        }
        let present = |file: &str| Some(folder.join(file)).filter(|path| path.symlink_metadata().is_ok());
        let required = |file: &str| present(file).ok_or_else(|| missing(folder, file));
        let raw: Value = files::read_json(&required(names::CONFIG)?)?;
        refuse_other_architectures(&raw)?;
        let manifest: Option<Manifest> =
            present(names::MANIFEST).map(|path| files::read_json(&path)).transpose()?;
        manifest.iter().try_for_each(Manifest::check_schema)?;
        let name = manifest.as_ref().and_then(|manifest| manifest.model_name.as_deref()).unwrap_or(name);
        let mut description =
            Description::parse(name, &raw, files::read_json(&required(names::DECISION_CONFIG)?)?)?;
        names::REQUIRED.into_iter().try_for_each(|file| required(file).map(drop))?;
        if let Some(path) = present(names::PREPROCESSOR_CONFIG) {
            description.set_normalisation(&files::read_json(&path)?)?;
        }
        let mut shards = BTreeSet::from([names::SINGLE_SHARD.to_owned()]);
        if let Some(path) = present(names::INDEX) {
            let Index { weight_map } = files::read_json(&path)?;
            if !weight_map.keys().any(|name| is_visual(name)) {
                description.config.vision = None;
            }
            shards = weight_map.into_values().collect();
            if let Some(shard) =
                shards.iter().find(|shard| !files::is_contained(shard) || !shard.ends_with(".safetensors"))
            {
                let message = format!(
                    "`{}` names {shard:?}, which is not a safetensors file in the checkpoint",
                    path.display()
                );
                return Err(Error::input(message).with_hint("restore the index from the model's repository"));
            }
        }
        shards.insert(names::READOUT.to_owned());
        let small_files =
            names::REQUIRED.into_iter().chain(names::OPTIONAL).filter(|file| present(file).is_some());
        let (weight_files, small_files) =
            (shards.into_iter().collect(), small_files.map(String::from).collect());
        Ok(Self { folder: folder.to_owned(), description, weight_files, small_files, manifest })
    }

    /// The SPDX identifier of the model's licence, where its manifest states one.
    pub fn licence(&self) -> Option<&str> {
        self.manifest.as_ref()?.licence.as_ref()?["spdx"].as_str()
    }

    /// What to call the model in `folder`: the folder's name, or the repository's for a snapshot in the Hub's cache.
    pub fn default_name(folder: &Path) -> String {
        let folder = fs::canonicalize(folder).unwrap_or_else(|_| folder.to_owned());
        let parts: Vec<_> = folder.iter().map(|part| part.to_string_lossy()).collect();
        match &parts[..] {
            [.., repo, snapshots, _] if snapshots == "snapshots" && repo.starts_with("models--") => {
                repo.splitn(3, "--").last().unwrap_or_default().to_owned()
            }
            _ => parts.last().map(|name| name.to_string()).unwrap_or_default(),
        }
    }
}

/// A checkpoint that has exactly the tensors that its config calls for, each with the right shape.
#[derive(Debug)]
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
        let (mut shards, mut tensors) = (Vec::new(), BTreeMap::new());
        for file in &outline.weight_files {
            let (shard, metadata) = Shard::open(&outline.folder.join(file), open(file)?)?;
            for (stored_name, info) in metadata.tensors().into_iter().collect::<BTreeMap<_, _>>() {
                let name = if file == names::READOUT {
                    format!("readout.{stored_name}")
                } else {
                    bare(&stored_name).into()
                };
                if !is_unused(&name) && tensors.insert(name.clone(), shard.tensor(&name, info)?).is_some() {
                    return Err(mismatch(format!("the checkpoint has the tensor `{name}` twice")));
                }
            }
            shards.push(shard);
        }
        if !tensors.keys().any(|name| is_visual(name)) {
            outline.description.config.vision = None;
        }
        check_tensors(&outline.description.config, &tensors)?;
        Ok(Self { outline, shards, tensors, adapter: None })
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

    /// The configs and file names.
    pub fn outline(&self) -> &Outline {
        &self.outline
    }

    /// The model's shape and settings, with no buckets.
    pub fn config(&self) -> &BundleConfig {
        &self.outline.description.config
    }

    /// A tensor by its name without any `model.` in front.
    pub fn tensor(&self, name: &str) -> Result<&SourceTensor> {
        self.tensors.get(name).ok_or_else(|| mismatch(format!("the tensor `{name}` is missing")))
    }

    /// The tokenizer that Transformers would build from this folder.
    pub fn tokenizer(&self) -> Result<EffectiveTokenizer> {
        EffectiveTokenizer::build(&self.outline.folder, &self.outline.description)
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
    let mut faults: Vec<_> = expected
        .iter()
        .filter_map(|wanted| match tensors.get(&wanted.name) {
            None if wanted.name == READOUT => {
                Some(format!("the tensor `weight` is missing from {}", names::READOUT))
            }
            None => Some(format!("the tensor `{}` is missing", wanted.name)),
            Some(found) if found.shape != wanted.shape => Some(format!(
                "the tensor `{}` has the shape {:?}, but config.json calls for {:?}",
                wanted.name, found.shape, wanted.shape
            )),
            Some(_) => None,
        })
        .collect();
    let known: BTreeSet<_> = expected.iter().map(|wanted| &wanted.name).collect();
    faults.extend(
        tensors
            .keys()
            .filter(|name| !known.contains(name))
            .map(|name| format!("the tensor `{name}` has no place in config.json's model")),
    );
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

fn bare(name: &str) -> &str {
    name.strip_prefix("model.").unwrap_or(name)
}

fn is_visual(name: &str) -> bool {
    bare(name).starts_with("visual.")
}

/// Leftovers of the text generator that d3 was trained from.
fn is_unused(name: &str) -> bool {
    name.starts_with("lm_head.") || name.starts_with("mtp.") || name.ends_with(".inv_freq")
}

fn missing(folder: &Path, file: &str) -> Error {
    let foreign = || {
        let paths: BTreeSet<_> = fs::read_dir(folder).ok()?.flatten().map(|entry| entry.path()).collect();
        paths.iter().find_map(|path| foreign_weights(path))
    };
    [names::CONFIG, names::SINGLE_SHARD].contains(&file).then(foreign).flatten().unwrap_or_else(|| {
        Error::input(format!("`{file}` is missing from `{}`", folder.display()))
            .with_hint("use a complete d3 checkpoint, or download this one again")
    })
}

fn foreign_weights(path: &Path) -> Option<Error> {
    let format = match path.extension()?.to_str()? {
        "gguf" => "GGUF",
        "pt" | "pth" | "ckpt" | "pkl" => "pickle",
        "bin" if path.file_name()?.to_str()?.starts_with("pytorch_model") => "pickle",
        _ => return None,
    };
    Some(refuse_format(&path.display().to_string(), format))
}
