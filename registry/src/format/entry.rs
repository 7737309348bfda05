//! `registry.json`: what a bundle was made from, how, and what it holds.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use d3pack_base::hash::{FileDigest, sha256_hex};
use d3pack_base::{Error, Fault, Result, files};
use serde::{Deserialize, Serialize};

use super::checksums::listing;
use super::{Adapter, Recipe, Tuning};
use crate::family::{Family, Member};
use crate::memory::Memory;
use crate::{HubLocation, layout};

/// The latest version of the bundle format. A bundle has the earliest that holds it; see [`Entry::earliest_format`].
pub const FORMAT_VERSION: u32 = 3;

/// A bundle's registry entry. It holds no time, host name or absolute path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Entry {
    pub format_version: u32,
    pub name: String,
    pub source: Source,
    pub recipe: Recipe,
    pub toolchain: Toolchain,
    /// Every file but the entry, `SHA256SUMS` and signatures.
    pub files: BTreeMap<String, FileRecord>,
    /// The SHA-256 of the model files' listing in `sha256sum` format, sorted by path.
    pub bundle_digest: String,
    pub memory: Memory,
    /// Absent from older entries, whose graphs need macOS 15 or iOS 18.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub minimum_os: Option<MinimumOs>,
    pub check: CheckRecord,
    /// Present only in a subset that was pulled from a larger bundle.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<Parent>,
    /// Present only in a bundle that `d3pack tune` wrote.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tuning: Option<Tuning>,
}

/// The least systems whose Core ML loads the graphs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, derive_more::Display)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[display("macOS {macos}, iOS {ios} or later")]
pub struct MinimumOs {
    pub macos: String,
    pub ios: String,
}

impl MinimumOs {
    /// Those of the CoreML8 ops, which every graph uses.
    pub fn of_graphs() -> Self {
        Self { macos: "15".into(), ios: "18".into() }
    }
}

/// The bundle that a subset was cut from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Parent {
    pub bundle_digest: String,
    /// That bundle's model files.
    pub files: BTreeMap<String, FileRecord>,
}

/// The checkpoint that was converted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Source {
    /// Null for a local folder, as is `revision`.
    pub repo: Option<String>,
    /// A full commit hash.
    pub revision: Option<String>,
    /// Present only if the checkpoint lies in a sub-folder of that repository.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
    /// Upstream's identity of the weights, tokenizer and decision settings. With an adapter, the merged model's.
    pub model_sha256: String,
    #[cfg_attr(test, schemars(with = "BTreeMap<String, super::FileDigest>"))]
    pub files: BTreeMap<String, FileDigest>,
    /// Present only if one was applied to that checkpoint.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adapter: Option<Adapter>,
}

impl Source {
    /// Where it is on the Hub, unless it was a local folder.
    pub fn location(&self) -> Option<HubLocation> {
        let (repo, revision) = self.repo.clone().zip(self.revision.clone())?;
        Some(HubLocation { repo, revision, folder: self.folder.clone().unwrap_or_default() })
    }

    /// The member of `family` that this is.
    pub fn member<'a>(&self, family: &'a Family) -> Option<&'a Member> {
        // The identity does not cover this file.
        const CONFIG: &str = "config.json";
        let config = self.files.get(CONFIG).map(|file| &file.sha256);
        let has_config = |member: &Member| member.files.get(CONFIG).map(|file| &file.sha256) == config;
        family.members.iter().find(|member| member.model_sha256 == self.model_sha256 && has_config(member))
    }

    /// Upstream's identity of the checkpoint itself.
    pub fn base_sha256(&self) -> &str {
        self.adapter.as_ref().map_or(&self.model_sha256, |adapter| &adapter.base_sha256)
    }

    /// The identity that the recorded adapter, if any, gives a checkpoint whose own is `base_sha256`.
    pub fn identity_with(&self, base_sha256: String) -> String {
        match self.adapter.clone() {
            Some(adapter) => Adapter { base_sha256, ..adapter }.identity(),
            None => base_sha256,
        }
    }
}

/// The programs that wrote the bundle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Toolchain {
    pub d3pack: String,
    pub coremltools: String,
}

/// One file of the bundle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct FileRecord {
    pub sha256: String,
    pub bytes: u64,
    pub role: Role,
}

/// Whether a file counts towards the bundle digest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The same bytes on every platform.
    Model,
    /// May differ between platforms.
    Attachment,
}

/// How far the conversion itself checked the bundle.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CheckRecord {
    pub level: CheckLevel,
    /// False in a bundle that was kept for study after failing.
    pub passed: bool,
}

/// How much is run to check a bundle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CheckLevel {
    None,
    Quick,
    Full,
}

