//! What d3pack has cached. `D3PACK_CACHE` may name any folder, so only what has a name of d3pack's making counts as its own.

use std::fs;
use std::path::{Path, PathBuf};

use d3pack_base::hash::is_hex;
use d3pack_base::{IoContext, Result, checked, files};
use d3pack_hub::{CachedRepo, Hub, Settings};
use d3pack_runtime::lab::{COMPILED_NOTES, COMPILING};
use serde::Serialize;

/// The start of the name of a folder that is still being filled, or already being emptied.
const UNFINISHED: &str = ".partial-";

/// One kind of cached thing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// What d3pack downloaded into the Hub's cache.
    Models,
    /// The packages that build graphs, and those that upload.
    Python,
    /// The graphs that `convert` has built.
    Graphs,
    /// What Core ML compiled, and how it did in its self-tests.
    Compiled,
    /// The answers that `eval` and `convert` keep between runs.
    Eval,
    /// Which files and bundles have passed their checks here, and which sheets of answers were written.
    Checked,
    /// All of these.
    All,
}

/// Something that d3pack has cached.
#[derive(Clone, Debug, Serialize)]
pub struct Cached {
    pub part: Part,
    /// A repository, or a path in d3pack's own cache.
    pub name: String,
    pub bytes: u64,
}

/// What is in both caches.
#[derive(Clone, Debug, Serialize)]
pub struct Caches {
    pub hub_cache: String,
    pub own_cache: String,
    pub items: Vec<Cached>,
    /// What else is in d3pack's own cache folder. It is never removed.
    pub others: Vec<String>,
}

/// Lists the caches, without any request.
pub fn caches() -> Result<Caches> {
    let hub = offline_hub()?;
    let root = files::cache_dir()?;
    let mut items: Vec<_> = hub.cached()?.into_iter().map(Cached::of_repo).collect();
    let (own, others) = survey(&root)?;
    items.extend(own.iter().map(|(part, path)| Cached::of_path(*part, &root, path)));
    Ok(Caches {
        hub_cache: hub.cache_folder().display().to_string(),
        own_cache: root.display().to_string(),
        items,
        others: others.iter().map(|path| inside(&root, path)).collect(),
    })
}

/// Removes one part or all, and returns what was removed. `repo` narrows the models to one repository's.
pub fn clear_caches(only: Part, repo: Option<&str>) -> Result<Vec<Cached>> {
    let is_chosen = |part| [Part::All, part].contains(&only);
    let root = files::cache_dir()?;
    let mut removed = Vec::new();
    for (part, path) in survey(&root)?.0.into_iter().filter(|(part, _)| is_chosen(*part)) {
        removed.push(Cached::of_path(part, &root, &path));
        remove(&path, if part == Part::Compiled { COMPILING } else { UNFINISHED }).writing(&path)?;
    }
    if is_chosen(Part::Models) {
        removed.extend(offline_hub()?.clear(repo)?.into_iter().map(Cached::of_repo));
    }
    Ok(removed)
}

fn offline_hub() -> Result<Hub> {
    Hub::new(Settings { offline: true, ..Settings::from_env()? })
}

impl Cached {
    fn of_repo(cached: CachedRepo) -> Self {
        Self { part: Part::Models, name: cached.repo, bytes: cached.bytes }
    }

    fn of_path(part: Part, root: &Path, path: &Path) -> Self {
        Self { part, name: inside(root, path), bytes: size(path) }
    }
}

fn inside(root: &Path, path: &Path) -> String {
    path.strip_prefix(root).unwrap_or(path).display().to_string()
}

type Survey = (Vec<(Part, PathBuf)>, Vec<PathBuf>);

/// What is d3pack's under `root`, and what is not.
fn survey(root: &Path) -> Result<Survey> {
    let mut own = Vec::new();
    let mut others = Vec::new();
    let mut pending = children(root)?;
    while let Some(path) = pending.pop() {
        let name = inside(root, &path);
        match name.split('/').collect::<Vec<_>>()[..] {
            ["python" | "coreml" | "eval"] | ["coreml", _] if path.is_dir() => {
                pending.extend(children(&path)?)
            }
            ["python", name] if is_packages(name) || is_unfinished(name, UNFINISHED) => {
                own.push((Part::Python, path))
            }
            ["coreml", _, name]
                if is_compiled(name) || name == COMPILED_NOTES || is_unfinished(name, COMPILING) =>
            {
                own.push((Part::Compiled, path))
            }
            ["eval", name] if is_journal(name) || is_unfinished(name, UNFINISHED) => {
                own.push((Part::Eval, path))
            }
            [checked::FOLDER] if is_named_by_hashes(&path)? => own.push((Part::Checked, path)),
            [d3pack_graphs::cache::FOLDER] if is_named_by_hashes(&path)? => own.push((Part::Graphs, path)),
            _ => others.push(path),
        }
    }
    own.reverse();
    others.reverse();
    Ok((own, others))
}

fn is_named_by_hashes(folder: &Path) -> Result<bool> {
    let is_own = |name: String| is_hex(&name, 64) || is_unfinished(&name, UNFINISHED);
    Ok(folder.is_dir() && children(folder)?.iter().all(|file| is_own(inside(folder, file))))
}

/// As in `3.11-x86_64-0123456789ab`, with or without `upload-` before it.
fn is_packages(name: &str) -> bool {
    let name = name.strip_prefix("upload-").unwrap_or(name);
    matches!(name.split('-').collect::<Vec<_>>()[..], [version, _, hash] if version.starts_with("3.") && is_hex(hash, 12))
}

/// A graph's name and a SHA-256.
fn is_compiled(name: &str) -> bool {
    name.strip_suffix(".mlmodelc")
        .and_then(|stem| stem.rsplit_once('-'))
        .is_some_and(|(_, hash)| is_hex(hash, 64))
}

fn is_journal(name: &str) -> bool {
    name.strip_suffix(".jsonl").is_some_and(|stem| is_hex(stem, 12))
}

/// `tempfile` adds six characters to a prefix.
fn is_unfinished(name: &str, prefix: &str) -> bool {
    name.strip_prefix(prefix).is_some_and(|random| random.len() == 6)
}

fn children(folder: &Path) -> Result<Vec<PathBuf>> {
    if !folder.exists() {
        return Ok(Vec::new());
    }
    let entries = fs::read_dir(folder).reading(folder)?;
    let mut paths = entries.map(|entry| Ok(entry.reading(folder)?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// Links are not followed.
fn size(path: &Path) -> u64 {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => children(path).iter().flatten().map(|child| size(child)).sum(),
        metadata => metadata.map_or(0, |metadata| metadata.len()),
    }
}

/// A folder is moved aside first, so that half of one is never taken for the whole.
fn remove(path: &Path, prefix: &str) -> std::io::Result<()> {
    let parent = path.parent().unwrap_or(path);
    // An installation of the Python packages holds this lock.
    let turn = fs::File::open(parent)?;
    turn.lock()?;
    if path.symlink_metadata().is_err() {
        return Ok(());
    }
    let aside = tempfile::TempDir::with_prefix_in(prefix, parent)?;
    fs::rename(path, aside.path().join("removed"))?;
    aside.close()
}
