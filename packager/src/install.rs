//! Installing a bundle whose files come from elsewhere, reusing what an earlier copy, an earlier attempt or a neighbour has.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use d3pack_base::hash::FileDigest;
use d3pack_base::{Error, IoContext, Progress, Result, files};
use d3pack_bundle::{COMPILED, Contents, Folder, GIT_PATHS, compiled_graph, is_compiled, is_outside_entry};
use d3pack_mil::manifest::MODEL_FILE;
use d3pack_registry::format::Entry;
use d3pack_registry::layout::{self, Graph};
use d3pack_registry::tensors::{WEIGHT_FILES, WEIGHTS_FOLDER};
use walkdir::WalkDir;

use crate::destination::Destinations;
use crate::inventory::Inventory;
use crate::lenders::{Lenders, Way};
use crate::own_files::users_files;
use crate::signature::COMPILED_HINT;
use crate::staging::{Staging, create_folder};
use crate::{disk, writer};

/// An installation under way. The destination is untouched until [`Self::finish`].
pub struct Installation<'a> {
    inventory: &'a Inventory,
    destination: PathBuf,
    /// Downloads, named by their SHA-256. The folder outlives an interrupted run, so that the next resumes.
    downloads: PathBuf,
    /// Whether the destination holds this very bundle, sound or not.
    is_repair: bool,
    /// Whether a repair keeps the compiled models whose weights are their packages'.
    keeps_compiled: bool,
    /// The SHA-256 of those of the destination's files that could be of use.
    existing: BTreeMap<String, String>,
    /// Where each content already is, by SHA-256.
    sources: BTreeMap<String, PathBuf>,
    borrowed_bytes: u64,
    _lock: File,
}

/// Content that has to be fetched.
pub struct Wanted<'a> {
    /// One of its paths in the bundle.
    pub path: &'a str,
    pub digest: &'a FileDigest,
    /// Where it must be put, and only once it is known to have that digest.
    pub target: PathBuf,
}

impl Wanted<'_> {
    pub fn bytes(all: &[Self]) -> u64 {
        all.iter().map(|file| file.digest.bytes).fold(0, u64::saturating_add)
    }
}

