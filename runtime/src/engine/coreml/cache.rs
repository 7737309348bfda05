//! Compiled models, kept under the hash of their package. A path that never changes matters, because the
//! system keys its own, slower, specialisation of a model on it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use d3pack_base::checked::Facts;
use d3pack_base::hash::{FileDigest, is_hex, sha256_hex};
use d3pack_base::{IoContext, Result, files, text};
use tempfile::TempDir;

use super::package::{Package, copy_file, hash_files, list_files};
use crate::ComputeUnits;

/// The start of the name of a folder that is still being filled, or already being emptied.
pub const WORK_PREFIX: &str = ".work-";
/// No compilation takes this long, so an older work folder was left by a process that died.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 60 * 60);
/// Inside a compiled model: the hashes of its files as the compiler left them.
const HASHES: &str = ".d3pack-hashes.json";
/// Beside the compiled models: a folder for each, with the packages that it is for, its verdicts and any deaths.
pub const NOTES: &str = "d3pack-notes";
/// A note that holds the path of such a package.
const OWNER_PREFIX: &str = "owner.";

/// The compiled models of one build of the system.
pub(super) struct Cache {
    folder: PathBuf,
    facts: Facts,
}

impl Cache {
    pub fn new(root: &Path, os_build: &str) -> Self {
        let words = os_build.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        Self {
            folder: root.join("coreml").join(text::join(words, "-")),
            facts: Facts::in_cache(Ok(root.into())),
        }
    }

    /// Where the package's compiled model is, or will be.
    pub fn path(&self, package: &Package) -> PathBuf {
        self.folder.join(package.key() + ".mlmodelc")
    }

    pub fn notes(&self, package: &Package) -> PathBuf {
        self.folder.join(NOTES).join(package.key())
    }

    fn verdict_file(&self, parts: &[Arc<Package>], units: ComputeUnits) -> PathBuf {
        let keys = text::join(parts.iter().map(|part| part.key()), " ");
        self.notes(&parts[0]).join(format!("verdict.{units}.{}", sha256_hex(keys.as_bytes())))
    }

    /// The error of the self-test that these parts took together.
    pub fn verdict(&self, parts: &[Arc<Package>], units: ComputeUnits) -> Option<f64> {
        // A line that was cut off would be another number.
        fs::read_to_string(self.verdict_file(parts, units)).ok()?.strip_suffix('\n')?.parse().ok()
    }

    /// Losing it only costs another self-test.
    pub fn set_verdict(&self, parts: &[Arc<Package>], units: ComputeUnits, error: f64) {
        let _ = fs::write(self.verdict_file(parts, units), format!("{error}\n"));
    }

    /// Notes that this package needs its compiled model, and no longer that of whatever was in its place before.
    pub fn claim(&self, package: &Package) {
        let place = files::resolved(&package.folder);
        let place = place.as_os_str().as_bytes();
        let owner = format!("{OWNER_PREFIX}{}", sha256_hex(place));
        let notes = self.notes(package);
        if !notes.join(&owner).exists() {
            children(&self.folder.join(NOTES)).for_each(|other| drop(fs::remove_file(other.join(&owner))));
            let _ = fs::create_dir_all(&notes).and_then(|()| fs::write(notes.join(owner), place));
        }
    }

    /// Removes the compiled models of other builds of the system, and those whose packages are all gone. What cannot be
    /// removed only takes space, so failures are ignored.
    pub fn drop_unused(&self) {
        let builds = self.folder.parent().into_iter().flat_map(children);
        for build in builds.filter(|build| *build != self.folder && !build.is_symlink()) {
            sweep(&build);
            let is_own = |path: &PathBuf| {
                name(path) == NOTES || name(path).strip_suffix(".mlmodelc").is_some_and(is_key)
            };
            children(&build).filter(is_own).for_each(|path| drop(self.discard(&path)));
            let _ = fs::remove_dir(build);
        }
        let is_there = |owner: PathBuf| {
            fs::read(owner)
                .is_ok_and(|place| Path::new(OsStr::from_bytes(&place)).try_exists().unwrap_or(true))
        };
        for notes in children(&self.folder.join(NOTES)).filter(|notes| is_key(name(notes))) {
            if !children(&notes).filter(|note| name(note).starts_with(OWNER_PREFIX)).any(is_there) {
                let compiled = self.folder.join(format!("{}.mlmodelc", name(&notes)));
                let _ = self.discard(&compiled).and_then(|()| self.discard(&notes));
            }
        }
    }

