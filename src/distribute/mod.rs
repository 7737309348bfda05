//! The commands that move a bundle around.

mod publish;
mod published;
mod pull;
mod repository;
mod verify;

use std::path::{Path, PathBuf};

use d3pack_base::{Progress, Result};
use d3pack_packager::archive::Archive;
use d3pack_packager::inventory::Inventory;
use d3pack_packager::signature::PrivateKey;
use d3pack_packager::staging::Staging;
use d3pack_packager::verify::{Folder, Options};
use d3pack_registry::Entry;
use d3pack_registry::entry::CheckLevel;

pub use d3pack_packager::archive::{Packed, pack};
pub use publish::{Release, Released, ReleasedBundle, publish};
pub(crate) use published::{Published, blame_network};
pub use pull::{Pull, Pulled, pull};
pub use verify::{Place, verify};

/// Unpacks a zip into `out`, by default a folder named after the bundle, which appears only when it is whole.
pub fn unpack(
    zip: &Path,
    out: Option<&Path>,
    force: bool,
    progress: &dyn Progress,
) -> Result<(PathBuf, Entry)> {
    let archive = Archive::open(zip)?;
    let inventory = Inventory::read(&archive)?;
    let out = out.map_or_else(|| inventory.folder_name().into(), Path::to_owned);
    if let (Ok(zip), Ok(folder)) = (zip.canonicalize(), out.canonicalize())
        && zip.starts_with(folder)
    {
        let message = format!("the zip is inside `{}`, which would be replaced", out.display());
        return Err(d3pack_base::Error::input(message).with_hint("choose another folder with `--out`"));
    }
    let staging = Staging::create(&out, force)?;
    archive.extract(&inventory, &staging.path(), progress)?;
    staging.commit().map(|()| (out, inventory.entry))
}

/// Signs the bundle in `folder`, once it passes `verify --check none`.
pub fn sign(folder: &Path, key: &PrivateKey, progress: &dyn Progress) -> Result<Entry> {
    let inventory = Inventory::read(&Folder::open(folder)?)?;
    d3pack_packager::verify::verify(folder, &Options::new(CheckLevel::None), progress)?
        .outcome(format!("`{}` was not signed, as it", folder.display()))?;
    key.sign(folder, &inventory).map(|()| inventory.entry)
}
