//! `d3pack pull`.

use std::path::PathBuf;

use d3pack_base::hash::FileDigest;
use d3pack_base::{Error, Progress, Result, text};
use d3pack_packager::install::{Installation, Wanted};
use d3pack_packager::inventory::{Inventory, require_same};
use d3pack_packager::signature::{self, PublicKey};
use d3pack_packager::subset::Selection;
use d3pack_registry::{Entry, HubLocation};

use super::published::Published;
use super::verify::signature_report;
use crate::jobs::{self, Job};

const DOWNLOADS_AT_ONCE: usize = 4;

/// What to download, and where to.
pub struct Pull {
    pub location: HubLocation,
    /// By default, a folder named after the bundle.
    pub out: Option<PathBuf>,
    /// The digest of the published bundle, of its parent, or of the subset.
    pub expect_digest: Option<String>,
    /// The key that must have signed the published bundle.
    pub key: Option<PublicKey>,
    pub selection: Selection,
    /// Replace a different bundle.
    pub force: bool,
}

/// An installed bundle.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pulled {
    pub folder: PathBuf,
    /// Where it came from, with the full commit.
    pub location: HubLocation,
    pub entry: Entry,
    /// One path for each content that was lacking, apart from the few small files that describe the bundle.
    pub fetched: Vec<String>,
    /// The size of those.
    pub fetched_bytes: u64,
    /// Stale `.mlmodelc` folders that were removed.
    pub dropped: Vec<String>,
}

/// Installs a published bundle. The folder is touched only when every file is there and checked.
pub fn pull(pull: &Pull, progress: &dyn Progress) -> Result<Pulled> {
    let published = Published::open(&pull.location, progress)?;
    let whole = Inventory::read(&published)?;
    if let Some(key) = &pull.key {
        signature_report(&published, &whole, key, progress)?.outcome(format!("`{}`", published.location))?;
    }
    whole.check_entry(&published)?;
    let subset = pull.selection.derive(&whole, &published)?;
    let signature = if subset.is_none() { signature::read(&published)? } else { None };
    let mut inventory = subset.unwrap_or_else(|| whole.clone());
    check_digest(pull.expect_digest.as_deref(), &whole.entry, &inventory.entry)?;
    published.downloaded().values().for_each(|content| inventory.hold(content.clone()));

    let folder = pull.out.clone().unwrap_or_else(|| inventory.folder_name().into());
    let installation = Installation::begin(&inventory, &folder, pull.force, progress)?;
    let wanted = installation.wanted();
    let fetched_bytes = wanted.iter().map(|file| file.digest.bytes).fold(0, u64::saturating_add);
    let jobs = wanted.iter().map(|file| download(&published, file)).collect::<Result<_>>()?;
    progress.begin("Fetching", fetched_bytes);
    let downloaded = jobs::run(jobs, DOWNLOADS_AT_ONCE, progress);
    progress.end();
    downloaded?;
    let amount = format!("{}, {}", text::count(wanted.len(), "distinct file"), text::size(fetched_bytes));
    progress.status("Fetched", &format!("{amount}; all hashes match"));
    let fetched = wanted.iter().map(|file| file.path.to_owned()).collect();
    let dropped = installation.finish(signature.as_deref())?;
    Ok(Pulled {
        folder,
        location: published.location,
        entry: inventory.entry,
        fetched,
        fetched_bytes,
        dropped,
    })
}

fn check_digest(expected: Option<&str>, published: &Entry, installed: &Entry) -> Result<()> {
    let parent = published.parent.iter().map(|parent| &parent.bundle_digest);
    let mut accepted = parent.chain([&published.bundle_digest, &installed.bundle_digest]);
    match expected {
        Some(expected) if !accepted.any(|digest| digest == expected) => Err(Error::check(format!(
            "the bundle's digest is {}, not the expected {expected}",
            published.bundle_digest
        ))
        .with_hint("check the revision and the folder; nothing was installed")),
        _ => Ok(()),
    }
}

/// What the listing already contradicts is refused before any download starts.
fn download<'a>(published: &'a Published, wanted: &'a Wanted) -> Result<Job<'a>> {
    let (file, sha256) = (published.file(wanted.path)?, &wanted.digest.sha256);
    let listed = FileDigest { sha256: file.sha256.as_ref().unwrap_or(sha256).clone(), bytes: file.bytes };
    require_same(published, wanted.path, wanted.digest, &listed)?;
    Ok(Box::new(move |progress| published.download(wanted.path, wanted.digest, &wanted.target, progress)))
}