    /// Compiles the package, and publishes the result by a rename so that no process sees half of it.
    pub fn insert(&self, package: &Package, compile: impl FnOnce(&Path) -> Result<PathBuf>) -> Result<()> {
        let work = self.work_folder()?;
        let staged = work.path().join(package.graph.package());
        let ready = work.path().join("ready.mlmodelc");
        package.stage(&staged)?;
        move_folder(&compile(&staged)?, &ready)?;
        let hashes = hash_files(&ready)?;
        for (file, digest) in &hashes {
            if let Some(original) = package.twin_of(file, digest) {
                let shared = work.path().join("shared");
                // Where the disks differ, the compiler's copy stays.
                let _ = share(&original, &shared).and_then(|()| fs::rename(&shared, ready.join(file)));
            }
        }
        fs::write(ready.join(HASHES), files::json_bytes(&hashes)).writing(&ready)?;
        let path = self.path(package);
        match fs::rename(ready, &path) {
            // Another process has compiled the same package meanwhile.
            Err(_) if path.is_dir() => Ok(()),
            renamed => renamed.writing(&path),
        }
    }

    /// Whether the package's compiled model still has every file that the compiler wrote, unchanged.
    pub fn is_whole(&self, package: &Package) -> bool {
        let path = self.path(package);
        let is_there = |(file, digest): (&PathBuf, &FileDigest)| {
            let path = path.join(file);
            files::open(&path).and_then(|file| self.facts.file_matches(&file, &path, &digest.sha256))
                == Ok(true)
        };
        files::read_json::<BTreeMap<_, _>>(&path.join(HASHES)).is_ok_and(|hashes| hashes.iter().all(is_there))
    }

    /// Removes a folder, likewise in one step.
    pub fn discard(&self, path: &Path) -> Result<()> {
        let work = self.work_folder()?;
        match fs::rename(path, work.path().join("discarded")) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
            renamed => renamed.writing(path),
        }
    }

    fn work_folder(&self) -> Result<TempDir> {
        sweep(&self.folder);
        let made = fs::create_dir_all(&self.folder)
            .and_then(|()| TempDir::with_prefix_in(WORK_PREFIX, &self.folder));
        made.writing(&self.folder)
            .map_err(|error| error.with_hint("set D3PACK_CACHE to a folder with room to write"))
    }
}

/// Removes abandoned work, if it can.
fn sweep(folder: &Path) {
    for path in children(folder).filter(|path| name(path).starts_with(WORK_PREFIX)) {
        let age = path.metadata().and_then(|data| data.modified()).ok().and_then(|time| time.elapsed().ok());
        if age > Some(ABANDONED_AFTER) {
            let _ = fs::remove_dir_all(path);
        }
    }
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|item| item.path())
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(OsStr::to_str).unwrap_or_default()
}

/// The cache may be in any folder, so only what has a name of d3pack's making is removed.
fn is_key(name: &str) -> bool {
    name.rsplit_once('-').is_some_and(|(_, hash)| is_hex(hash, 64))
}

/// Gives `original` a second name that takes no room. On APFS a copy is a clone, which a sandbox allows and which
/// leaves the original as it was.
fn share(original: &Path, second: &Path) -> io::Result<()> {
    if cfg!(target_vendor = "apple") {
        fs::copy(original, second).map(drop)
    } else {
        fs::hard_link(original, second)
    }
}

/// The compiler writes to the system's temporary folder, which may be on another disk than the cache.
fn move_folder(source: &Path, destination: &Path) -> Result<()> {
    if fs::rename(source, destination).is_ok() {
        return Ok(());
    }
    let copied = list_files(source).and_then(|paths| {
        paths.iter().try_for_each(|path| copy_file(&source.join(path), &destination.join(path)))
    });
    // The system clears its temporary folder in the end if this fails.
    let _ = fs::remove_dir_all(source);
    copied
}
