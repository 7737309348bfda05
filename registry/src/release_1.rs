//! The types of release 1 that hold a recipe or an encoding, frozen at their paths.
//!
//! They are public and exhaustive, so a new field or variant would break someone's literal or `match`. They are
//! therefore a view of those in `format`, which can grow: files are read there, and shown here if nothing is lost.
//! Never change this file.

use d3pack_base::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::layout::Graph;
use crate::{BundleConfig, Family, GraphSpec, Member};

/// `value` as the other type for the same JSON, unless that type has no place for all of it.
fn view<T: Serialize + DeserializeOwned>(value: &impl Serialize) -> Result<T> {
    let whole = json!(value);
    T::deserialize(&whole).ok().filter(|viewed| json!(viewed) == whole).ok_or_else(|| {
        Error::input("it has more than the types of release 1 can show")
            .with_hint("read it with `d3pack inspect --json`")
    })
}

impl Family {
    /// The member that has this source's weights and `config.json`, which the identity does not cover.
    pub fn by_source(&self, source: &entry::Source) -> Option<&Member> {
        self.with_files(&source.model_sha256, &source.files)
    }
}

impl BundleConfig {
    /// The name and shape of each input of a text graph. A part has only those that its layers use.
    pub fn text_inputs(&self, graph: Graph) -> Vec<(&'static str, Vec<usize>)> {
        GraphSpec::of_text(self, graph)
            .inputs
            .into_iter()
            .map(|(input, shape)| (input.into(), shape))
            .collect()
    }

    /// The shape of a text graph's output.
    pub fn text_output(&self, graph: Graph) -> Vec<usize> {
        GraphSpec::of_text(self, graph).output_shape
    }
}

/// `registry.json`: what a bundle was made from, how, and what it holds.
pub mod entry {
    use std::collections::BTreeMap;
    use std::fmt;
    use std::path::Path;

    use d3pack_base::Result;
    use d3pack_base::hash::{FileDigest, sha256_hex};
    use serde::{Deserialize, Serialize};

    use super::tensors::Storage;
    use super::view;
    use crate::format::{self, listing};
    pub use crate::format::{
        CheckLevel, CheckRecord, FileRecord, Parent, Role, Share, Toolchain, bundle_digest,
    };
    use crate::{Memory, layout};

    /// The version of the bundle format that these types hold.
    pub const FORMAT_VERSION: u32 = 1;

    /// A bundle's registry entry. It holds no time, host name or absolute path.
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
        pub check: CheckRecord,
        /// Present only in a subset that was pulled from a larger bundle.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub parent: Option<Parent>,
    }

    /// The checkpoint that was converted.
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    pub struct Source {
        /// Null for a local folder, as is `revision`.
        pub repo: Option<String>,
        /// A full commit hash.
        pub revision: Option<String>,
        /// Upstream's identity of the weights, tokenizer and decision settings. With an adapter, the merged model's.
        pub model_sha256: String,
        pub files: BTreeMap<String, FileDigest>,
        /// Present only if one was merged into that checkpoint.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub adapter: Option<Adapter>,
    }

    /// With the source, all that decides the model files' bytes.
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    pub struct Recipe {
        pub buckets: Vec<usize>,
        pub patches: Vec<usize>,
        pub weights: Weights,
        /// Patterns of the projections that stay fp16 in an int8 bundle.
        pub keep_fp16: Vec<String>,
        /// The most bytes of text weights in one part, where a size was asked for.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub part_size: Option<u64>,
        /// Changes whenever the same source and recipe would give other bytes.
        pub graph_version: u32,
    }

    /// How the text model's projections are stored.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
    #[serde(rename_all = "snake_case")]
    pub enum Weights {
        Int8,
        Fp16,
    }

    /// A PEFT LoRA adapter.
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    pub struct Adapter {
        /// Upstream's identity of the checkpoint that it was merged into.
        pub base_sha256: String,
        pub files: BTreeMap<String, FileDigest>,
        /// Null if the bundle holds no low-rank update other than zero.
        pub survival: Option<Survival>,
    }

    /// What rounding left of the low-rank updates. Tensors that are stored in fp32 count only if there are no others.
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    pub struct Survival {
        pub overall: Share,
        pub tensors: usize,
        /// Those that keep under 0.9 of their update, or whose noise is over 1.
        pub weak_tensors: usize,
        pub worst: WorstTensor,
    }

    /// The tensor whose shipped change is farthest from its update, for the update's size.
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    pub struct WorstTensor {
        pub name: String,
        pub storage: Storage,
        #[serde(flatten)]
        pub share: Share,
    }

    impl Entry {
        /// Reads the entry of the bundle in `folder`, with the bytes that it was parsed from.
        pub fn read(folder: &Path) -> Result<(Self, Vec<u8>)> {
            format::Entry::read(folder).and_then(|(entry, bytes)| Ok((view(&entry)?, bytes)))
        }

        /// Parses the entry file called `name`.
        pub fn parse(bytes: &[u8], name: &str) -> Result<Self> {
            view(&format::Entry::parse(bytes, name)?)
        }

        /// Refuses an entry from a later release, which is not the same as a damaged one.
        pub fn require_known_format(bytes: &[u8], name: &str) -> Result<()> {
            format::Entry::require_known_format(bytes, name)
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

        /// The bytes of a copy that does not keep hard links.
        pub fn copied_bytes(&self) -> u64 {
            self.files.values().map(|record| record.bytes).fold(0, u64::saturating_add)
        }
    }

    impl Source {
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

    impl Adapter {
        /// The merged model's identity: the SHA-256 of a `sha256sum` listing of the files and of the base as `base`.
        pub fn identity(&self) -> String {
            let files = self.files.iter().map(|(name, file)| (name.as_str(), file.sha256.as_str()));
            let listing = listing(files.chain([("base", self.base_sha256.as_str())]).collect());
            sha256_hex(listing.as_bytes())
        }
    }

    impl Survival {
        /// Whether little is left, of the whole or in most tensors.
        pub fn is_weak(&self) -> bool {
            self.overall.is_weak() || 2 * self.weak_tensors > self.tensors
        }
    }

    impl fmt::Display for Weights {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            self.serialize(f)
        }
    }
}

