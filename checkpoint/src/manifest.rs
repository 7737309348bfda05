//! `MODEL_MANIFEST.json`: upstream's own list of a checkpoint's hashes.

use std::collections::BTreeMap;

use d3pack_base::hash::FileDigest;
use d3pack_base::{Error, Result, text};
use serde::Deserialize;

use crate::names;

const SCHEMA: &str = "d3-package-manifest/1";

#[derive(Clone, Debug, Deserialize)]
pub struct Manifest {
    schema: String,
    pub model_name: Option<String>,
    pub licence: Option<serde_json::Value>,
    identity: Option<Identity>,
    files_sha256: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Deserialize)]
struct Identity {
    model_sha256: String,
}

impl Manifest {
    pub fn check_schema(&self) -> Result<()> {
        if self.schema == SCHEMA {
            return Ok(());
        }
        let message =
            format!("`{}` has the schema {:?}; this release reads {SCHEMA:?}", names::MANIFEST, self.schema);
        Err(Error::input(message).with_hint("upgrade d3pack"))
    }

    /// Compares the files that d3pack reads with the manifest. Like upstream, it lets licence files change.
    pub fn check(&self, files: &BTreeMap<String, FileDigest>, model_sha256: &str) -> Result<()> {
        let is_checked = |name: &str| name != names::MANIFEST && !names::NOTICES.contains(&name);
        let mut faults = Vec::new();
        for (name, found) in files.iter().filter(|(name, _)| is_checked(name)) {
            match self.files_sha256.get(name) {
                Some(listed) if *listed == found.sha256 => {}
                Some(listed) => {
                    let found = text::short_hash(&found.sha256);
                    let listed = text::short_hash(listed);
                    faults.push(format!("`{name}` has SHA-256 {found}, not {listed}"));
                }
                None => faults.push(format!("`{name}` is not listed")),
            }
        }
        let missing = names::OPTIONAL.iter().filter(|&&name| {
            is_checked(name) && self.files_sha256.contains_key(name) && !files.contains_key(name)
        });
        faults.extend(missing.map(|name| format!("`{name}` is missing")));
        if let Some(Identity { model_sha256: listed }) = &self.identity
            && faults.is_empty()
            && listed != model_sha256
        {
            faults.push(format!("the identity is {model_sha256}, not {listed}"));
        }
        if faults.is_empty() {
            return Ok(());
        }
        let message = format!("the checkpoint does not match its {}: {}", names::MANIFEST, faults.join("; "));
        Err(Error::check(message)
            .with_hint("download the checkpoint again; if you changed it on purpose, delete the manifest"))
    }
}
