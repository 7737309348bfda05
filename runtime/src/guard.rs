//! Holding a bundle's model files to its entry, so that no answer comes from a damaged file or from two models.
//!
//! The entry is read first, and a file is checked after it was opened for use. A bundle that is replaced at any
//! moment between the two therefore fails the check.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use d3pack_base::checked::Facts;
use d3pack_base::hash::HashingWriter;
use d3pack_base::{Error, Fault, IoContext, Result, files};
use d3pack_registry::format::{Entry, Role};
use d3pack_registry::{BundleConfig, layout};
use rayon::prelude::*;

use crate::engine::{Engine, TextInput, VisionInput};
use crate::{Cancellation, Options};

/// Some file systems keep times this coarsely, so a file that changed more recently could change again unseen.
const SETTLING_SECONDS: i64 = 2;

/// Clones share the files that are held.
#[derive(Clone)]
pub(crate) struct Guard {
    bundle: PathBuf,
    /// Each model file's SHA-256. Empty if the bundle has no entry, or the caller opted out.
    expected: Arc<BTreeMap<String, String>>,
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
    /// Its length and time of change when it passed.
    stamp: (u64, i64, i64),
}

impl Guard {
    /// Call it before reading any of the bundle.
    pub fn new(bundle: &Path, options: &Options) -> Result<Self> {
        // The reader of configs knows best what to say of a folder that has none.
        let config = files::open(&bundle.join(layout::CONFIG))
            .map_err(|error| BundleConfig::read(bundle).err().unwrap_or(error))?;
        let has_entry = !options.skip_file_check && bundle.join(layout::ENTRY).exists();
        let listed = if has_entry { Entry::read(bundle)?.0.files } else { BTreeMap::new() };
        let model_files =
            listed.into_iter().filter(|(path, _)| files::is_contained(path) && Role::of(path) == Role::Model);
        Ok(Self {
            bundle: bundle.to_owned(),
            expected: Arc::new(model_files.map(|(path, record)| (path, record.sha256)).collect()),
            config: Arc::new(config),
            held: Arc::default(),
            facts: Facts::in_cache(options.cache()),
        })
    }

    /// Checks the listed files whose paths in the bundle are `wanted`.
    pub fn admit(&self, wanted: impl Fn(&str) -> bool) -> Result<()> {
        let config = self.bundle.join(layout::CONFIG);
        let identity =
            |metadata: io::Result<std::fs::Metadata>| metadata.ok().map(|file| (file.dev(), file.ino()));
        let is_replaced = || identity(config.metadata()) != identity(self.config.metadata());
        let listed: Vec<_> = self.expected.iter().filter(|(path, _)| wanted(path)).collect();
        let passed: Result<Vec<_>> = listed
            .into_par_iter()
            .map(|(path, sha256)| Held::open(self.bundle.join(path), sha256, &self.facts))
            .collect();
        match passed {
            // The same model may have been put back, which only its hashes can show.
            Ok(passed) if !self.expected.is_empty() || !is_replaced() => {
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
            let now = held.file.metadata().reading(&held.path)?;
            if held.stamp == (now.len(), now.mtime(), now.mtime_nsec()) {
                Ok(())
            } else {
                held.check(&self.facts)
            }
        })
    }
}

impl Held {
    fn open(path: PathBuf, sha256: &str, facts: &Facts) -> Result<Self> {
        let mut held = Self { file: files::open(&path)?, path, sha256: sha256.into(), stamp: (0, 0, 0) };
        held.check(facts).map(|()| held)
    }

    fn check(&mut self, facts: &Facts) -> Result<()> {
        let (now, metadata) = (SystemTime::now(), self.file.metadata().reading(&self.path)?);
        let stamp = (metadata.len(), metadata.mtime(), metadata.mtime_nsec());
        // No program can set the inode's time of change back.
        let inode = (metadata.dev(), metadata.ino(), metadata.ctime(), metadata.ctime_nsec());
        let fact = format!("the file {inode:?} {stamp:?} has the SHA-256 {}", self.sha256);
        if !facts.has(&fact) {
            let mut hasher = HashingWriter::new(io::sink());
            self.file.rewind().reading(&self.path)?;
            io::copy(&mut BufReader::with_capacity(256 << 10, &self.file), &mut hasher)
                .reading(&self.path)?;
            if hasher.finish().1.sha256 != self.sha256 {
                return Err(Error::input(format!("`{}` is damaged or was changed: it does not match {}", self.path.display(), layout::ENTRY))
                    .with_hint("download or convert the bundle again; `d3run verify` says more, and `--no-file-check` runs it as it is")
                    .because(Fault::DamagedFile { path: self.path.clone() }));
            }
            if now
                .duration_since(UNIX_EPOCH)
                .is_ok_and(|now| now.as_secs() as i64 > metadata.ctime() + SETTLING_SECONDS)
            {
                facts.remember(&fact);
            }
        }
        self.stamp = stamp;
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
