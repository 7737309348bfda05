//! Holding a bundle's model files to its entry, so that no answer comes from a damaged file or from two models.
//!
//! The entry is read first, and a file is checked after it was opened for use. A bundle that is replaced at any
//! moment between the two therefore fails the check.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use d3pack_base::checked::{Facts, Stamp};
use d3pack_base::{Error, Fault, Result, files};
use d3pack_mil::manifest::{MANIFEST_FILE, MODEL_FILE, WEIGHT_FILE};
use d3pack_registry::format::{Entry, Role, bundle_digest};
use d3pack_registry::{BundleConfig, layout};
use rayon::prelude::*;

use crate::engine::{Engine, TextInput, VisionInput};
use crate::{Cancellation, Options};

/// The next step after any refusal of the file check.
pub const FILE_CHECK_HINT: &str = "download or convert the bundle again; `d3run verify` says more. To use it as it is, \
     pass `--no-file-check` (`file_check` in Python and C, `checksFiles` in Swift, `skip_file_check` in Rust)";

/// The paths of the model files of a bundle with this config.
pub fn model_files(config: &BundleConfig) -> BTreeSet<String> {
    let packages = config.graphs().flat_map(|graph| {
        [MANIFEST_FILE, MODEL_FILE, WEIGHT_FILE].map(|file| format!("{}/{file}", graph.package()))
    });
    let tables = config.tables().into_iter().map(|(path, _)| path);
    let host = [layout::CONFIG, layout::TOKENIZER, layout::TENSORS].into_iter().chain(tables);
    host.map(String::from).chain(packages).collect()
}

/// The entry and the config of the bundle in this folder, once the first is seen to cover all that the second needs.
pub fn read_whole_entry(bundle: &Path) -> Result<(Entry, BundleConfig)> {
    let guard = Guard::new(bundle, &Options::default())?;
    let config = guard.read_config()?;
    Ok((guard.entry().expect("the check is on").clone(), config))
}

