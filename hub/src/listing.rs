//! The files of a commit, as the Hub lists them and as `trees/COMMIT.json` stores them.

use std::collections::BTreeMap;

use d3pack_base::files::is_contained;
use d3pack_base::hash::is_hex;
use d3pack_base::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::entry::{Entry, HubHash};
use crate::http::ENDPOINT_HINT;
use crate::names::is_git_hash;

const FORMAT_VERSION: u32 = 1;

/// Serialises to the format of `huggingface_hub`'s saved listings.
#[derive(Serialize, Deserialize)]
pub(crate) struct Listing {
    format_version: u32,
    files: BTreeMap<String, Listed>,
}

#[derive(Serialize, Deserialize)]
struct Listed {
    size: u64,
    blob_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    lfs_sha256: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lfs_size: Option<u64>,
    /// Kept for the official client, which downloads through Xet.
    #[serde(skip_serializing_if = "Option::is_none")]
    xet_hash: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum TreeItem {
    File {
        path: String,
        size: u64,
        oid: String,
        lfs: Option<Lfs>,
        #[serde(rename = "xetHash")]
        xet_hash: Option<String>,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Lfs {
    oid: String,
}

impl Listed {
    fn has_hashes(&self) -> bool {
        is_git_hash(&self.blob_id) && self.lfs_sha256.as_ref().is_none_or(|sha256| is_hex(sha256, 64))
    }

    fn entry(&self) -> Entry {
        let hash =
            self.lfs_sha256.clone().map_or_else(|| HubHash::Git(self.blob_id.clone()), HubHash::Content);
        Entry { bytes: self.size, hash: Some(hash) }
    }
}

impl Default for Listing {
    fn default() -> Self {
        Self { format_version: FORMAT_VERSION, files: BTreeMap::new() }
    }
}

impl Listing {
    /// Parses a saved listing, unless it is damaged or of another version.
    pub fn from_saved(json: &[u8]) -> Option<Self> {
        serde_json::from_slice(json).ok().filter(|saved: &Self| {
            saved.format_version == FORMAT_VERSION
                && saved.files.iter().all(|(path, file)| is_contained(path) && file.has_hashes())
        })
    }

    /// Adds a page from the Hub. Returns false if it is no listing or withholds its hashes.
    pub fn add_page(&mut self, json: &[u8]) -> Result<bool> {
        let Ok(items) = serde_json::from_slice::<Vec<TreeItem>>(json) else { return Ok(false) };
        for item in items {
            let TreeItem::File { path, size, oid, lfs, xet_hash } = item else { continue };
            let lfs_sha256 = lfs.map(|lfs| lfs.oid);
            // A gated repository stars out its hashes. Asking for the file itself gets the reason.
            if lfs_sha256.as_ref().is_some_and(|sha256| sha256.starts_with('*')) {
                return Ok(false);
            }
            let lfs_size = lfs_sha256.as_ref().map(|_| size);
            let xet_hash = xet_hash.filter(|hash| is_hex(hash, 64));
            let file = Listed { size, blob_id: oid, lfs_sha256, lfs_size, xet_hash };
            if !(is_contained(&path) && file.has_hashes()) {
                let what = if file.has_hashes() { "path" } else { "hash for" };
                let message = format!("the server's listing has an invalid {what} `{}`", path.escape_debug());
                return Err(Error::environment(message).with_hint(ENDPOINT_HINT));
            }
            // A length of 0 beside the hash of some content is a mirror's way of not knowing.
            if size == 0 && file.entry().check(&[]).is_err() {
                return Ok(false);
            }
            self.files.insert(path, file);
        }
        Ok(true)
    }

    pub fn get(&self, path: &str) -> Option<Entry> {
        self.files.get(path).map(Listed::entry)
    }

    /// Sorted by path.
    pub fn entries(&self) -> impl Iterator<Item = (&str, Entry)> {
        self.files.iter().map(|(path, file)| (path.as_str(), file.entry()))
    }
}
