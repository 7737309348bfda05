//! `d3pack list`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::Args;
use d3pack_base::{Result, text};
use d3pack_registry::format::{Index, IndexItem};
use d3pack_registry::memory::Need;
use d3pack_registry::{Family, Member};
use d3pack_terminal as terminal;
use serde::{Deserialize, Serialize};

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
        let headings = [
            "SIZE",
            ">PARAMETERS",
            "REVISION",
            ">SOURCE",
            ">BUNDLE",
            ">D3RUN",
            "FITS",
            ">D3MANAGER",
            ">UPSTREAM'S MINIMUM",
        ];
        terminal::print(&terminal::table(&headings, &members.iter().flat_map(rows).collect::<Vec<_>>()))?;
        terminal::print(
            "\nSOURCE is what `convert` downloads, and BUNDLE what an app does, with the default graphs. D3RUN and D3MANAGER are\n\
             those hosts' estimated memory, and FITS is for d3run. `compact` is `--layout compact`, and `int4` adds `--weights int4`.\n\
             `--size demo` is a toy that needs no download.",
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
        entry.recipe.label(),
        text::join(&entry.recipe.buckets, ","),
        text::size(entry.distinct_bytes()),
        text::size(entry.memory.d3run.minimum_bytes),
        entry.check.level.to_string(),
        path.clone().unwrap_or_else(|| "-".into()),
        published.last().map_or("-".into(), |latest| latest.location().to_string()),
    ]
}

/// The first is the default recipe's.
fn rows(member: &Listed) -> impl Iterator<Item = Vec<String>> {
    member.bundles.iter().enumerate().map(|(index, bundle)| {
        let own = |cell: String| if index == 0 { cell } else { String::new() };
        vec![
            if index == 0 { member.size.clone() } else { format!("  {}", bundle.recipe) },
            own(format!("{:.2}B", member.parameters as f64 / 1e9)),
            own(text::short_hash(&member.revision).into()),
            own(text::size(member.download_bytes)),
            text::size(bundle.download_bytes),
            text::size(bundle.d3run.minimum_bytes),
            bundle.d3run.mac(),
            bundle.d3manager.map_or("cannot load".into(), |need| text::size(need.minimum_bytes)),
            own(format!("{} GiB", member.upstream_minimum_bytes >> 30)),
        ]
    })
}

/// Each member's bundles, read off their graphs. Building those takes seconds, so the figures are stored; a test
/// builds the graphs again, and rewrites this file when D3PACK_UPDATE is set.
const BUNDLES: &str = include_str!("family-bundles.json");

/// What one recipe makes of a member.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Bundle {
    recipe: String,
    /// To within 20 MB.
    download_bytes: u64,
    d3run: Need,
    d3manager: Option<Need>,
}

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
    /// The default recipe's first.
    bundles: Vec<Bundle>,
}

/// The pinned family, smallest first.
fn members() -> Vec<Listed> {
    let bundles: BTreeMap<String, Vec<Bundle>> =
        serde_json::from_str(BUNDLES).expect("family-bundles.json is valid");
    let listed = |member: &Member| Listed {
        size: member.size().into(),
        name: member.name.clone(),
        repo: member.repo.clone(),
        revision: member.revision.clone(),
        parameters: member.parameters,
        download_bytes: member.download_bytes(),
        memory: bundles[&member.name][0].d3run,
        bundles: bundles[&member.name].clone(),
        upstream_minimum_bytes: member.upstream_minimum_gib << 30,
    };
    Family::pinned().members.iter().map(listed).collect()
}
