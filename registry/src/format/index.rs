//! The registry index: every bundle that a team has built, and where each was published.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use d3pack_base::files::{self, resolved};
use d3pack_base::{Error, IoContext, Result, text};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::entry::{Entry, require_known_version};
use crate::location::HubLocation;

/// A list of bundles, oldest first, with one item for each bundle digest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Index {
    /// The latest of any of its entries.
    pub format_version: u32,
    pub bundles: Vec<IndexItem>,
}

/// One bundle of an index.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct IndexItem {
    pub entry: Entry,
    /// The bundle's folder relative to the index file, when known.
    pub path: Option<String>,
    /// Oldest first.
    #[serde(default)]
    pub published: Vec<Publication>,
}

/// Where on the Hub a bundle was published.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Publication {
    pub repo: String,
    /// A full commit hash.
    pub revision: String,
    /// Empty for the repository's root.
    pub folder: String,
}

impl Publication {
    /// The same place, which prints as `hf://...`.
    pub fn location(&self) -> HubLocation {
        HubLocation { repo: self.repo.clone(), revision: self.revision.clone(), folder: self.folder.clone() }
    }
}

impl IndexItem {
    /// The bundle's folder, given the path of the index file. It may no longer exist.
    pub fn folder(&self, index: &Path) -> Option<PathBuf> {
        let index = if index.is_symlink() { resolved(index) } else { index.to_owned() };
        Some(index.parent()?.join(self.path.as_ref()?))
    }
}

impl Default for Index {
    fn default() -> Self {
        Self { format_version: 1, bundles: Vec::new() }
    }
}

