//! Comparing a bundle's model files with its entry, so that no answer comes from a damaged file or from two models.
//!
//! The entry is read first, and a file is checked after it was opened for use. A bundle that is replaced at any
//! moment between the two therefore fails the check.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use d3pack_base::checked::{Facts, Stamp};
use d3pack_base::{Result, files};
use d3pack_bundle::{Bundle, FILE_CHECK_HINT, changed_file};
use d3pack_registry::format::Role;
use rayon::prelude::*;

use crate::engine::{Engine, TextInput, VisionInput};
use crate::{Cancellation, Options};

/// Clones share the files that are held.
#[derive(Clone)]
pub(crate) struct Guard {
    bundle: Bundle,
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
    pub fn new(bundle: &Bundle, options: &Options) -> Self {
        Self { bundle: bundle.clone(), held: Arc::default(), facts: Facts::in_cache(options.cache()) }
    }

    /// Checks the listed model files whose paths in the bundle are `wanted`.
    pub fn admit(&self, wanted: impl Fn(&str) -> bool) -> Result<()> {
        // With an entry, the same model may have been put back, which only its hashes can show.
        let Some(entry) = self.bundle.binding_entry() else { return self.bundle.require_in_place() };
        let mut listed = Vec::from_iter(&entry.files);
        listed.retain(|(path, file)| file.role == Role::Model && files::is_contained(path) && wanted(path));
        let passed: Result<Vec<_>> = listed
            .into_par_iter()
            .map(|(path, file)| Held::open(self.bundle.path(path), &file.sha256, &self.facts))
            .collect();
        let passed = passed.map_err(|error| self.bundle.require_in_place().err().unwrap_or(error))?;
        let mut held = self.held.lock().unwrap_or_else(PoisonError::into_inner);
        held.extend(passed.into_iter().map(|held| (held.path.clone(), held)));
        Ok(())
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
            return Err(changed_file(&self.path));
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