/// `tensors.json`: where each source tensor lies, since names are lost inside a graph.
pub mod tensors {
    use std::collections::BTreeMap;

    use serde::{Deserialize, Serialize};

    pub use crate::format::Transform;
    use crate::layout::Graph;
    pub use crate::tensor_names::{EMBEDDINGS, POSITION_ROWS, READOUT, VISION_WEIGHTS, paths_of, weights_of};

    /// Every tensor of the source, by its name without any `model.` in front.
    #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
    pub struct TensorMap {
        pub tensors: BTreeMap<String, StoredTensor>,
    }

    /// One tensor in the bundle: row-major and little-endian.
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    pub struct StoredTensor {
        /// A path in the bundle, in which `*` is any bucket.
        pub file: String,
        /// Of the first element.
        pub offset: u64,
        #[serde(rename = "type")]
        pub storage: Storage,
        /// As in the source.
        pub shape: Vec<usize>,
        pub transform: Transform,
        /// For int8, where the rows' fp16 scales start.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub scales_offset: Option<u64>,
    }

    impl StoredTensor {
        /// Whether it lies in the weight file of a text graph, or of a part of one.
        pub fn is_in_text_graph(&self) -> bool {
            self.file.starts_with(&Graph::Text(0).name_with('*'))
        }
    }

    /// An element type.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
    #[serde(rename_all = "snake_case")]
    pub enum Storage {
        Int8,
        Fp16,
        Fp32,
    }

    impl Storage {
        /// The bytes of one element.
        pub fn width(self) -> usize {
            match self {
                Self::Int8 => 1,
                Self::Fp16 => 2,
                Self::Fp32 => 4,
            }
        }
    }
}

pub mod index {
    use std::path::{Path, PathBuf};

    use d3pack_base::{Result, files};
    use serde::{Deserialize, Serialize};

    use super::entry::{Entry, FORMAT_VERSION};
    use super::view;
    use crate::format::{self, Publication};

    /// A list of bundles, oldest first, with one item for each bundle digest.
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    pub struct Index {
        pub format_version: u32,
        pub bundles: Vec<IndexItem>,
    }

    /// One bundle of an index.
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    pub struct IndexItem {
        pub entry: Entry,
        /// The bundle's folder relative to the index file, when known.
        pub path: Option<String>,
        /// Oldest first.
        #[serde(default)]
        pub published: Vec<Publication>,
    }

    impl IndexItem {
        /// The bundle's folder, given the path of the index file. It may no longer exist.
        pub fn folder(&self, index: &Path) -> Option<PathBuf> {
            let index = if index.is_symlink() { files::resolved(index) } else { index.to_owned() };
            Some(index.parent()?.join(self.path.as_ref()?))
        }
    }

    impl Default for Index {
        fn default() -> Self {
            Self { format_version: FORMAT_VERSION, bundles: Vec::new() }
        }
    }

    impl Index {
        /// Reads an index file.
        pub fn read(path: &Path) -> Result<Self> {
            view(&format::Index::read(path)?)
        }

        /// Parses the index file called `name`.
        pub fn parse(bytes: &[u8], name: &str) -> Result<Self> {
            view(&format::Index::parse(bytes, name)?)
        }

        /// Whether these bytes are meant as an index, rather than as an entry or anything else.
        pub fn is_index(bytes: &[u8]) -> bool {
            format::Index::is_index(bytes)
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
            format::Index::relative_path(index, folder)
        }

        /// Changes the index at `path`, or creates it. Other processes wait their turn, and readers never see half a file.
        pub fn update(path: &Path, change: impl FnOnce(&mut Self)) -> Result<()> {
            let mut outcome = Ok(());
            format::Index::update(path, |index| {
                outcome = view(index).and_then(|mut viewed| {
                    change(&mut viewed);
                    view(&viewed).map(|changed| *index = changed)
                });
            })?;
            outcome
        }

        /// Fails where [`Self::update`] would, and leaves nothing behind.
        pub fn check_updatable(path: &Path) -> Result<()> {
            format::Index::check_updatable(path)
        }
    }
}