impl<'a> Installation<'a> {
    /// Looks at what is there already, and checks the disk. Another bundle is replaced only with `force`.
    /// Files are taken from `base` if there is one, and from the bundles beside the destination.
    pub fn begin(
        inventory: &'a Inventory,
        destination: &Path,
        force: bool,
        base: Option<&Path>,
        progress: &dyn Progress,
    ) -> Result<Self> {
        Staging::check_destination(destination, true)?;
        Destinations::default().bundle(Some(destination), false).check()?;
        let is_occupied = fs::read_dir(destination).is_ok_and(|mut entries| entries.next().is_some());
        let is_repair = is_occupied && holds(destination, inventory);
        if is_occupied && !is_repair && !force {
            return Err(Error::input(format!("`{}` holds a different bundle", destination.display()))
                .with_hint("pass `--force` to replace it, or choose another folder with `--out`"));
        }
        let full =
            destination.canonicalize().or_else(|_| std::path::absolute(destination)).writing(destination)?;
        let name = [".".as_ref(), full.file_name().unwrap_or_default(), ".d3pack-download".as_ref()];
        let downloads = full.with_file_name(OsString::from_iter(name));
        fs::create_dir_all(&downloads).writing(&downloads)?;
        let lock = File::open(&downloads).writing(&downloads)?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(Error::environment(format!("another pull is writing `{}`", destination.display()))
                .with_hint("wait for it to end"));
        }
        let existing = if is_occupied { hash_existing(&full, inventory, progress)? } else { BTreeMap::new() };
        if is_occupied && !is_repair {
            require_no_clash(&full, inventory, &existing)?;
        }
        // The later path wins, which prefers a package's file to its compiled twin.
        let sources = existing.iter().map(|(path, sha256)| (sha256.clone(), full.join(path))).collect();
        let mut this = Self {
            inventory,
            destination: full,
            downloads,
            is_repair,
            keeps_compiled: true,
            existing,
            sources,
            borrowed_bytes: 0,
            _lock: lock,
        };
        this.adopt_downloads(progress)?;
        Staging::clear_leftovers(destination);
        let lenders = Lenders::find(base, &this.destination);
        this.borrow(&lenders, Way::Link, progress)?;
        disk::require(&[(&this.downloads, this.bytes_needed())])?;
        this.borrow(&lenders, Way::Copy, progress)?;
        Ok(this)
    }

    fn borrow(&mut self, lenders: &Lenders, way: Way, progress: &dyn Progress) -> Result<()> {
        for Wanted { path, digest, target } in self.wanted() {
            if lenders.lend((path, digest), &target, way, progress)? {
                self.sources.insert(digest.sha256.clone(), target);
                self.borrowed_bytes += digest.bytes;
            }
        }
        Ok(())
    }

    /// What was taken from other bundles.
    pub fn borrowed_bytes(&self) -> u64 {
        self.borrowed_bytes
    }

    /// Leaves no compiled model in the folder, as a signature needs. One of the user's own is refused, not deleted.
    pub fn exclude_compiled(&mut self) -> Result<()> {
        self.keeps_compiled = false;
        let theirs = if self.destination.exists() { users_files(&self.destination)? } else { Vec::new() };
        theirs.iter().find(|path| is_compiled(&path.to_string_lossy())).map_or(Ok(()), |path| {
            let compiled = self.destination.join(path.iter().next().unwrap_or_default());
            Err(Error::check(format!("the signature does not cover `{}`", compiled.display()))
                .with_hint(COMPILED_HINT))
        })
    }

    fn adopt_downloads(&mut self, progress: &dyn Progress) -> Result<()> {
        for Wanted { digest, target, .. } in self.wanted() {
            if !target.is_symlink()
                && FileDigest::of_file(&target, progress).is_ok_and(|found| found == *digest)
            {
                self.sources.insert(digest.sha256.clone(), target);
            } else if target.symlink_metadata().is_ok() {
                fs::remove_file(&target).writing(&target)?;
            }
        }
        Ok(())
    }

    fn bytes_needed(&self) -> u64 {
        let needed = |(digest, _): (&FileDigest, _)| match self.sources.get(&digest.sha256) {
            Some(source) if !source.is_symlink() => 0,
            _ => digest.bytes.saturating_sub(self.partial(digest).metadata().map_or(0, |file| file.len())),
        };
        self.inventory.distinct().into_iter().map(needed).fold(0, u64::saturating_add)
    }

    /// Where an interrupted download of this content waits. The Hub's client uses the same name.
    pub fn partial(&self, digest: &FileDigest) -> PathBuf {
        self.downloads.join(format!(".{}.incomplete", digest.sha256))
    }

    /// The distinct contents that are not at hand, the largest first.
    pub fn wanted(&self) -> Vec<Wanted<'a>> {
        let inventory = self.inventory;
        let lacking = inventory.distinct().into_iter().filter(|(digest, _)| {
            inventory.held(digest).is_none() && !self.sources.contains_key(&digest.sha256)
        });
        lacking
            .map(|(digest, paths)| Wanted {
                path: paths[0],
                digest,
                target: self.downloads.join(&digest.sha256),
            })
            .collect()
    }

    /// Moves the whole bundle into place, and returns the stale compiled folders that a repair dropped.
    pub fn finish(self, signature: Option<&[u8]>) -> Result<Vec<String>> {
        let staging = Staging::create(&self.destination, true)?;
        let root = staging.path();
        for (digest, paths) in self.inventory.distinct() {
            let download = self.downloads.join(&digest.sha256);
            match self.inventory.held(digest) {
                Some(content) => write(&root, paths[0], content)?,
                None => {
                    let source = self.sources.get(&digest.sha256).unwrap_or(&download);
                    // A link into the Hub's cache would share later edits with it.
                    place(source, &root, paths[0], !source.is_symlink())?;
                }
            }
            paths[1..].iter().try_for_each(|path| link_within(&root, paths[0], path))?;
        }
        signature.map_or(Ok(()), |content| write(&root, layout::SIGNATURE, content))?;
        let dropped = if self.destination.exists() { self.carry_over(&root)? } else { Vec::new() };
        staging.commit()?;
        let _ = fs::remove_dir_all(&self.downloads);
        Ok(dropped)
    }

    /// Keeps the user's files, and in a repair whatever else still suits the bundle.
    fn carry_over(&self, root: &Path) -> Result<Vec<String>> {
        let is_sound = |path: &str, listed: &str| {
            self.inventory
                .files
                .get(listed)
                .is_some_and(|digest| self.existing.get(path) == Some(&digest.sha256))
        };
        // Only the weights of a compiled folder can be compared. Its program came from the graph beside it.
        let is_current = |graph: Graph| {
            let model = format!("{graph}.mlpackage/{MODEL_FILE}");
            let has_weights = |file: &&str| {
                let listed = format!("{graph}.mlpackage/{WEIGHTS_FOLDER}{file}");
                !self.inventory.files.contains_key(&listed)
                    || is_sound(&format!("{graph}{COMPILED}/weights/{file}"), &listed)
            };
            self.keeps_compiled && is_sound(&model, &model) && WEIGHT_FILES.iter().all(has_weights)
        };
        let theirs = BTreeSet::from_iter(users_files(&self.destination)?);
        let mut dropped = BTreeSet::new();
        for entry in WalkDir::new(&self.destination).min_depth(1) {
            let entry = entry.map_err(std::io::Error::from).reading(&self.destination)?;
            let relative = entry.path().strip_prefix(&self.destination).unwrap_or(entry.path());
            let path = relative.to_string_lossy();
            let target = root.join(relative);
            let top = path.split('/').next().unwrap_or_default();
            if self.is_repair && compiled_graph(top).is_some_and(|graph| !is_current(graph)) {
                dropped.insert(top.to_owned());
                continue;
            }
            let still_suits = match &*path {
                layout::SIGNATURE => is_sound(layout::ENTRY, layout::ENTRY),
                path => is_outside_entry(path),
            };
            let is_kept =
                theirs.contains(relative) || GIT_PATHS.contains(&top) || (self.is_repair && still_suits);
            if !is_kept || entry.file_type().is_dir() || target.exists() {
                continue;
            }
            target.parent().map_or(Ok(()), create_folder)?;
            match fs::read_link(entry.path()) {
                Ok(original) => symlink(original, &target),
                Err(_) => fs::hard_link(entry.path(), &target)
                    .or_else(|_| fs::copy(entry.path(), &target).map(drop)),
            }
            .writing(&target)?;
        }
        Ok(dropped.into_iter().collect())
    }
}

