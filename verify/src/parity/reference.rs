//! What a bundle records of its source.

use std::collections::BTreeMap;
use std::path::Path;

use d3pack_base::{Error, Result, files};
use d3pack_registry::BundleConfig;
use d3pack_registry::format::Entry;
use d3pack_registry::layout;
use d3pack_runtime::lab::Products;
use serde::{Deserialize, Serialize};

use super::asking::Recorded;
use super::audit::Audited;
use super::probes;

/// All that is needed to compare a bundle with its source when the source is not at hand.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reference {
    pub model_sha256: String,
    /// The source's, with no buckets.
    pub config: BundleConfig,
    /// Of the source's effective tokenizer.
    pub tokenizer_sha256: String,
    pub answers: Vec<Recorded>,
    /// The arithmetic of those.
    #[serde(default)]
    pub products: Products,
    /// The source's answers to upstream's readiness requests, if it is a pinned member.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub readiness: Option<Vec<Recorded>>,
    pub tensors: BTreeMap<String, Audited>,
    #[serde(skip)]
    pub probes: String,
}

impl Reference {
    /// Reads the one recorded in the bundle in `folder`.
    pub fn read(folder: &Path) -> Result<Self> {
        let probes =
            String::from_utf8_lossy(&files::read(&folder.join(layout::PROBES), 1 << 20)?).into_owned();
        Ok(Self { probes, ..files::read_json(&folder.join(layout::REFERENCE))? })
    }

    /// Refuses a record that a conversion of `entry`'s source would not have written, since replaying it proves little.
    pub(crate) fn check_against(&self, entry: &Entry) -> Result<()> {
        let source = &entry.source;
        if [&source.model_sha256, &source.identity_with(source.base_sha256().into())]
            != [&self.model_sha256; 2]
        {
            return Err(Error::input("the answers were recorded from another source than the entry's"));
        }
        if !probes::are_a_releases(&self.probes, entry.check.level, !entry.recipe.patches.is_empty()) {
            return Err(Error::input(format!(
                "{} is not what this or an earlier release records, so it may have been chosen to pass",
                layout::PROBES
            )));
        }
        let asked: usize =
            probes::parse(&self.probes)?.iter().map(|probe| probe.request.question_ids().count()).sum();
        if self.answers.len() != asked {
            return Err(Error::input(format!(
                "it has answers to {} of the {asked} probe questions",
                self.answers.len()
            )));
        }
        Ok(())
    }

    /// Its files in a bundle.
    pub fn files(&self) -> [(&'static str, Vec<u8>); 2] {
        let json = serde_json::to_vec(self).expect("a reference has only string keys");
        [(layout::PROBES, self.probes.clone().into_bytes()), (layout::REFERENCE, json)]
    }
}
