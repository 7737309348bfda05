//! The files that travel with a bundle, from an entry that may come from anywhere.

use std::collections::{BTreeMap, BTreeSet};

use d3pack_base::hash::{FileDigest, is_hex};
use d3pack_base::{Error, Result, files, text};
use d3pack_bundle::{Contents, DAMAGED_HINT, entry, is_outside_entry, listing, require_none};
use d3pack_registry::format::{Entry, FileRecord, Role, bundle_digest};
use d3pack_registry::{BundleConfig, layout};

use crate::card;

/// An entry whose paths, hashes and sizes are safe to act on.
#[derive(Clone, Debug)]
pub struct Inventory {
    pub entry: Entry,
    /// The entry's files, the entry itself and `SHA256SUMS`: all but the signature.
    pub files: BTreeMap<String, FileDigest>,
    /// The content of those that are in memory, by SHA-256.
    held: BTreeMap<String, Vec<u8>>,
}

impl Inventory {
    /// Reads the entry, and compares it with `SHA256SUMS`. No other file is looked at.
    pub fn read(contents: &dyn Contents) -> Result<Self> {
        let location = format!("`{}`", contents.location());
        let (entry, entry_file) = listing::read_entry(contents)?
            .map_err(|finding| Error::check(finding.message).at(&location).with_hint(DAMAGED_HINT))?;
        let inventory = Self::new(entry, entry_file).map_err(|error| error.at(&location))?;
        inventory.read_file(contents, layout::CHECKSUMS)?;
        Ok(inventory)
    }

    pub(crate) fn new(entry: Entry, entry_file: Vec<u8>) -> Result<Self> {
        if let Some(fault) = fault(&entry) {
            return Err(
                Error::check(format!("{} cannot be used: {fault}", layout::ENTRY)).with_hint(DAMAGED_HINT)
            );
        }
        let files = entry.files.iter().map(|(path, record)| {
            (path.clone(), FileDigest { sha256: record.sha256.clone(), bytes: record.bytes })
        });
        let files = files.collect();
        let checksums = entry.checksums(&entry_file);
        let mut inventory = Self { entry, files, held: BTreeMap::new() };
        for (path, content) in [(layout::CHECKSUMS, checksums.into_bytes()), (layout::ENTRY, entry_file)] {
            inventory.files.insert(path.into(), FileDigest::of_bytes(&content));
            inventory.hold(content);
        }
        Ok(inventory)
    }

    /// Keeps content that is at hand, so that it need not be fetched.
    pub fn hold(&mut self, content: Vec<u8>) {
        self.held.insert(FileDigest::of_bytes(&content).sha256, content);
    }

    pub(crate) fn held(&self, digest: &FileDigest) -> Option<&[u8]> {
        self.held
            .get(&digest.sha256)
            .map(Vec::as_slice)
            .filter(|content| content.len() as u64 == digest.bytes)
    }

    /// A small file, which must be what the entry says.
    pub fn read_file(&self, contents: &dyn Contents, path: &str) -> Result<Vec<u8>> {
        let expected = self.files.get(path).filter(|_| contents.paths().contains(path));
        let expected = expected.ok_or_else(|| missing(contents, path))?;
        let content = contents.read(path, files::MAX_JSON_BYTES)?;
        require_same(contents, path, expected, &FileDigest::of_bytes(&content))?;
        Ok(content)
    }

    /// Compares the entry with the config, the tensor map and its parent, as `verify` does.
    pub fn check_entry(&self, contents: &dyn Contents) -> Result<()> {
        for path in [layout::CONFIG, layout::TENSORS] {
            self.read_file(contents, path)?;
        }
        let findings = entry::check(contents, &self.entry, None, |_| false);
        require_none(&findings, format!("`{}`", contents.location()))
    }

    /// Its config, unless writing that back would lose something.
    pub(crate) fn rewritable_config(&self, contents: &dyn Contents) -> Result<BundleConfig> {
        let original = self.read_file(contents, layout::CONFIG)?;
        let config = BundleConfig::parse(&original)?;
        (config.to_file() == original).then_some(config).ok_or_else(|| {
            Error::input(format!("this release cannot rewrite the bundle's {}", layout::CONFIG))
        })
    }

