//! A graph's package, as Core ML is given it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use d3pack_base::hash::{FileDigest, sha256_hex};
use d3pack_base::{Error, IoContext, Result, Silent, files};
use d3pack_bundle::changed_file;
use d3pack_registry::format::Entry;
use d3pack_registry::layout::Graph;
use walkdir::WalkDir;

const DAMAGE_HINT: &str = "check the bundle with `d3run verify`, then convert or download it again";

/// One graph's package, and what it should hold.
pub(super) struct Package {
    pub graph: Graph,
    pub folder: PathBuf,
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

    /// The graph's name and the hash of its files.
    pub fn key(&self) -> String {
        let lines =
            self.files.iter().map(|(path, digest)| format!("{}  {}\n", digest.sha256, path.display()));
        format!("{}-{}", self.graph, sha256_hex(lines.collect::<String>().as_bytes()))
    }

    /// Its own file with the name and the content of that one.
    pub fn twin_of(&self, file: &Path, digest: &FileDigest) -> Option<PathBuf> {
        let (path, _) =
            self.files.iter().find(|(own, known)| own.file_name() == file.file_name() && *known == digest)?;
        self.folder.join(path).canonicalize().ok()
    }

    pub fn changed(&self) -> Error {
        changed_file(&self.folder)
    }

    /// Core ML cannot compile symbolic links, and may rewrite the manifest, so it gets a copy; on APFS that
    /// is a clone. The copy is hashed, or a damaged package would be cached under the name of a sound one.
    pub fn stage(&self, staged: &Path) -> Result<()> {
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

/// The files under `folder`, relative to it, following links and leaving out hidden ones such as `.DS_Store`.
pub(super) fn list_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for item in WalkDir::new(folder).follow_links(true) {
        let item = item.map_err(io::Error::from).reading(folder)?;
        if item.file_type().is_file() && !item.file_name().as_encoded_bytes().starts_with(b".") {
            paths.push(item.path().strip_prefix(folder).expect("the walk starts there").to_owned());
        }
    }
    Ok(paths)
}

pub(super) fn hash_files(folder: &Path) -> Result<BTreeMap<PathBuf, FileDigest>> {
    let digest =
        |path: PathBuf| FileDigest::of_file(&folder.join(&path), &Silent).map(|digest| (path, digest));
    list_files(folder)?.into_iter().map(digest).collect()
}

pub(super) fn copy_file(source: &Path, copy: &Path) -> Result<()> {
    // Tells a missing source from a full disk.
    files::open(source)?;
    let folder = copy.parent().expect("a copy lies in a work folder");
    fs::create_dir_all(folder).and_then(|()| fs::copy(source, copy)).map(drop).writing(copy)
}
