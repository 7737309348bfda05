//! Somewhere that a bundle's own files are kept.

use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use d3pack_base::{IoContext, Progress, Result, files};
use d3pack_packager::verify::{self, Contents, Finding, Folder, Options};
use d3pack_registry::entry::CheckLevel;
use d3pack_registry::{Entry, HubLocation, layout};

use crate::distribute::Published;

pub enum Place {
    Folder(PathBuf),
    Hub(Box<Published>),
}

impl Place {
    pub fn on_hub(location: &HubLocation) -> Result<Self> {
        let mut published = Published::resolve(location)?;
        published.streams_large_files = true;
        Ok(Self::Hub(published.into()))
    }

    pub fn name(&self) -> String {
        match self {
            Self::Folder(folder) => folder.display().to_string(),
            Self::Hub(published) => published.location(),
        }
    }

    pub fn entry(&self) -> Result<Entry> {
        Entry::parse(&self.read(layout::ENTRY)?, &format!("{}/{}", self.name(), layout::ENTRY))
    }

    /// A whole small file.
    pub fn read(&self, path: &str) -> Result<Vec<u8>> {
        match self {
            Self::Folder(folder) => files::read(&folder.join(path), files::MAX_JSON_BYTES),
            Self::Hub(published) => published.read(path, files::MAX_JSON_BYTES),
        }
    }

    /// Gives a file to `take` in large blocks, until it ends or `take` returns false.
    pub fn scan(&self, path: &str, mut take: impl FnMut(&[u8]) -> bool) -> Result<()> {
        const BLOCK_BYTES: u64 = 16 << 20;
        let mut scan = |length: u64, read_at: &dyn Fn(&mut [u8], u64) -> Result<()>| {
            let mut block = Vec::new();
            for offset in (0..length).step_by(BLOCK_BYTES as usize) {
                block.resize(BLOCK_BYTES.min(length - offset) as usize, 0);
                read_at(&mut block, offset)?;
                if !take(&block) {
                    break;
                }
            }
            Ok(())
        };
        match self {
            Self::Folder(folder) => {
                let path = &folder.join(path);
                let file = files::open(path)?;
                scan(file.metadata().reading(path)?.len(), &|block, at| {
                    file.read_exact_at(block, at).reading(path)
                })
            }
            Self::Hub(published) => {
                let file = published.file(path)?;
                let ranges = published.snapshot.ranges(file);
                scan(file.bytes, &|block, at| ranges.read_at(block, at))
            }
        }
    }

    /// What keeps the files here from being the bundle that has this digest.
    pub fn findings(&self, digest: &str, progress: &dyn Progress) -> Result<Vec<Finding>> {
        let options = Options { expect_digest: Some(digest.into()), ..Options::new(CheckLevel::None) };
        let (report, _) = match self {
            Self::Folder(folder) => verify::verify_listing(&Folder::open(folder)?, &options, progress),
            Self::Hub(published) => verify::verify_listing(&**published, &options, progress),
        }?;
        Ok(report.findings)
    }
}