impl Role {
    /// The role that a file at `path` must have.
    pub fn of(path: &str) -> Self {
        let in_package = path.split_once('/').is_some_and(|(folder, _)| folder.ends_with(".mlpackage"));
        let is_host_file = layout::HOST_FILES.contains(&path);
        if in_package || is_host_file { Self::Model } else { Self::Attachment }
    }
}

impl FileRecord {
    pub fn new(path: &str, digest: FileDigest) -> Self {
        Self { sha256: digest.sha256, bytes: digest.bytes, role: Role::of(path) }
    }
}

/// The SHA-256 of the model files' listing in `sha256sum` format, sorted by path.
pub fn bundle_digest(files: &BTreeMap<String, FileRecord>) -> String {
    let model = files.iter().filter(|(_, record)| record.role == Role::Model);
    let hashes = model.map(|(path, record)| (path.as_str(), record.sha256.as_str()));
    sha256_hex(listing(hashes.collect()).as_bytes())
}

/// `subject` leads up to the words `format version`.
pub(super) fn require_known_version(found: u32, subject: &str) -> Result<()> {
    if (1..=FORMAT_VERSION).contains(&found) {
        return Ok(());
    }
    Err(Error::input(format!("{subject} format version {found}; this release reads 1 to {FORMAT_VERSION}"))
        .with_hint("upgrade d3pack")
        .because(Fault::NewerFormat { found, supported: FORMAT_VERSION }))
}

impl Entry {
    /// The first format whose releases would not misread it.
    pub fn earliest_format(&self) -> u32 {
        if self.tuning.is_some() { 3 } else { self.recipe.format_version() }
    }

    /// Its adapter in words, if it has one.
    pub fn adaptation(&self) -> Option<&'static str> {
        let how = if self.recipe.unmerged {
            "a LoRA adapter beside its weights"
        } else {
            "a LoRA adapter merged in"
        };
        self.source.adapter.as_ref().map(|_| how)
    }

    /// What to tell whoever uses a bundle that failed its checks.
    pub fn failure(&self) -> Option<String> {
        let what = "failed its checks when it was converted, and was kept only for study";
        (!self.check.passed).then(|| format!("{} {what}; see checks/report.json", self.name))
    }

    /// Reads the entry of the bundle in `folder`, with the bytes that it was parsed from.
    pub fn read(folder: &Path) -> Result<(Self, Vec<u8>)> {
        let path = layout::required(folder, layout::ENTRY)?;
        let bytes = files::read(&path, files::MAX_JSON_BYTES)?;
        Ok((Self::parse(&bytes, &path.display().to_string())?, bytes))
    }

    /// Parses the entry file called `name`.
    pub fn parse(bytes: &[u8], name: &str) -> Result<Self> {
        Self::require_known_format(bytes, name)?;
        files::parse_json(bytes, name)
    }

    /// Refuses an entry from a later release, which is not the same as a damaged one.
    pub fn require_known_format(bytes: &[u8], name: &str) -> Result<()> {
        #[derive(Deserialize)]
        struct Version {
            format_version: u32,
        }
        match files::parse_json(bytes, name) {
            Ok(Version { format_version }) => require_known_version(format_version, &format!("`{name}` has")),
            Err(_) => Ok(()),
        }
    }

    /// Replaces the files, and the digest that follows from them.
    pub fn set_files(&mut self, files: BTreeMap<String, FileRecord>) {
        self.bundle_digest = bundle_digest(&files);
        self.files = files;
    }

    /// The content of `SHA256SUMS`, given the bytes of the entry's own file.
    pub fn checksums(&self, entry_file: &[u8]) -> String {
        let own = sha256_hex(entry_file);
        let files = self.files.iter().map(|(path, record)| (path.as_str(), record.sha256.as_str()));
        listing(files.chain([(layout::ENTRY, own.as_str())]).collect())
    }

    /// The bytes to store or download, counting identical files once.
    pub fn distinct_bytes(&self) -> u64 {
        let distinct: BTreeMap<_, _> =
            self.files.values().map(|record| (&record.sha256, record.bytes)).collect();
        distinct.into_values().fold(0, u64::saturating_add)
    }

    /// The bytes of the distinct files that `installed` lacks.
    pub fn bytes_beyond(&self, installed: &Self) -> u64 {
        let had = BTreeSet::from_iter(installed.files.values().map(|record| &record.sha256));
        let new = self.files.values().filter(|record| !had.contains(&record.sha256));
        let distinct = BTreeMap::from_iter(new.map(|record| (&record.sha256, record.bytes)));
        distinct.into_values().fold(0, u64::saturating_add)
    }

    /// The bytes of a copy that does not keep hard links.
    pub fn copied_bytes(&self) -> u64 {
        self.files.values().map(|record| record.bytes).fold(0, u64::saturating_add)
    }
}
