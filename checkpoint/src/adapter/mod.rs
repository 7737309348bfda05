//! A LoRA adapter as PEFT saves it.

mod companions;
mod fit;
mod key;
mod settings;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use d3pack_base::hash::FileDigest;
use d3pack_base::{Error, Progress, Result, files, text};
use d3pack_registry::format;

use self::settings::Settings;
use crate::SourceTensor;
use crate::names::{ADAPTER_CONFIG as CONFIG, READOUT, is_there};
use crate::shard::{LocalFile, Shard};

const WEIGHTS: &str = "adapter_model.safetensors";
const PICKLE: &str = "adapter_model.bin";

/// An adapter whose files have been hashed, and whose values are all finite. No tensor is held in memory.
#[derive(Debug)]
pub struct Adapter {
    folder: PathBuf,
    settings: Settings,
    digests: BTreeMap<String, FileDigest>,
    shards: Vec<Arc<Shard>>,
    tensors: BTreeMap<String, SourceTensor>,
    /// From a file of its own.
    readout: Option<SourceTensor>,
}

impl Adapter {
    pub fn open(folder: &Path, progress: &dyn Progress) -> Result<Self> {
        require_files(folder)?;
        let config = files::read(&folder.join(CONFIG), files::MAX_JSON_BYTES)?;
        let mut adapter = Self {
            folder: folder.to_owned(),
            settings: Settings::parse(&config, &folder.join(CONFIG))?,
            digests: [(CONFIG.into(), FileDigest::of_bytes(&config))].into(),
            shards: Vec::new(),
            tensors: BTreeMap::new(),
            readout: None,
        };
        adapter.tensors = adapter.read_file(WEIGHTS, progress)?;
        if is_there(folder, READOUT) {
            let mut tensors = adapter.read_file(READOUT, progress)?;
            if !tensors.keys().eq(["weight"]) {
                let path = folder.join(READOUT);
                let found = Vec::from_iter(tensors.keys());
                return Err(Error::input(format!("`{}` holds {found:?}, not just `weight`", path.display()))
                    .with_hint(
                        "save the readout's matrix alone, under that name; d3's readout has no bias",
                    ));
            }
            adapter.readout = tensors.remove("weight");
        } else if adapter.tensors.is_empty() {
            return Err(Error::input(format!("`{}` holds no tensor", folder.join(WEIGHTS).display()))
                .with_hint("save the adapter again; after sharded training, gather its weights first"));
        }
        Ok(adapter)
    }

    /// The one among `folders` that `source` records, or None for a source that has no adapter and is given none.
    pub fn recorded(
        source: &format::Source,
        folders: &[PathBuf],
        progress: &dyn Progress,
    ) -> Result<Option<Self>> {
        let recorded = match &source.adapter {
            Some(adapter) => &adapter.files,
            None if folders.is_empty() => return Ok(None),
            None => {
                return Err(Error::input("the bundle was converted without an adapter")
                    .with_hint("leave out `--adapter`"));
            }
        };
        let mut faults = Vec::new();
        for folder in folders {
            let adapter = Self::open(folder, progress)?;
            let differs = |name: &&str| adapter.digests.get(*name) != recorded.get(*name);
            let differing = text::join([CONFIG, WEIGHTS, READOUT].into_iter().filter(differs), "`, `");
            if differing.is_empty() {
                return Ok(Some(adapter));
            }
            let shown = folder.display();
            faults.push(format!("`{shown}` is not the recorded adapter: it differs in `{differing}`"));
        }
        if faults.is_empty() {
            let hash = recorded.get(WEIGHTS).map_or("", |file| text::short_hash(&file.sha256));
            faults.push(format!("the bundle has an adapter, whose {WEIGHTS} has SHA-256 {hash}"));
        }
        Err(Error::input(faults.join("; ")).with_hint(
            "name the folder of the adapter that the bundle was converted with, as `--adapter DIR`",
        ))
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The files that were read.
    pub fn digests(&self) -> &BTreeMap<String, FileDigest> {
        &self.digests
    }

    /// The repository or folder that its config names as its base.
    pub fn stated_base(&self) -> Option<&str> {
        self.settings.base.as_deref()
    }

    pub(crate) fn check_unchanged(&self) -> Result<()> {
        self.shards.iter().try_for_each(|shard| shard.file.check_unchanged())
    }

    fn read_file(&mut self, file: &str, progress: &dyn Progress) -> Result<BTreeMap<String, SourceTensor>> {
        let path = self.folder.join(file);
        let (shard, metadata) = Shard::open(&path, Arc::new(LocalFile::open(&path)?))?;
        progress.begin("Reading the adapter", shard.file.bytes());
        self.digests.insert(file.into(), FileDigest::of_file(&path, progress)?);
        let read = |(name, info): (String, _)| {
            let tensor = SourceTensor::new(&shard, &name, info)
                .map_err(|error| error.with_hint("save the adapter in one of those types"))?;
            require_finite(&name, &tensor).and(progress.keep_going())?;
            Ok((name, tensor))
        };
        let tensors: Result<_> = BTreeMap::from_iter(metadata.tensors()).into_iter().map(read).collect();
        progress.end();
        self.shards.push(shard);
        tensors.map_err(|error| error.at(format!("`{}`", path.display())))
    }
}

fn require_files(folder: &Path) -> Result<()> {
    let has = |file: &str| is_there(folder, file);
    let shown = folder.display();
    if has(PICKLE) && !has(WEIGHTS) {
        return Err(Error::input(format!(
            "`{shown}` has {PICKLE}, a pickle file, which d3pack does not read"
        ))
        .with_hint("load the adapter with PEFT, and save it with `safe_serialization=True`"));
    }
    let Some(missing) = [CONFIG, WEIGHTS].into_iter().find(|file| !has(file)) else { return Ok(()) };
    let what = if folder.is_dir() { format!("has no {missing}") } else { "is not a folder".into() };
    Err(Error::input(format!("the adapter `{shown}` {what}")).with_hint(format!(
        "name the local folder into which PEFT's `save_pretrained` wrote {CONFIG} and {WEIGHTS}"
    )))
}

fn require_finite(name: &str, tensor: &SourceTensor) -> Result<()> {
    let largest = tensor.largest()?;
    if largest.is_finite() {
        return Ok(());
    }
    let what = if largest.is_nan() { "NaN" } else { "an infinite value" };
    Err(Error::input(format!("the tensor `{name}` has {what}"))
        .with_hint("its training diverged or the file is damaged; use an earlier save of the adapter"))
}