impl Drop for Installation<'_> {
    fn drop(&mut self) {
        // This fails, as it should, while there is anything to resume from.
        let _ = fs::remove_dir(&self.downloads);
    }
}

/// A file of the user's cannot be kept where the new bundle has another of that name.
fn require_no_clash(folder: &Path, inventory: &Inventory, existing: &BTreeMap<String, String>) -> Result<()> {
    let clashes = |path: &PathBuf| {
        let name = path.to_string_lossy();
        let own = inventory.files.iter().find(|(own, _)| own.eq_ignore_ascii_case(&name));
        own.is_some_and(|(_, digest)| existing.get(&*name) != Some(&digest.sha256))
    };
    users_files(folder)?.into_iter().find(clashes).map_or(Ok(()), |path| {
        let message = format!(
            "the new bundle would replace `{}`, which d3pack did not write",
            folder.join(path).display()
        );
        Err(Error::input(message).with_hint("move that file, or choose another folder"))
    })
}

/// Either of the entry and `SHA256SUMS` tells, since the other may be the damaged file.
fn holds(folder: &Path, inventory: &Inventory) -> bool {
    Entry::read(folder).is_ok_and(|(entry, _)| entry.bundle_digest == inventory.entry.bundle_digest)
        || files::read(&folder.join(layout::CHECKSUMS), files::MAX_JSON_BYTES)
            .is_ok_and(|content| FileDigest::of_bytes(&content) == inventory.files[layout::CHECKSUMS])
}

fn hash_existing(
    root: &Path,
    inventory: &Inventory,
    progress: &dyn Progress,
) -> Result<BTreeMap<String, String>> {
    let folder = Folder::open(root)?;
    let sizes: BTreeSet<_> = inventory.files.values().map(|digest| digest.bytes).collect();
    let mut paths = folder.paths();
    paths.extend(inventory.files.keys().cloned());
    let could_serve = |path: &&str| root.join(path).metadata().is_ok_and(|file| sizes.contains(&file.size()));
    let paths: Vec<_> = paths.iter().map(String::as_str).filter(could_serve).collect();
    let digests = paths.iter().zip(folder.digests(&paths, progress));
    Ok(digests.filter_map(|(path, digest)| Some(((*path).to_owned(), digest.ok()?.sha256))).collect())
}

/// Writes a small file of the bundle at `root`, with its proper mode.
pub(crate) fn write(root: &Path, path: &str, content: &[u8]) -> Result<()> {
    crate::BundleWriter::new(root).add_bytes(path, content)
}

/// Gives `path` the content of `first`. Links share their mode, so where the modes differ it is a copy.
pub(crate) fn link_within(root: &Path, first: &str, path: &str) -> Result<()> {
    place(&root.join(first), root, path, writer::mode(first) == writer::mode(path))
}

fn place(source: &Path, root: &Path, path: &str, may_link: bool) -> Result<()> {
    let target = root.join(path);
    target.parent().map_or(Ok(()), create_folder)?;
    if !may_link || fs::hard_link(source, &target).is_err() {
        fs::copy(source, &target).writing(&target)?;
    }
    writer::set_mode(&target, path)
}
