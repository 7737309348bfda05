//! The published d3 models, pinned.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::{Map, Value};

/// The table in `family.json`.
#[derive(Clone, Debug, Deserialize)]
pub struct Family {
    /// The `codes` and `token_ids` that every member's `decision_config.json` has.
    shared_decision_config: Map<String, Value>,
    /// The requests that upstream's router sends a model before it serves it.
    pub readiness_requests: Vec<Value>,
    pub members: Vec<Member>,
}

/// One published model at its pinned revision.
#[derive(Clone, Debug, Deserialize)]
pub struct Member {
    pub name: String,
    pub repo: String,
    pub revision: String,
    /// Upstream's identity, which stays the same across revisions that hold the same weights.
    pub model_sha256: String,
    pub parameters: u64,
    /// The device memory that upstream's router asks for.
    pub upstream_minimum_gib: u64,
    pub files: BTreeMap<String, PinnedFile>,
    /// The keys of `config.json` that d3pack reads.
    pub config: Value,
    decision_config: Map<String, Value>,
    /// The most that upstream's own fp32 and bf16 runs of the readiness requests differ by. The answers are bf16.
    #[serde(default)]
    pub readiness_gap: f64,
    /// Upstream's probabilities for the readiness requests, by question id and in option order.
    pub readiness_answers: BTreeMap<String, Vec<f64>>,
}

/// One file of a pinned revision.
#[derive(Clone, Debug, Deserialize)]
pub struct PinnedFile {
    pub sha256: String,
    pub bytes: Option<u64>,
}

impl Family {
    /// The table that this release of d3pack pins.
    pub fn pinned() -> &'static Self {
        static PINNED: LazyLock<Family> = LazyLock::new(|| {
            serde_json::from_str(include_str!("../family.json")).expect("family.json is valid")
        });
        &PINNED
    }

    /// The member called `mini`, `d3-mini` or `Mini`.
    pub fn by_size(&self, size: &str) -> Option<&Member> {
        let size = size.trim().to_lowercase();
        self.members.iter().find(|member| member.name == size || member.size() == size)
    }

    /// The keys of a member's `decision_config.json` that d3pack reads.
    pub fn decision_config(&self, member: &Member) -> Value {
        Value::Object(
            member.decision_config.clone().into_iter().chain(self.shared_decision_config.clone()).collect(),
        )
    }
}

impl Member {
    /// The name that `--size` takes.
    pub fn size(&self) -> &str {
        self.name.strip_prefix("d3-").unwrap_or(&self.name)
    }

    /// The bytes to download. Where upstream published no sizes, it is two bytes a parameter.
    pub fn download_bytes(&self) -> u64 {
        self.files.values().filter_map(|file| file.bytes).sum::<u64>().max(2 * self.parameters)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_found_as_people_spell_them() {
        let name = |size| Family::pinned().by_size(size).map(|member| member.name.as_str());
        assert_eq!(["mini", "d3-mini", " Mini"].map(name), [Some("d3-mini"); 3]);
        assert_eq!(["d3", "d3-", "huge"].map(name), [Some("d3"), None, None]);
    }
}
