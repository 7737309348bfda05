//! The output of `d3pack list`.

use std::path::PathBuf;

use clap::Args;
use d3pack_base::{Result, text};
use d3pack_host::terminal;
use d3pack_registry::{Index, IndexItem};

use crate::Listed;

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
        let members = crate::list();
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
