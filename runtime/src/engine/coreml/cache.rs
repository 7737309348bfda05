//! Compiled models, kept under the hash of their package. A path that never changes matters, because the
//! system keys its own, slower, specialisation of a model on it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use d3pack_base::checked::Facts;
use d3pack_base::hash::{FileDigest, sha256_hex};
use d3pack_base::{Error, IoContext, Result, Silent, files, text};
use d3pack_bundle::changed_file;
use d3pack_registry::format::Entry;
use d3pack_registry::layout::Graph;
use tempfile::TempDir;
use walkdir::WalkDir;

const WORK_PREFIX: &str = ".work-";
/// No compilation takes this long, so an older work folder was left by a process that died.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 60 * 60);
/// Inside a compiled model: the hashes of its files as the compiler left them.
const HASHES: &str = ".d3pack-hashes.json";
const DAMAGE_HINT: &str = "check the bundle with `d3run verify`, then convert or download it again";

/// One graph's package, and what it should hold.
pub(super) struct Package {
    graph: Graph,
    folder: PathBuf,
    files: BTreeMap<PathBuf, FileDigest>,
}

impl Package {
    /// Takes the hashes from the entry, so that a start with a full cache reads no weights.
    pub fn find(bundle: &Path, graph: Graph, entry: Option<&Entry>) -> Result<Self> {
        let folder = bundle.join(graph.package());
        let files = match entry {
            Some(entry) => {
                let prefix = graph.package() + "/";
                let listed = entry.files.iter().filter_map(|(path, record)| {
                    let path = path.strip_prefix(&prefix).filter(|path| files::is_contained(path))?;
                    Some((path.into(), FileDigest { sha256: record.sha256.clone(), bytes: record.bytes }))
                });
                listed.collect()
            }
            None => hash_files(&folder)?,
        };
        if files.is_empty() {
            return Err(Error::input(format!("the bundle has no files for {}", graph.package()))
                .with_hint(DAMAGE_HINT));
        }
        Ok(Self { graph, folder, files })
    }

    pub fn bytes(&self) -> u64 {
        self.files.values().map(|digest| digest.bytes).fold(0, u64::saturating_add)
    }

    /// Core ML cannot compile symbolic links, and may rewrite the manifest, so it gets a copy; on APFS that
    /// is a clone. The copy is hashed, or a damaged package would be cached under the name of a sound one.
    fn stage(&self, staged: &Path) -> Result<()> {
        for (path, expected) in &self.files {
            let source = self.folder.join(path);
            let copy = staged.join(path);
            copy_file(&source, &copy)?;
            if FileDigest::of_file(&copy, &Silent)? != *expected {
                return Err(changed_file(&source));
            }
        }
        Ok(())
    }
}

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
        let lines =
            package.files.iter().map(|(path, digest)| format!("{}  {}\n", digest.sha256, path.display()));
        self.folder.join(format!(
            "{}-{}.mlmodelc",
            package.graph,
            sha256_hex(lines.collect::<String>().as_bytes())
        ))
    }

    /// Compiles the package, and publishes the result by a rename so that no process sees half of it.
    pub fn insert(&self, package: &Package, compile: impl FnOnce(&Path) -> Result<PathBuf>) -> Result<()> {
        let work = self.work_folder()?;
        let staged = work.path().join(package.graph.package());
        let ready = work.path().join("ready.mlmodelc");
        package.stage(&staged)?;
        move_folder(&compile(&staged)?, &ready)?;
        fs::write(ready.join(HASHES), files::json_bytes(&hash_files(&ready)?)).writing(&ready)?;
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

    /// Removes the package's compiled model, likewise in one step.
    pub fn discard(&self, package: &Package) -> Result<()> {
        let path = self.path(package);
        let work = self.work_folder()?;
        match fs::rename(&path, work.path().join("discarded")) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
            renamed => renamed.writing(&path),
        }
    }

    fn work_folder(&self) -> Result<TempDir> {
        self.sweep();
        let made = fs::create_dir_all(&self.folder)
            .and_then(|()| TempDir::with_prefix_in(WORK_PREFIX, &self.folder));
        made.writing(&self.folder)
            .map_err(|error| error.with_hint("set D3PACK_CACHE to a folder with room to write"))
    }

    /// What cannot be removed only takes space, so failures are ignored.
    fn sweep(&self) {
        for item in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let age =
                item.metadata().and_then(|data| data.modified()).ok().and_then(|time| time.elapsed().ok());
            if item.file_name().to_string_lossy().starts_with(WORK_PREFIX) && age > Some(ABANDONED_AFTER) {
                let _ = fs::remove_dir_all(item.path());
            }
        }
    }
}

/// The files under `folder`, relative to it, following links and leaving out hidden ones such as `.DS_Store`.
fn list_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for item in WalkDir::new(folder).follow_links(true) {
        let item = item.map_err(io::Error::from).reading(folder)?;
        if item.file_type().is_file() && !item.file_name().as_encoded_bytes().starts_with(b".") {
            paths.push(item.path().strip_prefix(folder).expect("the walk starts there").to_owned());
        }
    }
    Ok(paths)
}

fn hash_files(folder: &Path) -> Result<BTreeMap<PathBuf, FileDigest>> {
    let digest =
        |path: PathBuf| FileDigest::of_file(&folder.join(&path), &Silent).map(|digest| (path, digest));
    list_files(folder)?.into_iter().map(digest).collect()
}

fn copy_file(source: &Path, copy: &Path) -> Result<()> {
    // Tells a missing source from a full disk.
    files::open(source)?;
    let folder = copy.parent().expect("a copy lies in a work folder");
    fs::create_dir_all(folder).and_then(|()| fs::copy(source, copy)).map(drop).writing(copy)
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
