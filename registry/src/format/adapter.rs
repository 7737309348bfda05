//! What an entry records of its source's adapter.

use std::collections::BTreeMap;

use d3pack_base::hash::FileDigest;
use serde::{Deserialize, Serialize};

use super::Storage;

/// A PEFT LoRA adapter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Adapter {
    /// Upstream's identity of the checkpoint that it applies to.
    pub base_sha256: String,
    #[cfg_attr(test, schemars(with = "BTreeMap<String, super::FileDigest>"))]
    pub files: BTreeMap<String, FileDigest>,
    /// Null if it is unmerged, or if the bundle holds no low-rank update other than zero.
    pub survival: Option<Survival>,
}

/// What rounding left of the low-rank updates. Tensors that are stored in fp32 count only if there are no others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Survival {
    pub overall: Share,
    pub tensors: usize,
    /// Those that keep under 0.9 of their update, or whose noise is over 1.
    pub weak_tensors: usize,
    pub worst: WorstTensor,
}

/// The tensor whose shipped change is farthest from its update, for the update's size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct WorstTensor {
    pub name: String,
    pub storage: Storage,
    #[serde(flatten)]
    pub share: Share,
}

/// The rounded merged weights less the rounded base, in units of the true update's norm.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, derive_more::Display)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[display("{:.1}% kept, with noise of {:.1}% of its size", 100.0 * kept, 100.0 * noise)]
pub struct Share {
    /// Its projection on the update.
    pub kept: f64,
    /// The norm of the rest.
    pub noise: f64,
}

impl Adapter {
    /// The merged model's identity: the SHA-256 of a `sha256sum` listing of the files and of the base as `base`.
    pub fn identity(&self) -> String {
        let files = self.files.iter().map(|(name, file)| (name.as_str(), file.sha256.as_str()));
        let listing = super::checksums::listing(files.chain([("base", self.base_sha256.as_str())]).collect());
        d3pack_base::hash::sha256_hex(listing.as_bytes())
    }
}

impl Survival {
    /// Whether little is left, of the whole or in most tensors.
    pub fn is_weak(&self) -> bool {
        self.overall.is_weak() || 2 * self.weak_tensors > self.tensors
    }
}

impl Share {
    /// Whether over a tenth is lost, or the noise is larger than the update.
    pub fn is_weak(self) -> bool {
        self.kept < 0.9 || self.noise > 1.0
    }
}
