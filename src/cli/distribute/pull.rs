//! The arguments and output of `d3pack pull`.

use std::path::PathBuf;

use d3pack_base::{Error, Progress, Result, text};
use d3pack_converter::recipe::{parse_bytes, parse_sizes};
use d3pack_host::terminal::{self, Terminal};
use d3pack_host::verify::parse_digest;
use d3pack_packager::signature::PublicKey;
use d3pack_packager::subset::Selection;
use d3pack_registry::HubLocation;
use serde_json::json;

use crate::distribute;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  d3pack pull hf://acme/d3-coreml/d3-mini --key public.pem
  d3pack pull hf://acme/d3-coreml/d3-mini --fit 16GB --out models/d3")]
pub struct Pull {
    /// The bundle, as hf://OWNER/REPO[@REVISION][/FOLDER]
    location: String,
    /// The bundle's folder [default: its name]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Fail unless the bundle has this digest
    #[arg(long, value_name = "SHA256")]
    expect_digest: Option<String>,
    /// Fail unless this key signed the published bundle
    #[arg(long, value_name = "PUBLIC.pem")]
    key: Option<PathBuf>,
    /// Keep only the text graphs of these lengths
    #[arg(long, value_name = "LIST")]
    buckets: Option<String>,
    /// Keep only the vision graphs of these patch counts
    #[arg(long, value_name = "LIST")]
    patches: Option<String>,
    /// Keep only the graphs that D3Manager can load together on a Mac with this memory, such as 16GB
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    fit: Option<u64>,
    /// Replace a different bundle, once the new one is complete
    #[arg(long)]
    force: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

fn parse_memory(size: &str) -> Result<u64, &'static str> {
    parse_bytes(size).ok_or("give the Mac's memory, such as 16GB")
}

impl Pull {
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        let location = HubLocation::parse(&self.location)?.ok_or_else(|| {
            Error::input(format!("`{}` is not a place on the Hub", self.location))
                .with_hint("write it as hf://OWNER/REPO[@REVISION][/FOLDER]")
        })?;
        let sizes = |list: Option<String>, flag| list.map(|list| parse_sizes(&list, flag)).transpose();
        let pull = distribute::Pull {
            location,
            out: self.out,
            expect_digest: self.expect_digest.as_deref().map(parse_digest).transpose()?,
            key: self.key.as_deref().map(PublicKey::read).transpose()?,
            selection: Selection {
                buckets: sizes(self.buckets, "--buckets")?,
                patches: sizes(self.patches, "--patches")?,
                fit: self.fit,
            },
            force: self.force,
        };
        let pulled = distribute::pull(&pull, terminal)?;
        pulled
            .dropped
            .iter()
            .for_each(|folder| terminal.status("Removed", &format!("{folder}, which was stale")));
        let (entry, folder) = (&pulled.entry, pulled.folder.display().to_string());
        let parent = entry.parent.as_ref().map(|parent| &parent.bundle_digest);
        if self.json {
            return terminal::print_json_line(&json!({
                "name": entry.name,
                "out": folder,
                "location": pulled.location.to_string(),
                "bundle_digest": entry.bundle_digest,
                "parent_digest": parent,
                "buckets": entry.recipe.buckets,
                "patches": entry.recipe.patches,
                "memory": entry.memory,
                "fetched": pulled.fetched,
                "fetched_bytes": pulled.fetched_bytes,
                "dropped": pulled.dropped,
            }));
        }
        let (host, need) = entry.memory.in_an_app();
        terminal::print(&format!(
            "Installed {} in {folder}\n  digest    {}{}\n  graphs    {}\n  memory    {} ({}) for {host}; estimated",
            entry.name,
            entry.bundle_digest,
            parent.map_or(String::new(), |parent| format!("\n  subset of {parent}")),
            text::join(entry.memory.by_graph().keys(), ", "),
            text::size(need.minimum_bytes),
            need.mac(),
        ))
    }
}