impl Index {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&files::read(path, files::MAX_JSON_BYTES)?, &path.display().to_string())
    }

    /// Parses the index file called `name`.
    pub fn parse(bytes: &[u8], name: &str) -> Result<Self> {
        Entry::require_known_format(bytes, name)?;
        files::parse_json::<IgnoredAny>(bytes, name)?;
        if !Self::is_index(bytes) {
            return Err(Error::input(format!("`{name}` is not a registry index: it has no `bundles`"))
                .with_hint("name a file that `d3pack convert --registry` wrote or may create"));
        }
        let index: Self = files::parse_json(bytes, name)?;
        for item in &index.bundles {
            require_known_version(item.entry.format_version, &format!("`{name}` has an entry of"))?;
        }
        Ok(index)
    }

    /// Whether these bytes are meant as an index, rather than as an entry or anything else.
    pub fn is_index(bytes: &[u8]) -> bool {
        files::parse_json::<Value>(bytes, "").is_ok_and(|json| json.get("bundles").is_some())
    }

    /// Adds a bundle, or renews the entry that has its digest. No other bundle keeps `path`.
    ///
    /// An entry that was published stays, unless the new one adds a repository. None loses its repository.
    pub fn add(&mut self, entry: Entry, path: Option<String>) {
        for item in self.bundles.iter_mut().filter(|item| item.path == path) {
            item.path = None;
        }
        let item = self.item_of(&entry);
        let [had_repo, has_repo] = [&item.entry, &entry].map(|entry| entry.source.repo.is_some());
        let renews = if had_repo == has_repo { item.published.is_empty() } else { has_repo };
        if renews {
            item.entry = entry;
        }
        item.path = path.or(item.path.take());
    }

    /// Records where a bundle was published, adding the bundle if it is new.
    pub fn record_publication(&mut self, entry: &Entry, publication: Publication) {
        let published = &mut self.item_of(entry).published;
        if !published.contains(&publication) {
            published.push(publication);
        }
    }

    fn item_of(&mut self, entry: &Entry) -> &mut IndexItem {
        let known = self.bundles.iter().position(|item| item.entry.bundle_digest == entry.bundle_digest);
        let position = known.unwrap_or_else(|| {
            self.bundles.push(IndexItem { entry: entry.clone(), path: None, published: Vec::new() });
            self.bundles.len() - 1
        });
        &mut self.bundles[position]
    }

    /// The `path` that the index file at `index` records for `folder`. None if it is not valid Unicode.
    pub fn relative_path(index: &Path, folder: &Path) -> Option<String> {
        let index = resolved(index);
        let folder = resolved(folder);
        let home = index.parent()?;
        let shared = home.iter().zip(&folder).take_while(|(a, b)| a == b).count();
        let up = home.iter().skip(shared).map(|_| Some(".."));
        let parts: Vec<_> =
            up.chain(folder.iter().skip(shared).map(|part| part.to_str())).collect::<Option<_>>()?;
        Some(if parts.is_empty() { ".".into() } else { text::join(parts, "/") })
    }

    /// Changes the index at `path`, or creates it. Other processes wait their turn, and readers never see half a file.
    pub fn update(path: &Path, change: impl FnOnce(&mut Self)) -> Result<()> {
        let path = &resolved(path);
        let mut index = Self::read_to_change(path)?;
        let folder = path.parent().unwrap_or(path);
        fs::create_dir_all(folder).writing(folder)?;
        let _lock = Lock::take(beside(path, ".lock")).writing(path)?;
        // Another process may have written while this one waited.
        if path.exists() {
            index = Self::read_to_change(path)?;
        }
        change(&mut index);
        index.format_version =
            index.bundles.iter().map(|item| item.entry.format_version).fold(index.format_version, u32::max);
        let draft = beside(path, ".incomplete");
        let replaced = replace(path, &draft, &files::json_bytes(&index));
        if replaced.is_err() {
            fs::remove_file(&draft).ok();
        }
        replaced.writing(path)
    }

    /// Fails where [`Self::update`] would, and leaves nothing behind.
    pub fn check_updatable(path: &Path) -> Result<()> {
        let path = &resolved(path);
        Self::read_to_change(path)?;
        let first_to_write = path.ancestors().find(|path| path.parent().is_some_and(Path::exists));
        Lock::take(beside(first_to_write.unwrap_or(path), ".lock")).map(drop).writing(path)
    }

    fn read_to_change(path: &Path) -> Result<Self> {
        if path.symlink_metadata().is_err() {
            return Ok(Self::default());
        }
        let bytes = files::read(path, files::MAX_JSON_BYTES)?;
        let name = path.display().to_string();
        let index = Self::parse(&bytes, &name)?;
        let kept = files::parse_json(&files::json_bytes(&index), &name)?;
        match lost_key(&files::parse_json(&bytes, &name)?, &kept) {
            Some(key) => {
                Err(Error::input(format!("`{name}` has the key `{key}`, which rewriting it would lose"))
                    .with_hint("upgrade d3pack, or remove that key"))
            }
            None => Ok(index),
        }
    }
}

fn lost_key<'a>(original: &'a Value, kept: &Value) -> Option<&'a str> {
    match original {
        Value::Object(object) => object.iter().find_map(|(key, value)| match kept.get(key) {
            Some(kept) => lost_key(value, kept),
            None => (!value.is_null()).then_some(key.as_str()),
        }),
        Value::Array(items) => items.iter().enumerate().find_map(|(at, item)| lost_key(item, &kept[at])),
        _ => None,
    }
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let name = path.file_name().unwrap_or_default();
    path.with_file_name(OsString::from_iter([".".as_ref(), name, suffix.as_ref()]))
}

fn replace(path: &Path, draft: &Path, bytes: &[u8]) -> io::Result<()> {
    fs::remove_file(draft).ok();
    let mut file = File::create_new(draft)?;
    file.write_all(bytes)?;
    if let Ok(earlier) = path.metadata() {
        file.set_permissions(earlier.permissions())?;
    }
    file.sync_all()?;
    fs::rename(draft, path)
}

/// A lock file that is removed on release, as an index often lives in a git checkout.
struct Lock {
    path: PathBuf,
    _file: File,
}

impl Lock {
    fn take(path: PathBuf) -> io::Result<Self> {
        loop {
            let file = File::options().create(true).append(true).open(&path)?;
            file.lock()?;
            // The last holder has removed the file that this process waited on.
            let held = file.metadata()?.ino();
            if path.metadata().is_ok_and(|current| current.ino() == held) {
                return Ok(Self { path, _file: file });
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}
