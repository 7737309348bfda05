//! `d3pack pull`.

use std::path::PathBuf;

use d3pack_base::{Progress, Result, Silent, text};
use d3pack_converter::recipe::parse_sizes;
use d3pack_hub::WebFolder;
use d3pack_packager::install::{Installation, Wanted};
use d3pack_packager::inventory::Inventory;
use d3pack_packager::keys::PublicKey;
use d3pack_packager::served::{Served, Transfer};
use d3pack_packager::signature;
use d3pack_packager::subset::Selection;
use d3pack_registry::device::{Device, Kind};
use d3pack_registry::layout;
use d3pack_terminal::check_flags::parse_digest;
use d3pack_terminal::size::parse_bytes;
use d3pack_terminal::{self as terminal, Terminal};
use serde_json::json;

use crate::place::remote::Remote;
use crate::place::signature::signature_report;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  d3pack pull hf://acme/d3-coreml/d3-mini --key public.pem
  d3pack pull hf://acme/d3-coreml/d3-mini --fit 16GB --out models/d3
  d3pack pull https://models.example.com/d3-mini --expect-digest SHA256")]
pub struct Pull {
    /// The bundle, as hf://OWNER/REPO[@REVISION][/FOLDER] or the https:// address of its folder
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
    /// Keep only the vision graphs of these patch counts, or `none` for a text-only bundle
    #[arg(long, value_name = "LIST")]
    patches: Option<String>,
    /// Keep only the graphs that fit this device, such as iphone-8gb or mac-16gb; a size alone, such as 16GB, is a Mac's.
    /// On a Mac they are those that D3Manager can load together
    #[arg(long, value_name = "NAME|SIZE", value_parser = parse_device)]
    fit: Option<Device>,
    /// Replace a different bundle, once the new one is complete; your own files in its folder stay
    #[arg(long)]
    force: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

fn parse_device(name: &str) -> Result<Device, &'static str> {
    let mac = parse_bytes(name).map(|installed_bytes| Device { kind: Kind::Mac, installed_bytes });
    mac.or(name.parse().ok())
        .ok_or("give a Mac's memory, such as 16GB, or a device, such as iphone-8gb or ipad-8gb")
}

impl Pull {
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        let web = WebFolder::open(&self.location, layout::ENTRY)?;
        let expect_digest = self.expect_digest.as_deref().map(parse_digest).transpose()?;
        let key = self.key.as_deref().map(PublicKey::read).transpose()?;
        let sizes =
            |list: &Option<String>, flag| list.as_ref().map(|list| parse_sizes(list, flag)).transpose();
        let selection = Selection {
            buckets: sizes(&self.buckets, "--buckets")?,
            patches: sizes(&self.patches, "--patches")?,
            fit: self.fit,
        };

        let fetch = |Transfer { path, file, limit, total, .. }: &Transfer| {
            let progress: &dyn Progress = if *total > 0 { terminal } else { &Silent };
            web.iter().try_for_each(|web| web.append(path, file, *limit, progress))
        };
        let remote = match &web {
            Some(web) => Remote::on_web(Served::new(web.location(), &fetch))?,
            None => Remote::on_hub(&self.location, terminal)?,
        };
        let contents = remote.contents();
        let whole = Inventory::read(contents)?;
        if let Some(key) = &key {
            signature_report(key, contents, &whole, terminal)?
                .outcome(format!("`{}`", contents.location()))?;
        }
        let mut inventory = selection.apply(&whole, contents, expect_digest.as_deref())?;
        let signature = if inventory.entry == whole.entry { signature::read(contents)? } else { None };
        remote.small_files().into_values().for_each(|content| inventory.hold(content));

        // The folder is touched only when every file is there and checked.
        let folder = self.out.clone().unwrap_or_else(|| inventory.folder_name().into());
        let mut installation = Installation::begin(&inventory, &folder, self.force, None, terminal)?;
        let shared_bytes = installation.borrowed_bytes();
        if shared_bytes > 0 {
            terminal.status("Reused", &format!("{} from the bundles beside it", text::size(shared_bytes)));
        }
        if key.is_some() {
            installation.exclude_compiled()?;
        }
        let wanted = installation.wanted();
        let fetched_bytes = Wanted::bytes(&wanted);
        terminal.begin("Fetching", fetched_bytes);
        let downloaded = remote.download(&installation, terminal);
        terminal.end();
        downloaded?;
        let amount = format!("{}, {}", text::count(wanted.len(), "distinct file"), text::size(fetched_bytes));
        terminal.status("Fetched", &format!("{amount}; all hashes match"));
        let fetched: Vec<_> = wanted.iter().map(|file| file.path.to_owned()).collect();
        let dropped = installation.finish(signature.as_deref())?;
        let why = if key.is_some() { "no signature covers" } else { "was stale" };
        dropped.iter().for_each(|folder| terminal.status("Removed", &format!("{folder}, which {why}")));

        let entry = &inventory.entry;
        self.fit
            .and_then(|device| device.caution(entry.memory.d3run.minimum_bytes))
            .iter()
            .for_each(|caution| terminal.warn(caution));
        let folder = folder.display().to_string();
        let parent = entry.parent.as_ref().map(|parent| &parent.bundle_digest);
        if self.json {
            return terminal::print_json_line(&json!({
                "name": entry.name,
                "out": folder,
                "location": contents.location(),
                "bundle_digest": entry.bundle_digest,
                "parent_digest": parent,
                "buckets": entry.recipe.buckets,
                "patches": entry.recipe.patches,
                "memory": entry.memory,
                "fetched": fetched,
                "fetched_bytes": fetched_bytes,
                "shared_bytes": shared_bytes,
                "dropped": dropped,
            }));
        }
        let (host, need) = entry.memory.in_an_app(self.fit.is_none_or(|device| device.kind == Kind::Mac));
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
