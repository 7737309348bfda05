//! Which files of the shared cache d3pack put there, and removing only those.
//!
//! A repository's `.d3pack/` folder has a marker for each such file, under the file's own path. The marker
//! holds a stamp of the file, so that it does not claim one that another tool later puts in the same place.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use d3pack_base::{Error, IoContext, Result, files, text};
use walkdir::WalkDir;

use crate::cache::{self, RepoCache};
use crate::{Hub, names};

const MARKERS: &str = ".d3pack";
const MAX_STAMP_BYTES: u64 = 128;

/// What d3pack downloaded of one repository into the cache.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CachedRepo {
    /// `OWNER/NAME`.
    pub repo: String,
    /// The length of its files, partial downloads included.
    pub bytes: u64,
}

impl Hub {
    /// The repositories of which d3pack itself put files in the cache, sorted by name.
    pub fn cached(&self) -> Result<Vec<CachedRepo>> {
        let mut cached = Vec::new();
        for repo in self.repos_in_cache()? {
            let cache = RepoCache::new(self.cache_folder(), &repo);
            let lengths: Vec<u64> =
                cache.marked()?.iter().filter_map(|path| cache.owned_bytes(path)).collect();
            if !lengths.is_empty() {
                cached.push(CachedRepo { repo, bytes: lengths.iter().sum() });
            }
        }
        Ok(cached)
    }

    /// Removes what [`Self::cached`] counts, for `repo` or for all, with the snapshot links that lead to it.
    ///
    /// Returns what was removed. A running download is left alone, and is an error once the rest is gone.
    pub fn clear(&self, repo: Option<&str>) -> Result<Vec<CachedRepo>> {
        let repos = match repo {
            Some(repo) => names::check_repo(repo).map(|()| vec![repo.to_owned()])?,
            None => self.repos_in_cache()?,
        };
        let mut cleared = Vec::new();
        let mut busy = 0;
        for repo in repos {
            if let Some(bytes) = RepoCache::new(self.cache_folder(), &repo).clear(&mut busy)? {
                cleared.push(CachedRepo { repo, bytes });
            }
        }
        if busy > 0 {
            let busy = text::count(busy, "file");
            return Err(Error::environment(format!(
                "cleared all but {busy} that a running download is using"
            ))
            .with_hint("run this again when the download has ended"));
        }
        Ok(cleared)
    }

    fn repos_in_cache(&self) -> Result<Vec<String>> {
        let root = self.cache_folder();
        let entries = match fs::read_dir(root) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.and_then(Iterator::collect::<io::Result<Vec<_>>>).reading(root)?,
        };
        let mut repos: Vec<String> = (entries.iter())
            .filter_map(|entry| {
                Some(entry.file_name().to_str()?.strip_prefix("models--")?.replace("--", "/"))
            })
            .filter(|repo| names::check_repo(repo).is_ok())
            .collect();
        repos.sort();
        Ok(repos)
    }
}

impl RepoCache {
    /// Records as ours the file that is now at `current`, and that is or is about to be at `path`.
    pub fn mark(&self, path: &Path, current: &Path) -> Result<()> {
        let marker = self.marker(path);
        let stamp = stamp(path, &fs::symlink_metadata(current).reading(current)?);
        cache::write_whole(&marker, stamp.as_bytes()).writing(&marker)
    }

    /// Drops the marker of a file that is gone.
    pub fn unmark_if_gone(&self, path: &Path) {
        if !path.exists() {
            fs::remove_file(self.marker(path)).ok();
        }
    }

    fn marker(&self, path: &Path) -> PathBuf {
        let inside = path.strip_prefix(self.folder()).expect("only the repository's own files are marked");
        self.folder().join(MARKERS).join(inside)
    }

    /// Every path that has a marker, whether or not it is still ours.
    fn marked(&self) -> Result<Vec<PathBuf>> {
        let markers = self.folder().join(MARKERS);
        let marked = |marker: &PathBuf| Some(self.folder().join(marker.strip_prefix(&markers).ok()?));
        Ok(walk(&markers, fs::FileType::is_file)?.iter().filter_map(marked).collect())
    }

    /// The length of the file at `path`, if it is the one that was marked.
    pub fn owned_bytes(&self, path: &Path) -> Option<u64> {
        let metadata = fs::symlink_metadata(path).ok().filter(fs::Metadata::is_file)?;
        let saved = files::read(&self.marker(path), MAX_STAMP_BYTES).ok()?;
        (saved == stamp(path, &metadata).as_bytes()).then_some(metadata.len())
    }

    /// The bytes removed, if any file was. Files that are locked are counted in `busy`.
    fn clear(&self, busy: &mut usize) -> Result<Option<u64>> {
        let marked = self.marked()?;
        if marked.is_empty() {
            return Ok(None);
        }
        let snapshots = self.folder().join("snapshots");
        let mut removed = None;
        let mut links = links_by_target(&snapshots)?;
        for path in marked {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let Some(_lock) = cache::try_lock(&self.lock_path(name.trim_end_matches(".incomplete")))? else {
                *busy += 1;
                continue;
            };
            if let Some(bytes) = self.owned_bytes(&path) {
                // Links go first, since the official client calls a repository with a broken one corrupt.
                for link in links.remove(&path.canonicalize().reading(&path)?).unwrap_or_default() {
                    cache::remove(&link)?;
                    // The snapshot's own folder stays, since a ref may name it.
                    let is_inside = |folder: &&Path| folder.parent() != Some(&snapshots);
                    for folder in link.ancestors().skip(1).take_while(is_inside) {
                        if folder == snapshots || fs::remove_dir(folder).is_err() {
                            break;
                        }
                    }
                }
                cache::remove(&path)?;
                *removed.get_or_insert(0) += bytes;
            }
            cache::remove(&self.marker(&path))?;
        }
        Ok(removed)
    }
}

/// What tells the file marked at `path` from a later one. A partial file grows, so only its birth counts.
fn stamp(path: &Path, metadata: &fs::Metadata) -> String {
    let nanos = |time: io::Result<SystemTime>| {
        time.ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default().as_nanos()
    };
    if path.extension().is_some_and(|extension| extension == "incomplete") {
        format!("created {}\n", nanos(metadata.created()))
    } else {
        format!("{} bytes, modified {}\n", metadata.len(), nanos(metadata.modified()))
    }
}

fn links_by_target(folder: &Path) -> Result<HashMap<PathBuf, Vec<PathBuf>>> {
    let mut links: HashMap<_, Vec<_>> = HashMap::new();
    for link in walk(folder, fs::FileType::is_symlink)? {
        if let Ok(target) = link.canonicalize() {
            links.entry(target).or_default().push(link);
        }
    }
    Ok(links)
}

/// The entries of one type under `folder`, which need not exist. Links inside it are not followed.
fn walk(folder: &Path, wanted: fn(&fs::FileType) -> bool) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in WalkDir::new(folder).min_depth(1) {
        match entry.map_err(io::Error::from) {
            Ok(entry) => paths.extend(wanted(&entry.file_type()).then(|| entry.into_path())),
            Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {}
            Err(cause) => return Err(cause).reading(folder),
        }
    }
    Ok(paths)
}
