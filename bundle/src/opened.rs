//! A bundle in a folder, with its entry and its config read once.

use std::collections::BTreeSet;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use d3pack_base::hash::FileDigest;
use d3pack_base::{Error, Fault, Result, Silent, files};
use d3pack_mil::manifest::{MANIFEST_FILE, MODEL_FILE};
use d3pack_registry::format::{Entry, Role, TensorMap, bundle_digest};
use d3pack_registry::{BundleConfig, layout};

/// The next step after any refusal of the file check.
pub const FILE_CHECK_HINT: &str = "download or convert the bundle again; `d3run verify` says more. To use it as it is, \
     pass `--no-file-check` (`file_check` in Python and C, `checksFiles` in Swift, `skip_file_check` in Rust)";

/// Whether a bundle's files must be those that its entry lists.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileCheck {
    On,
    /// For a bundle that was edited on purpose, is still being converted, or is being verified.
    Off,
}

/// Under [`FileCheck::On`], its entry is whole and lists every file that its config needs.
#[derive(Clone)]
pub struct Bundle {
    folder: PathBuf,
    config: BundleConfig,
    entry: Option<Arc<Entry>>,
    file_check: FileCheck,
    /// Kept open so that its inode is not used again: another inode there means another bundle.
    config_file: Arc<File>,
}

impl Bundle {
    pub fn open(folder: &Path, file_check: FileCheck) -> Result<Self> {
        // The reader of configs knows best what to say of a folder that has none.
        let config_file = files::open(&folder.join(layout::CONFIG))
            .map_err(|error| BundleConfig::read(folder).err().unwrap_or(error))?;
        let entry = match read_whole_entry(folder) {
            Err(error) if file_check == FileCheck::On => return Err(error),
            read => read.ok().map(Arc::new),
        };
        let config = BundleConfig::read(folder)?;
        let bundle =
            Self { folder: folder.into(), config, entry, file_check, config_file: config_file.into() };
        if let Some(entry) = bundle.binding_entry() {
            bundle.require_listed(layout::CONFIG)?;
            let path = bundle.path(layout::CONFIG);
            if FileDigest::of_file(&path, &Silent)?.sha256 != entry.files[layout::CONFIG].sha256 {
                return Err(bundle.require_in_place().err().unwrap_or_else(|| changed_file(&path)));
            }
            model_files(&bundle.config).iter().try_for_each(|path| bundle.require_listed(path))?;
        }
        Ok(bundle)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Where one of its files is.
    pub fn path(&self, file: impl AsRef<Path>) -> PathBuf {
        self.folder.join(file)
    }

    pub fn config(&self) -> &BundleConfig {
        &self.config
    }

    /// None only with the file check off, and no whole entry there.
    pub fn entry(&self) -> Option<&Entry> {
        self.entry.as_deref()
    }

    /// The entry that its files must match. None with the file check off.
    pub fn binding_entry(&self) -> Option<&Entry> {
        self.entry().filter(|_| self.file_check == FileCheck::On)
    }

    pub fn read_tensor_map(&self) -> Result<TensorMap> {
        files::read_json(&self.path(layout::TENSORS))
    }

    /// Refuses a file that is in use, by its path in the bundle, unless the digest covers it.
    pub fn require_listed(&self, path: &str) -> Result<()> {
        let is_listed = |entry: &Entry| entry.files.get(path).is_some_and(|file| file.role == Role::Model);
        if self.binding_entry().is_none_or(is_listed) {
            return Ok(());
        }
        Err(damaged(
            &self.path(layout::ENTRY),
            &format!("is incomplete: it does not list `{path}` as a model file"),
        ))
    }

    /// Fails if the folder no longer holds the bundle that was opened.
    pub fn require_in_place(&self) -> Result<()> {
        let identity = |metadata: io::Result<Metadata>| metadata.ok().map(|file| (file.dev(), file.ino()));
        if identity(self.path(layout::CONFIG).metadata()) == identity(self.config_file.metadata()) {
            return Ok(());
        }
        Err(Error::environment(format!(
            "`{}` was replaced or removed after it was opened",
            self.folder.display()
        ))
        .with_hint("start again, to use the bundle that is there now"))
    }
}

/// The paths of the model files of a bundle with this config.
pub fn model_files(config: &BundleConfig) -> BTreeSet<String> {
    let packages = config.graphs().flat_map(|graph| {
        let weights =
            config.weight_files(graph).map(move |file| file.replace('*', &graph.size().to_string()));
        [MANIFEST_FILE, MODEL_FILE]
            .map(|file| format!("{}/{file}", graph.package()))
            .into_iter()
            .chain(weights)
    });
    let tables = config.tables().into_iter().map(|(path, _)| path);
    let host = [layout::CONFIG, layout::TOKENIZER, layout::TENSORS].into_iter().chain(tables);
    host.map(String::from).chain(packages).collect()
}

/// The error for a file that does not have the entry's hash.
pub fn changed_file(path: &Path) -> Error {
    damaged(path, &format!("is damaged or was changed: it does not match {}", layout::ENTRY))
}

fn read_whole_entry(folder: &Path) -> Result<Entry> {
    let path = folder.join(layout::ENTRY);
    if !path.exists() {
        let problem = if path.is_symlink() { "is a link that leads nowhere" } else { "is missing" };
        return Err(damaged(&path, &format!("{problem}, so the model files cannot be checked")));
    }
    let (entry, _) = Entry::read(folder).map_err(|error| match error.fault() {
        Some(Fault::NewerFormat { .. }) => error,
        Some(_) => error.with_hint(FILE_CHECK_HINT),
        None => error.with_hint(FILE_CHECK_HINT).because(Fault::DamagedFile { path: path.clone() }),
    })?;
    if bundle_digest(&entry.files) != entry.bundle_digest {
        return Err(damaged(&path, "is damaged: the files that it lists do not give its `bundle_digest`"));
    }
    Ok(entry)
}

fn damaged(path: &Path, problem: &str) -> Error {
    Error::input(format!("`{}` {problem}", path.display()))
        .with_hint(FILE_CHECK_HINT)
        .because(Fault::DamagedFile { path: path.into() })
}