fn read_entry(bundle: &Path) -> Result<Entry> {
    let path = bundle.join(layout::ENTRY);
    if !path.exists() {
        let problem = if path.is_symlink() { "is a link that leads nowhere" } else { "is missing" };
        return Err(damaged(&path, &format!("{problem}, so the model files cannot be checked")));
    }
    let (entry, _) = Entry::read(bundle).map_err(|error| match error.fault() {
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

/// Clones share the files that are held.
#[derive(Clone)]
pub(crate) struct Guard {
    bundle: PathBuf,
    /// None if the caller opted out.
    entry: Option<Arc<Entry>>,
    /// Kept open so that its inode is not used again: another inode there means another bundle.
    config: Arc<File>,
    held: Arc<Mutex<BTreeMap<PathBuf, Held>>>,
    facts: Facts,
}

/// A file that passed, and that the model may go on reading.
struct Held {
    file: File,
    path: PathBuf,
    sha256: String,
    /// As it was when it passed.
    stamp: Stamp,
    /// Whether any later write must have changed that stamp.
    was_settled: bool,
}

impl Guard {
    /// Call it before reading any of the bundle.
    pub fn new(bundle: &Path, options: &Options) -> Result<Self> {
        // The reader of configs knows best what to say of a folder that has none.
        let config = files::open(&bundle.join(layout::CONFIG))
            .map_err(|error| BundleConfig::read(bundle).err().unwrap_or(error))?;
        let entry = (!options.skip_file_check).then(|| read_entry(bundle)).transpose()?;
        Ok(Self {
            bundle: bundle.to_owned(),
            entry: entry.map(Arc::new),
            config: Arc::new(config),
            held: Arc::default(),
            facts: Facts::in_cache(options.cache()),
        })
    }

    /// None if the caller opted out.
    pub fn entry(&self) -> Option<&Entry> {
        self.entry.as_deref()
    }

    /// Reads the config, and refuses an entry that does not list every file that it needs.
    pub fn read_config(&self) -> Result<BundleConfig> {
        let config = BundleConfig::read(&self.bundle)?;
        self.admit(|path| path == layout::CONFIG)?;
        model_files(&config).iter().try_for_each(|path| self.require_listed(path))?;
        Ok(config)
    }

    /// Refuses a file that is in use, by its path in the bundle, unless the digest covers it.
    pub fn require_listed(&self, path: &str) -> Result<()> {
        let is_listed = |entry: &Entry| entry.files.get(path).is_some_and(|file| file.role == Role::Model);
        if self.entry().is_none_or(is_listed) {
            return Ok(());
        }
        let problem = format!("is incomplete: it does not list `{path}` as a model file");
        Err(damaged(&self.bundle.join(layout::ENTRY), &problem))
    }

    /// Checks the listed model files whose paths in the bundle are `wanted`.
    pub fn admit(&self, wanted: impl Fn(&str) -> bool) -> Result<()> {
        let config = self.bundle.join(layout::CONFIG);
        let identity =
            |metadata: io::Result<std::fs::Metadata>| metadata.ok().map(|file| (file.dev(), file.ino()));
        let is_replaced = || identity(config.metadata()) != identity(self.config.metadata());
        let mut listed: Vec<_> = self.entry.iter().flat_map(|entry| &entry.files).collect();
        listed.retain(|(path, file)| file.role == Role::Model && files::is_contained(path) && wanted(path));
        let passed: Result<Vec<_>> = listed
            .into_par_iter()
            .map(|(path, file)| Held::open(self.bundle.join(path), &file.sha256, &self.facts))
            .collect();
        match passed {
            // The same model may have been put back, which only its hashes can show.
            Ok(passed) if self.entry.is_some() || !is_replaced() => {
                self.held
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .extend(passed.into_iter().map(|held| (held.path.clone(), held)));
                Ok(())
            }
            Err(error) if !is_replaced() => Err(error),
            _ => Err(Error::environment(format!(
                "`{}` was replaced or removed after it was opened",
                self.bundle.display()
            ))
            .with_hint("start again, to use the bundle that is there now")),
        }
    }

    /// Open files outlive a replacement, but not a write in place.
    fn check_unchanged(&self) -> Result<()> {
        let mut held = self.held.lock().unwrap_or_else(PoisonError::into_inner);
        held.values_mut().try_for_each(|held| {
            let now = Stamp::of(&held.file, &held.path)?;
            if now == held.stamp && (held.was_settled || !now.is_settled()) {
                Ok(())
            } else {
                held.check(&self.facts)
            }
        })
    }
}

impl Held {
    fn open(path: PathBuf, sha256: &str, facts: &Facts) -> Result<Self> {
        let file = files::open(&path).map_err(|error| error.with_hint(FILE_CHECK_HINT))?;
        let stamp = Stamp::of(&file, &path)?;
        let mut held = Self { file, path, sha256: sha256.into(), stamp, was_settled: false };
        held.check(facts).map(|()| held)
    }

    fn check(&mut self, facts: &Facts) -> Result<()> {
        let stamp = Stamp::of(&self.file, &self.path)?;
        let is_settled = stamp.is_settled();
        if !facts.file_matches(&self.file, &self.path, &self.sha256)? {
            let problem = format!("is damaged or was changed: it does not match {}", layout::ENTRY);
            return Err(damaged(&self.path, &problem));
        }
        self.stamp = stamp;
        self.was_settled = is_settled;
        Ok(())
    }
}

/// An engine that gives no result from files that have changed.
pub(crate) struct Guarded(pub Box<dyn Engine>, pub Guard);

impl Guarded {
    /// Before, since reading a mapped file that has shrunk is a crash; and after, for a write in the meantime.
    fn run<T>(&mut self, work: impl FnOnce(&mut dyn Engine) -> Result<T>) -> Result<T> {
        self.1.check_unchanged()?;
        let output = work(&mut *self.0)?;
        self.1.check_unchanged().map(|()| output)
    }
}

impl Engine for Guarded {
    fn text(&mut self, input: &TextInput) -> Result<Vec<f32>> {
        self.run(|engine| engine.text(input))
    }

    fn vision(&mut self, input: &VisionInput) -> Result<Vec<f32>> {
        self.run(|engine| engine.vision(input))
    }

    fn joined_tokens(&self) -> usize {
        self.0.joined_tokens()
    }

    fn preload(&mut self) -> Result<()> {
        self.run(|engine| engine.preload())
    }

    fn unload(&mut self) {
        self.0.unload();
    }

    fn watch(&mut self, cancellation: Cancellation) {
        self.0.watch(cancellation);
    }

    fn release(&self) {
        self.0.release();
    }
}
