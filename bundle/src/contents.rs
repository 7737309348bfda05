//! A bundle's files, wherever they are kept, and what lies among them without being part of it.

use std::collections::BTreeSet;

use d3pack_base::hash::FileDigest;
use d3pack_base::{Progress, Result, files};
use d3pack_registry::layout::{self, Graph};

/// The usual next step when a file is not what the entry says.
pub const DAMAGED_HINT: &str = "get the bundle again from where it came; `d3pack verify` lists every fault";

/// Files that can be listed, hashed and, if small, read.
pub trait Contents: Sync {
    /// For messages.
    fn location(&self) -> String;
    /// Every file's path, with `/` between its parts.
    fn paths(&self) -> BTreeSet<String>;
    /// A whole file of at most `limit` bytes.
    fn read(&self, path: &str, limit: u64) -> Result<Vec<u8>>;
    /// The digest of each of `paths`, in order.
    fn digests(&self, paths: &[&str], progress: &dyn Progress) -> Vec<Result<FileDigest>>;
    /// Gives a file of any size to `take` in large blocks, until it ends or `take` returns false.
    fn scan(&self, path: &str, take: &mut dyn FnMut(&[u8]) -> bool) -> Result<()> {
        self.read(path, files::MAX_JSON_BYTES).map(|whole| _ = take(&whole))
    }
    /// The next step when a file is not what the entry says.
    fn remedy(&self) -> &'static str {
        DAMAGED_HINT
    }
}

/// Whether a file at `path` is no part of the bundle: a signature, or what Finder, git or the Hub's client leave.
pub fn is_outside_entry(path: &str) -> bool {
    let top = path.split('/').next().unwrap_or(path);
    [layout::ENTRY, layout::CHECKSUMS, layout::SIGNATURE, ".cache"].contains(&top)
        || GIT_PATHS.contains(&top)
        || top.ends_with(COMPILED)
        || is_finders(path)
}

/// Those at a bundle's top that `model-signing` ignores.
pub const GIT_PATHS: [&str; 4] = [".git", ".gitattributes", ".github", ".gitignore"];

/// Whether `path` is a compiled model at a bundle's top, or lies in one. A Mac's disk ignores case.
pub fn is_compiled(path: &str) -> bool {
    path.split('/').next().is_some_and(|top| top.to_ascii_lowercase().ends_with(COMPILED) && !is_finders(top))
}

/// Whether Finder wrote the file at `path` for its own use.
pub fn is_finders(path: &str) -> bool {
    path.rsplit('/').next().is_some_and(|name| name == ".DS_Store" || name.starts_with("._"))
}

/// The graph that `D3Manager` would load from a folder of this name.
pub fn compiled_graph(folder: &str) -> Option<Graph> {
    Graph::named(folder.strip_suffix(COMPILED)?)
}

/// `D3Manager` compiles each package into such a folder beside it, and later prefers that unchecked.
pub const COMPILED: &str = ".mlmodelc";

/// [`Contents::scan`] for a file of `length` bytes that can be read at any offset.
pub fn scan_blocks(
    length: u64,
    read_at: impl Fn(&mut [u8], u64) -> Result<()>,
    take: &mut dyn FnMut(&[u8]) -> bool,
) -> Result<()> {
    const BLOCK_BYTES: u64 = 16 << 20;
    let mut block = Vec::new();
    for offset in (0..length).step_by(BLOCK_BYTES as usize) {
        block.resize(BLOCK_BYTES.min(length - offset) as usize, 0);
        read_at(&mut block, offset)?;
        if !take(&block) {
            break;
        }
    }
    Ok(())
}
