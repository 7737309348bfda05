//! `d3pack list`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::Args;
use d3pack_base::{Result, text};
use d3pack_registry::device::{Device, ENTITLEMENT, Fit, Kind};
use d3pack_registry::format::{Index, IndexItem};
use d3pack_registry::memory::Need;
use d3pack_registry::{Family, Member};
use d3pack_terminal as terminal;
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Args)]
#[command(after_help = "Examples:
  d3pack list
  d3pack list --device iphone-8gb
  d3pack list index.json")]
pub struct List {
    /// Show the bundles of this registry index instead
    index: Option<PathBuf>,
    /// Show what fits this device, such as iphone-8gb, ipad-8gb or mac-16gb, and the flags to convert it with
    #[arg(long, value_name = "NAME", conflicts_with = "index")]
    device: Option<Device>,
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
        if let Some(device) = self.device {
            return self
                .show_fits(device, &Vec::from_iter(members.iter().filter_map(|member| member.on(device))));
        }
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

    fn show_fits(&self, device: Device, fits: &[Fitting]) -> Result<()> {
        let [plain, entitled] = [Fit::AsItIs, Fit::WithEntitlement].map(|fit| device.limit(fit));
        if self.json {
            return terminal::print_json_line(&json!({
                "device": device.to_string(), "limit_bytes": plain, "entitled_limit_bytes": entitled, "fits": fits,
            }));
        }
        let raised = match entitled > plain {
            true => format!(", or {} with the entitlement {ENTITLEMENT}", text::size(entitled)),
            false => String::new(),
        };
        let limits = format!("{device} is taken to give a program {}{raised}.", text::size(plain));
        let others = format!(
            "For other models or smaller graphs, `d3pack convert --size NAME --device {device} --dry-run` looks further."
        );
        if fits.is_empty() {
            return terminal::print(&format!("No model fits with the default graphs: {limits}\n{others}"));
        }
        let row = |fitting: &Fitting| {
            let sizes = [fitting.download_bytes, fitting.disk_bytes, fitting.memory_bytes].map(text::size);
            let entitlement = if fitting.needs_entitlement { "needed" } else { "-" };
            [&[fitting.size.clone()][..], &sizes, &[entitlement.into(), fitting.flags.clone()]].concat()
        };
        let headings = ["SIZE", ">DOWNLOAD", ">DISK", ">MEMORY", "ENTITLEMENT", "CONVERT WITH"];
        terminal::print(&terminal::table(&headings, &Vec::from_iter(fits.iter().map(row))))?;
        terminal::print(&format!("\nThese are estimates for d3pack's own hosts. {limits}\n{others}"))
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

/// A member as it fits a device.
#[derive(Serialize)]
struct Fitting {
    size: String,
    /// For `convert`.
    flags: String,
    download_bytes: u64,
    /// With every graph compiled.
    disk_bytes: u64,
    memory_bytes: u64,
    needs_entitlement: bool,
}

impl Listed {
    /// Its most precise recipe that fits, and if possible one that needs no entitlement.
    fn on(&self, device: Device) -> Option<Fitting> {
        /// Compiled graphs share the bundle's weights, and add at most this part of its size.
        const COMPILED_SHARE: u64 = 50;
        // The default layout is larger only for D3Manager's sake, which needs a Mac.
        let skipped = usize::from(device.kind != Kind::Mac && self.bundles.len() > 1);
        let fitting = self.bundles[skipped..]
            .iter()
            .filter_map(|own| Some((device.fit(own.d3run.minimum_bytes)?, own)));
        let (fit, bundle) = fitting.min_by_key(|(fit, _)| *fit)?;
        let flag = |word| match word {
            "compact" => " --layout compact",
            "int4" => " --weights int4",
            _ => "",
        };
        Some(Fitting {
            size: self.size.clone(),
            flags: format!("--size {}{}", self.size, String::from_iter(bundle.recipe.split(' ').map(flag))),
            download_bytes: bundle.download_bytes,
            disk_bytes: bundle.download_bytes + bundle.download_bytes / COMPILED_SHARE,
            memory_bytes: bundle.d3run.minimum_bytes,
            needs_entitlement: fit == Fit::WithEntitlement,
        })
    }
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
