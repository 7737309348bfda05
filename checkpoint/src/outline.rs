//! Which files of a folder make up its model, as Transformers 5.17 chooses them, and what the small ones say.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use d3pack_base::hash::{FileDigest, sha256_hex};
use d3pack_base::{Error, Progress, Result, Silent, files};
use d3pack_registry::format::Entry;
use d3pack_registry::layout;
use serde::Deserialize;
use serde_json::Value;

use crate::config::refuse_other_architectures;
use crate::manifest::Manifest;
use crate::names::is_there;
use crate::processor::Processors;
use crate::shard::refuse_format;
use crate::tokenizer::TokenizerSettings;
use crate::{Description, EffectiveTokenizer, assumptions, names, wrappers};

/// What a checkpoint's small files say, before any weight file is opened or downloaded.
#[derive(Clone, Debug)]
pub struct Outline {
    pub folder: PathBuf,
    pub description: Description,
    /// The backbone's files and the readout.
    pub weight_files: Vec<String>,
    /// The other files that count as input.
    pub small_files: Vec<String>,
    /// Files that are there and were passed over, and why.
    pub cautions: Vec<String>,
    /// Why no bundle could treat pictures as Transformers would, if that is so.
    pub media_conflict: Option<String>,
    tokenizer_settings: Result<TokenizerSettings>,
    pub(crate) manifest: Option<Manifest>,
}

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

impl Outline {
    /// Reads the configs. The model is called `name` unless its manifest names it.
    pub fn read(folder: &Path, name: &str) -> Result<Self> {
        Self::read_among(folder, name, |file| is_there(folder, file))
    }

    /// The same, where `has` says whether the checkpoint has [`names::SINGLE_SHARD`] or one of
    /// [`names::CONDITIONAL`], which take the place of other files.
    pub fn read_among(folder: &Path, name: &str, has: impl Fn(&str) -> bool) -> Result<Self> {
        let outline = Self::of_any_model(folder, name, &has)?;
        assumptions::check_decision(folder, &outline.description.decision)?;
        let is_offered =
            |file: &str| if names::CONDITIONAL.contains(&file) { has(file) } else { is_there(folder, file) };
        assumptions::check_templates(folder, is_offered)?;
        assumptions::check_tokenizer(folder, &outline.tokenizer_settings.clone()?.added)?;
        Ok(outline)
    }

    /// Without asking whether d3's prompt suits it.
    fn of_any_model(folder: &Path, name: &str, has: impl Fn(&str) -> bool) -> Result<Self> {
        if !folder.is_dir() {
            let error = Error::input(format!("`{}` is not a folder", folder.display()))
                .with_hint("name the folder that holds config.json");
            return Err(foreign_weights(folder).unwrap_or(error));
        }
        let present = |file: &str| is_there(folder, file).then(|| folder.join(file));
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
        let processors = Processors::read(folder, has(names::PROCESSOR_CONFIG))?;
        let media_conflict = processors.apply(&mut description.config)?;

        // The single file wins, unless it is itself one of the index's shards.
        let lists_single =
            |Index { weight_map }: Index| weight_map.values().any(|file| file == names::SINGLE_SHARD);
        let index = present(names::INDEX)
            .filter(|path| !has(names::SINGLE_SHARD) || files::read_json(path).is_ok_and(lists_single));
        let is_index_stale = index.is_none() && is_there(folder, names::INDEX);
        let stale = format!(
            "`{}` does not list `{}`, so the index and its shards are ignored, as Transformers ignores them",
            names::INDEX,
            names::SINGLE_SHARD
        );
        let mut shards = BTreeSet::from([names::SINGLE_SHARD.to_owned()]);
        if let Some(path) = index {
            let Index { weight_map } = files::read_json(&path)?;
            let mut tensors = weight_map.keys().filter_map(|name| wrappers::unwrapped(name));
            if !tensors.any(|name| name.starts_with("visual.")) {
                description.config.vision = None;
            }
            shards = weight_map.into_values().collect();
            let is_foreign =
                |shard: &&String| !files::is_contained(shard) || !shard.ends_with(".safetensors");
            if let Some(shard) = shards.iter().find(is_foreign) {
                let path = path.display();
                let message =
                    format!("`{path}` names {shard:?}, which is not a safetensors file in the checkpoint");
                return Err(Error::input(message).with_hint("restore the index from the model's repository"));
            }
        }
        shards.insert(names::READOUT.to_owned());
        let is_read = |file: &&str| is_there(folder, file) && !(*file == names::INDEX && is_index_stale);
        let small_files = names::REQUIRED.into_iter().chain(names::OPTIONAL).filter(is_read);
        let tokenizer_settings = TokenizerSettings::read(|file| folder.join(file), has);
        let token_files = tokenizer_settings.iter().flat_map(|settings| settings.added.files.iter().copied());
        let small_files = small_files.chain(processors.joint_file()).chain(token_files);
        Ok(Self {
            folder: folder.to_owned(),
            description,
            weight_files: shards.into_iter().collect(),
            small_files: small_files.map(String::from).collect(),
            cautions: Vec::from_iter(is_index_stale.then_some(stale)),
            media_conflict,
            tokenizer_settings,
            manifest,
        })
    }

