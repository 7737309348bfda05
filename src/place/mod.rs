//! Where a bundle is kept: in a folder, in a zip, or on the Hub.

pub mod published;
pub mod repository;
pub mod subject;

use std::fmt;
use std::path::PathBuf;

use d3pack_base::Result;
use d3pack_packager::archive::Archive;
use d3pack_registry::HubLocation;
use d3pack_verify::files::{Contents, Folder};

use self::published::Published;

/// Where a bundle is.
#[derive(Clone, Debug)]
pub enum Place {
    Folder(PathBuf),
    Zip(PathBuf),
    Hub(HubLocation),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) | Self::Zip(path) => path.display().fmt(f),
            Self::Hub(location) => location.fmt(f),
        }
    }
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
