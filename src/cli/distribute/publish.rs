//! The arguments and output of `d3pack publish`.

use std::path::PathBuf;

use d3pack_base::{Result, text};
use d3pack_host::terminal::{self, Terminal};
use d3pack_host::verify::DeviceFlag;
use d3pack_packager::parity::Tolerance;
use serde_json::{Value, json};

use crate::distribute::{Release, Released, ReleasedBundle, publish};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  d3pack publish dist/d3-mini --repo acme/d3-coreml --dry-run
  d3pack publish dist/d3-lite dist/d3-mini --repo acme/d3-coreml --registry index.json")]
pub struct Publish {
    /// The bundles' folders
    #[arg(required = true, value_name = "BUNDLE")]
    bundles: Vec<PathBuf>,
    /// The repository, which is created if need be
    #[arg(long, value_name = "OWNER/NAME")]
    repo: String,
    /// The bundle's folder there, or with several bundles their parent; `.` is the root [default: its name]
    #[arg(long)]
    folder: Option<String>,
    /// The branch, which is started from main if need be
    #[arg(long, default_value = "main")]
    branch: String,
    /// Create the repository as private, and refuse one that is public
    #[arg(long)]
    private: bool,
    /// Record the commit in this index
    #[arg(long, value_name = "INDEX.json")]
    registry: Option<PathBuf>,
    /// Check the bundles and print the plan, but change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    device: DeviceFlag,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Publish {
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        let Self { bundles, repo, folder, branch, private, registry, dry_run, device, json } = self;
        let released = publish(
            &Release {
                bundles,
                repo,
                folder,
                branch,
                private,
                registry,
                dry_run,
                skip_device: device.skip_device,
            },
            terminal,
        )?;
        for bundle in &released.bundles {
            if let Some(caveat) = bundle.tolerance.and_then(Tolerance::caveat) {
                terminal
                    .warn(&format!("{} was converted with a limit on drift of {caveat}", bundle.entry.name));
            }
        }
        if json {
            terminal::print_json_line(&as_json(&released))
        } else {
            terminal::print(&describe(&released))
        }
    }
}

fn as_json(released: &Released) -> Value {
    let bundle = |bundle: &ReleasedBundle| {
        json!({
            "name": bundle.entry.name,
            "bundle_digest": bundle.entry.bundle_digest,
            "location": bundle.location.to_string(),
            "signed": bundle.is_signed,
            "ran_on_core_ml": bundle.ran_on_device,
            "tolerance": bundle.tolerance,
        })
    };
    let plan = &released.plan;
    json!({
        "commit": released.commit,
        "parent": plan.parent,
        "private": plan.private,
        "bundles": released.bundles.iter().map(bundle).collect::<Vec<_>>(),
        "added": plan.added,
        "changed": plan.changed,
        "deleted": plan.deleted,
        "bytes_to_send": plan.bytes_to_send,
        "bytes_sent": released.bytes_sent,
    })
}

fn describe(released: &Released) -> String {
    let plan = &released.plan;
    let visibility = if plan.private { "private" } else { "public" };
    let repository = format!("{} {visibility} repository", if plan.repo_exists { "the" } else { "a new" });
    let mut lines = vec![
        match &released.commit {
            None => format!(
                "Would send about {} to {repository}; nothing was changed",
                text::size(plan.bytes_to_send)
            ),
            Some(commit) if plan.is_empty() => {
                format!("Already published at commit {commit}; nothing was sent")
            }
            Some(commit) => format!(
                "Published commit {commit}, sending {} to {repository}",
                text::size(released.bytes_sent)
            ),
        },
        format!(
            "  files     {} added, {} changed, {} deleted, {} unchanged",
            plan.added.len(),
            plan.changed.len(),
            plan.deleted.len(),
            plan.unchanged.len()
        ),
    ];
    lines.extend(plan.deleted.iter().map(|path| format!("  deleted   {path}")));
    for ReleasedBundle { entry, location, is_signed, ran_on_device, tolerance, .. } in &released.bundles {
        lines.push(format!(
            "\n  bundle    {location}\n  digest    {}\n  checks    passed `full`; Core ML itself has {}run it; {}signed",
            entry.bundle_digest,
            if *ran_on_device { "" } else { "not " },
            if *is_signed { "" } else { "not " },
        ));
        lines.extend(tolerance.and_then(Tolerance::caveat).map(|caveat| format!("  limit     {caveat}")));
    }
    lines.join("\n")
}
