//! Where `pull` gets a bundle: the Hub, or any web server.

use std::collections::BTreeMap;

use d3pack_base::hash::FileDigest;
use d3pack_base::jobs::{self, Job};
use d3pack_base::{Error, Fault, Progress, Result, Silent, files};
use d3pack_bundle::Contents;
use d3pack_packager::install::{Installation, Wanted};
use d3pack_packager::inventory::require_same;
use d3pack_packager::served::Served;
use d3pack_packager::signature;
use d3pack_registry::{HubLocation, layout};

use super::published::Published;
use crate::source::DOWNLOADS_AT_ONCE;

pub enum Remote<'a> {
    Hub(Box<Published>),
    Web(Served<'a>),
}

impl<'a> Remote<'a> {
    pub fn on_hub(given: &str, progress: &dyn Progress) -> Result<Self> {
        let location = HubLocation::parse(given)?.ok_or_else(|| {
            Error::input(format!("`{given}` is not a place on the Hub, or a web address"))
                .with_hint("write it as hf://OWNER/REPO[@REVISION][/FOLDER] or https://HOST/FOLDER")
        })?;
        Ok(Self::Hub(Published::open(&location, progress)?.into()))
    }

    /// Only asking shows whether it has a signature. Some servers give a page for any file that they lack.
    pub fn on_web(served: Served<'a>) -> Result<Self> {
        let entry = served.read(layout::ENTRY, files::MAX_JSON_BYTES)?;
        if let Some(what) = files::impostor(&entry) {
            return Err(Error::input(format!("`{}` gives {what} for {}", served.location(), layout::ENTRY))
                .with_hint(
                    "give an address that serves the files themselves; for the Hub, use hf://OWNER/REPO",
                ));
        }
        match served.read(layout::SIGNATURE, signature::MAX_BYTES) {
            Err(error) if !matches!(error.fault(), Some(Fault::File { .. })) => return Err(error),
            Ok(page) if files::impostor(&page).is_some() => {
                drop(served.small_files().remove(layout::SIGNATURE))
            }
            _ => {}
        }
        Ok(Self::Web(served))
    }

    pub fn contents(&self) -> &dyn Contents {
        match self {
            Self::Hub(published) => &**published,
            Self::Web(served) => served,
        }
    }

    /// The files that have been read, by path.
    pub fn small_files(&self) -> BTreeMap<String, Vec<u8>> {
        match self {
            Self::Hub(published) => published.downloaded().clone(),
            Self::Web(served) => served.small_files().clone(),
        }
    }

    /// Fetches and checks all that the installation lacks.
    pub fn download(&self, installation: &Installation, progress: &dyn Progress) -> Result<()> {
        let wanted = installation.wanted();
        match self {
            Self::Hub(published) => {
                let jobs = wanted.iter().map(|file| job(published, file)).collect::<Result<_>>()?;
                jobs::run(jobs, DOWNLOADS_AT_ONCE, progress)
            }
            Self::Web(served) => served.download(installation, &Silent),
        }
    }
}

/// What the listing already contradicts is refused before any download starts.
fn job<'a>(published: &'a Published, wanted: &'a Wanted) -> Result<Job<'a>> {
    let file = published.file(wanted.path)?;
    let sha256 = &wanted.digest.sha256;
    let listed = FileDigest { sha256: file.sha256.as_ref().unwrap_or(sha256).clone(), bytes: file.bytes };
    require_same(published, wanted.path, wanted.digest, &listed)?;
    Ok(Box::new(move |progress| published.download(wanted.path, wanted.digest, &wanted.target, progress)))
}
