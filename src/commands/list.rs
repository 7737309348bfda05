//! `d3pack list`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::Args;
use d3pack_base::{Result, text};
use d3pack_registry::format::{Index, IndexItem};
use d3pack_registry::memory::Need;
use d3pack_registry::{Family, Member};
use d3pack_terminal as terminal;
use serde::Serialize;

#[derive(Args)]
#[command(after_help = "Examples:
  d3pack list
  d3pack list index.json")]
pub struct List {
    /// Show the bundles of this registry index instead
    index: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl List {
    pub fn run(self) -> Result<()> {
        if let Some(index) = &self.index {
            return self.show_index(&Index::read(index)?);
        }
        let members = members();
        if self.json {
            return terminal::print_json_line(&members);
        }
        let headings =
            ["SIZE", ">PARAMETERS", "REVISION", ">DOWNLOAD", ">MEMORY", "FITS", ">UPSTREAM'S MINIMUM"];
        terminal::print(&terminal::table(&headings, &members.iter().map(row).collect::<Vec<_>>()))?;
        terminal::print(
            "\nMemory is estimated from the graphs of the default recipe, loaded one at a time.\n`--size demo` is a toy that needs no download.",
        )
    }

    fn show_index(&self, index: &Index) -> Result<()> {
        if self.json {
            return terminal::print_json_line(&index.bundles);
        }
        let headings =
            ["NAME", "DIGEST", "WEIGHTS", "BUCKETS", ">SIZE", ">MEMORY", "CHECK", "PATH", "PUBLISHED"];
        terminal::print(&terminal::table(&headings, &index.bundles.iter().map(index_row).collect::<Vec<_>>()))
    }
}

fn index_row(IndexItem { entry, path, published }: &IndexItem) -> Vec<String> {
    vec![
        entry.name.clone(),
        text::short_hash(&entry.bundle_digest).into(),
        entry.recipe.weights.to_string(),
        text::join(&entry.recipe.buckets, ","),
        text::size(entry.distinct_bytes()),
        text::size(entry.memory.d3run.minimum_bytes),
        entry.check.level.to_string(),
        path.clone().unwrap_or_else(|| "-".into()),
        published.last().map_or("-".into(), |latest| latest.location().to_string()),
    ]
}

fn row(member: &Listed) -> Vec<String> {
    vec![
        member.size.clone(),
        format!("{:.2}B", member.parameters as f64 / 1e9),
        text::short_hash(&member.revision).into(),
        text::size(member.download_bytes),
        text::size(member.memory.minimum_bytes),
        member.memory.mac(),
        format!("{} GiB", member.upstream_minimum_bytes >> 30),
    ]
}

/// Each member's need with the default recipe, read off its graphs. Building those takes seconds, so the figures
/// are stored; a test builds the graphs again, and rewrites this file when D3PACK_UPDATE is set.
const MEMORY: &str = include_str!("family-memory.json");

/// One member of the family.
#[derive(Clone, Debug, Serialize)]
struct Listed {
    /// What `--size` takes.
    size: String,
    name: String,
    repo: String,
    revision: String,
    parameters: u64,
    download_bytes: u64,
    /// For `d3run`, with the default recipe.
    memory: Need,
    upstream_minimum_bytes: u64,
}

/// The pinned family, smallest first.
fn members() -> Vec<Listed> {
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