    /// Another bundle, of the files that are `kept` from this one and those that are `written`, with a card to match.
    pub(crate) fn derived(
        &self,
        mut entry: Entry,
        mut kept: BTreeMap<String, FileRecord>,
        written: Vec<(&str, Vec<u8>)>,
        contents: &dyn Contents,
    ) -> Result<Self> {
        let record = |path: &str, content: &[u8]| {
            (path.to_owned(), FileRecord::new(path, FileDigest::of_bytes(content)))
        };
        kept.extend(written.iter().map(|(path, content)| record(path, content)));
        entry.set_files(kept);
        let own_card = self.read_file(contents, layout::CARD)?;
        let own_card = String::from_utf8_lossy(&own_card);
        let card =
            card::render(&entry, card::checks(&own_card), card::licence(&own_card).as_deref()).into_bytes();
        entry.files.extend([record(layout::CARD, &card)]);
        let entry_file = files::json_bytes(&entry);
        let mut derived = Self::new(entry, entry_file)?;
        written
            .into_iter()
            .map(|(_, content)| content)
            .chain([card])
            .for_each(|content| derived.hold(content));
        Ok(derived)
    }

    /// Each distinct content with its paths, the largest first.
    pub fn distinct(&self) -> Vec<(&FileDigest, Vec<&str>)> {
        let mut groups = BTreeMap::new();
        for (path, digest) in &self.files {
            groups
                .entry((digest.bytes, &digest.sha256))
                .or_insert((digest, Vec::new()))
                .1
                .push(path.as_str());
        }
        groups.into_values().rev().collect()
    }

    /// The bundle's name, as one that cannot lead out of the folder that it is joined to.
    pub fn folder_name(&self) -> String {
        text::file_name(&self.entry.name)
    }
}

fn fault(entry: &Entry) -> Option<String> {
    // A Mac's disk does not tell upper case from lower.
    let mut folded = BTreeSet::new();
    let mut sizes = BTreeMap::new();
    for (path, record) in &entry.files {
        let lower = path.to_lowercase();
        let is_reserved = is_outside_entry(path)
            || is_outside_entry(&lower)
            || lower.eq_ignore_ascii_case(layout::CHECKSUMS);
        if !files::is_contained(path) || is_reserved || record.role != Role::of(path) {
            return Some(format!("{path:?} is outside the bundle, reserved, or has the wrong role"));
        }
        if !is_hex(&record.sha256, 64) || *sizes.entry(&record.sha256).or_insert(record.bytes) != record.bytes
        {
            return Some(format!("the hash or size of {path:?} cannot be right"));
        }
        if !folded.insert(lower) {
            return Some(format!("{path:?} differs from another path only in case"));
        }
    }
    let mut folders = folded.iter().flat_map(|path| path.match_indices('/').map(|(end, _)| &path[..end]));
    if let Some(folder) = folders.find(|folder| folded.contains(*folder)) {
        return Some(format!("{folder:?} is both a file and a folder"));
    }
    (bundle_digest(&entry.files) != entry.bundle_digest)
        .then(|| "the listed files do not give its `bundle_digest`".into())
}

/// The error for a file that the bundle should have.
pub fn missing(contents: &dyn Contents, path: &str) -> Error {
    Error::check(format!("`{path}` is missing from `{}`", contents.location())).with_hint(contents.remedy())
}

/// Fails unless the file at `path` is what the entry says.
pub fn require_same(
    contents: &dyn Contents,
    path: &str,
    expected: &FileDigest,
    found: &FileDigest,
) -> Result<()> {
    if expected == found {
        return Ok(());
    }
    let [expected, found] = [expected, found]
        .map(|digest| format!("{} bytes with SHA-256 {}", digest.bytes, text::short_hash(&digest.sha256)));
    let message = format!(
        "`{path}` in `{}` does not agree with {}: expected {expected}, found {found}",
        contents.location(),
        layout::ENTRY
    );
    Err(Error::check(message).with_hint(contents.remedy()))
}
