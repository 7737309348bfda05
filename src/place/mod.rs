//! Where a bundle is kept: in a folder, in a zip, or on the Hub.

pub mod published;
pub mod remote;
pub mod repository;
pub mod signature;
pub mod subject;
pub mod visibility;

use std::path::PathBuf;

use d3pack_base::Result;
use d3pack_bundle::{Contents, Folder};
use d3pack_packager::archive::Archive;
use d3pack_registry::HubLocation;

use self::published::Published;

/// Where a bundle is.
#[derive(Clone, Debug, derive_more::Display)]
pub enum Place {
    #[display("{}", _0.display())]
    Folder(PathBuf),
    #[display("{}", _0.display())]
    Zip(PathBuf),
    Hub(HubLocation),
}

impl Place {
    /// Its files, each of which can be hashed. Offline, the Hub's cache stands in for the Hub.
    pub fn open(&self) -> Result<Box<dyn Contents>> {
        Ok(match self {
            Self::Folder(folder) => Box::new(Folder::open(folder)?),
            Self::Zip(path) => Box::new(Archive::open(path)?),
            Self::Hub(location) => Box::new(Published::resolve(location)?.streaming_large_files()),
        })
    }
}
