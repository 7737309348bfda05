//! `d3pack list`.

use std::collections::BTreeMap;

use d3pack_registry::memory::Need;
use d3pack_registry::{Family, Member};
use serde::Serialize;

/// Each member's need with the default recipe, read off its graphs. Building those takes seconds, so the figures
/// are stored; a test builds the graphs again, and rewrites this file when D3PACK_UPDATE is set.
const MEMORY: &str = include_str!("family-memory.json");

/// One member of the family.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Listed {
    /// What `--size` takes.
    pub size: String,
    pub name: String,
    pub repo: String,
    pub revision: String,
    pub parameters: u64,
    pub download_bytes: u64,
    /// For `d3run`, with the default recipe.
    pub memory: Need,
    pub upstream_minimum_bytes: u64,
}

/// The pinned family, smallest first.
pub fn list() -> Vec<Listed> {
    let memory: BTreeMap<String, Need> = serde_json::from_str(MEMORY).expect("family-memory.json is valid");
    let listed = |member: &Member| Listed {
        size: member.size().into(),
        name: member.name.clone(),
        repo: member.repo.clone(),
        revision: member.revision.clone(),
        parameters: member.parameters,
        download_bytes: member.download_bytes(),
        memory: memory[&member.name],
        upstream_minimum_bytes: member.upstream_minimum_gib << 30,
    };
    Family::pinned().members.iter().map(listed).collect()
}
