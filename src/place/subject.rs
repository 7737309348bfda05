//! What a command's argument names: a bundle, an entry, an index or a folder on the Hub.

use std::path::{Path, PathBuf};

use d3pack_base::{Error, Result, files, text};
use d3pack_bundle::Contents;
use d3pack_registry::format::{Entry, Index, IndexItem};
use d3pack_registry::{HubLocation, layout};

use super::Place;
use super::published::Published;

/// One bundle to look into.
pub struct Subject {
    /// What the bundle should be.
    pub entry: Entry,
    /// Its folder first, if it has one.
    pub places: Vec<Place>,
    /// Where the files of a lone entry may be. They are read only to explain a difference.
    pub beside: Option<PathBuf>,
}

/// The bundles that `target` names, in the index's order. `only` keeps those with that name or digest.
pub fn subjects(target: &Path, only: Option<&str>) -> Result<Vec<Subject>> {
    let all = read(target)?;
    let known = text::join(all.iter().map(|subject| label(&subject.entry)), ", ");
    if all.is_empty() {
        return Err(Error::input(format!("`{}` lists no bundle", target.display()))
            .with_hint("add one with `d3pack convert --registry`"));
    }
    let Some(only) = only else { return Ok(all) };
    let chosen: Vec<_> = all.into_iter().filter(|subject| is_called(&subject.entry, only)).collect();
    if chosen.is_empty() {
        return Err(Error::input(format!("`{}` has no bundle called {only:?}", target.display()))
            .with_hint(format!("give the name or the digest of one of {known}")));
    }
    Ok(chosen)
}

/// A bundle's name and the start of its digest.
pub fn label(entry: &Entry) -> String {
    format!("{} ({})", entry.name, text::short_hash(&entry.bundle_digest))
}

fn is_called(entry: &Entry, given: &str) -> bool {
    /// Fewer digits might be a name.
    const SHORTEST_DIGEST: usize = 7;
    let lower = given.trim().to_lowercase();
    let digest = lower.trim_start_matches("sha256:");
    [lower.clone(), format!("d3-{lower}")].contains(&entry.name.to_lowercase())
        || (digest.len() >= SHORTEST_DIGEST && entry.bundle_digest.starts_with(digest))
}

fn read(target: &Path) -> Result<Vec<Subject>> {
    let lone = |entry| Subject { entry, places: Vec::new(), beside: None };
    if let Some(location) = HubLocation::parse(&target.to_string_lossy())? {
        let published = Published::resolve(&location)?;
        let name = format!("{}/{}", published.location, layout::ENTRY);
        let entry = Entry::parse(&published.read(layout::ENTRY, files::MAX_JSON_BYTES)?, &name)?;
        // With its commit, since a branch may move while the bundle is rebuilt.
        return Ok(vec![Subject { places: vec![Place::Hub(published.location)], ..lone(entry) }]);
    }
    if target.is_dir() {
        return Ok(vec![Subject {
            places: vec![Place::Folder(target.into())],
            ..lone(Entry::read(target)?.0)
        }]);
    }
    let name = target.display().to_string();
    if target.extension().is_some_and(|extension| extension == "zip") {
        return Err(
            Error::input(format!("`{name}` is an archive")).with_hint("run `d3pack unpack` on it first")
        );
    }
    let bytes = files::read(target, files::MAX_JSON_BYTES)?;
    if Index::is_index(&bytes) {
        let subject = |item: IndexItem| {
            let folder = item.folder(target).filter(|folder| holds(folder, &item.entry)).map(Place::Folder);
            let published = item.published.iter().map(|publication| Place::Hub(publication.location()));
            Subject { places: folder.into_iter().chain(published).collect(), ..lone(item.entry) }
        };
        return Ok(Index::parse(&bytes, &name)?.bundles.into_iter().map(subject).collect());
    }
    Entry::require_known_format(&bytes, &name)?;
    let entry = Entry::parse(&bytes, &name).map_err(|error| {
        error.with_hint(format!("name a bundle, its {}, an index or hf://OWNER/REPO/FOLDER", layout::ENTRY))
    })?;
    Ok(vec![Subject { beside: target.parent().map(Path::to_owned), ..lone(entry) }])
}

/// A folder that an index names may be gone, or hold a later bundle. One with a damaged entry is still checked.
fn holds(folder: &Path, entry: &Entry) -> bool {
    folder.join(layout::ENTRY).exists()
        && Entry::read(folder).ok().is_none_or(|(found, _)| found.bundle_digest == entry.bundle_digest)
}