    /// The source of a bundle that exists already, so that it need not be one that a conversion would take. One that
    /// is no longer read as it was for `entry` is refused.
    pub fn recorded(folder: &Path, entry: &Entry, progress: &dyn Progress) -> Result<Self> {
        Self::recorded_among(folder, entry, |file| is_there(folder, file), progress)
    }

    /// The same, with `has` as for [`Self::read_among`].
    pub fn recorded_among(
        folder: &Path,
        entry: &Entry,
        has: impl Fn(&str) -> bool,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let outline = Self::of_any_model(folder, &entry.name, has)?;
        if let Some(change) = outline.change_of_reading(entry) {
            let message = format!("the source of {} would now be read differently: {change}", entry.name);
            return Err(Error::input(message).with_hint(
                "d3pack now reads it as Transformers does, so convert it again; or use the d3pack that converted it",
            ));
        }
        if let Some(conflict) = outline.media_conflict.as_ref().filter(|_| !entry.recipe.patches.is_empty()) {
            progress.caution(&format!("{conflict}, which {} ignores; convert it again", entry.name));
        }
        Ok(outline)
    }

    /// Nothing, if the folder is simply another model's.
    fn change_of_reading(&self, entry: &Entry) -> Option<String> {
        let recorded = &entry.source.files;
        let has_recorded_configs = || {
            names::REQUIRED.iter().all(|&file| {
                FileDigest::of_file(&self.folder.join(file), &Silent).ok().as_ref() == recorded.get(file)
            })
        };
        let takes_over =
            |file: &&String| *file == names::SINGLE_SHARD || names::CONDITIONAL.contains(&file.as_str());
        let read = self.weight_files.iter().chain(&self.small_files);
        if let Some(file) = read.filter(takes_over).find(|file| !recorded.contains_key(*file)) {
            return has_recorded_configs()
                .then(|| format!("`{file}` counts, and the entry does not record it"));
        }
        let peculiarity = self.tokenizer_settings.as_ref().ok()?.peculiarity()?;
        let built = self.tokenizer().ok().map(|built| sha256_hex(&built.json));
        let shipped = entry.files.get(layout::TOKENIZER).map(|file| file.sha256.clone());
        (built != shipped && has_recorded_configs()).then_some(peculiarity)
    }

    /// The tokenizer that Transformers would build from this folder.
    pub(crate) fn tokenizer(&self) -> Result<EffectiveTokenizer> {
        EffectiveTokenizer::build(&self.tokenizer_settings.clone()?, &self.description)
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

pub(crate) fn missing(folder: &Path, file: &str) -> Error {
    let has = |file| is_there(folder, file);
    if has(names::ADAPTER_CONFIG) && !has(names::SINGLE_SHARD) && !has(names::INDEX) {
        return Error::input(format!("`{}` holds a LoRA adapter, not a whole checkpoint", folder.display()))
            .with_hint(
                "name its base with `--size`, `--repo` or `--checkpoint`, and this folder with `--adapter`",
            );
    }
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
