//! Keeping files that describe a bundle out of it, where they would make it fail to verify.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use d3pack_base::{Error, IoContext, Result, files};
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
    let (folder, bundle) = (folder_of(file), files::resolved(bundle));
    // A conversion's folder may be named after a manifest that has not been read yet, so any bundle counts.
    let is_bundle = |place: &Path| {
        place == bundle || [layout::ENTRY, layout::CONFIG].iter().all(|name| place.join(name).is_file())
    };
    // The two differ when the file is itself a link.
    if [files::resolved(folder).join(name), files::resolved(file)]
        .iter()
        .any(|place| place.ancestors().any(is_bundle))
    {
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
fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Writes the file, whole or not at all.
pub fn write(file: &Path, content: &str) -> Result<()> {
    let mut draft = tempfile::Builder::new()
        .prefix(".d3pack-report-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder_of(file))
        .writing(file)?;
    draft.write_all(content.as_bytes()).writing(file)?;
    draft.persist(file).map(drop).map_err(|failure| failure.error).writing(file)
}
