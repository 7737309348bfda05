//! Checking for room before long work starts.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use d3pack_base::{Error, Fault, Result, text};

/// Refuses unless each folder's disk has room for its bytes. Folders need not exist yet, and may share a disk.
pub fn require(needs: &[(&Path, u64)]) -> Result<()> {
    let mut disks: BTreeMap<u64, (PathBuf, u64)> = BTreeMap::new();
    for &(folder, bytes) in needs {
        let absolute = std::path::absolute(folder).unwrap_or_else(|_| folder.to_owned());
        if let Some((existing, metadata)) =
            absolute.ancestors().find_map(|path| Some((path, path.metadata().ok()?)))
        {
            let (_, total) = disks.entry(metadata.dev()).or_insert((existing.to_owned(), 0));
            *total = total.saturating_add(bytes);
        }
    }
    for (folder, needed) in disks.into_values() {
        // A write that fails on such a disk says so itself.
        let Some(free) = free_bytes(&folder) else { continue };
        if needed > free {
            return Err(Error::environment(format!(
                "too little disk space at `{}`: {} is needed, and {} is free",
                folder.display(),
                text::size(needed),
                text::size(free)
            ))
            .with_hint(
                "free some space, or use another disk: `--out` moves the output and HF_HOME the downloads",
            )
            .because(Fault::NoRoom { folder, needed, free }));
        }
    }
    Ok(())
}

/// The room on the disk that `folder` is or would be on. Some network disks cannot say, or report no size at all.
pub fn free_bytes(folder: &Path) -> Option<u64> {
    let absolute = std::path::absolute(folder).ok()?;
    let disk = rustix::fs::statvfs(absolute.ancestors().find(|path| path.exists())?).ok()?;
    (disk.f_blocks > 0).then(|| disk.f_bavail.saturating_mul(disk.f_frsize))
}
