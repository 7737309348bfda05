//! Keeping files that describe a bundle out of it, where they would make it fail to verify.

use std::path::{Component, Path, PathBuf};

use d3pack_base::{Error, IoContext, Result};
use d3pack_registry::layout;

/// Refuses, before any long work, a file that cannot be made or would land inside the bundle.
pub fn check_destination(file: &Path, bundle: &Path) -> Result<()> {
    let refuse = |problem: &str, hint: &str| {
        Err(Error::input(format!("`{}` {problem}", file.display())).with_hint(hint))
    };
    let ends_in_name =
        |name: &std::ffi::OsStr| file.as_os_str().as_encoded_bytes().ends_with(name.as_encoded_bytes());
    let Some(name) = file.file_name().filter(|name| ends_in_name(name)) else {
        return refuse("names a folder", "give a file's name");
    };
    let (folder, bundle) = (folder_of(file), resolve(bundle)?);
    // A conversion's folder may be named after a manifest that has not been read yet, so any bundle counts.
    let is_bundle = |place: &Path| {
        place == bundle || [layout::ENTRY, layout::CONFIG].iter().all(|name| place.join(name).is_file())
    };
    // The two differ when the file is itself a link.
    if [resolve(folder)?.join(name), resolve(file)?].iter().any(|place| place.ancestors().any(is_bundle)) {
        return refuse("is inside the bundle, which would then fail to verify", "write it elsewhere");
    }
    if !folder.is_dir() {
        return refuse("is in a folder that does not exist", "create the folder first");
    }
    if file.exists() && !file.is_file() {
        return refuse("is not a regular file", "give a file's name");
    }
    Ok(())
}

/// The folder that holds `file`, which is never the empty path.
pub fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The path without links or dots, even if its end does not exist yet.
fn resolve(path: &Path) -> Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for part in std::path::absolute(path).reading(path)?.components() {
        if part == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(part);
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    Ok(resolved)
}
