//! The arguments and output of `d3pack reproduce`.

use std::path::PathBuf;

use d3pack_base::{Error, ErrorKind, Progress, Result, text};
use d3pack_host::terminal::{self, Terminal};
use serde_json::json;

use crate::rebuild::{self, Reproduction, Sourcing, Subject, label};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Reproduce {
    /// A bundle, its registry.json, an index, or hf://OWNER/REPO[@REVISION][/FOLDER]
    target: PathBuf,
    /// Only the index's bundles with this name or digest
    #[arg(long, value_name = "NAME_OR_DIGEST")]
    only: Option<String>,
    /// A local copy of the source; with several bundles, it serves those that were converted from a folder
    #[arg(long, value_name = "DIR")]
    checkpoint: Option<PathBuf>,
    /// The adapter that was merged in; with several bundles, repeat it for each of theirs
    #[arg(long, value_name = "DIR")]
    adapter: Vec<PathBuf>,
    /// Stream the source's weights, and put none on disk
    #[arg(long)]
    no_cache: bool,
    /// Print one line of JSON for each bundle
    #[arg(long)]
    json: bool,
}

const EXAMPLES: &str = "Examples:
  d3pack reproduce dist/d3-mini
  d3pack reproduce index.json --only d3-lite
  d3pack reproduce hf://acme/d3-coreml@main/d3-mini --no-cache";

impl Reproduce {
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        let subjects = rebuild::subjects(&self.target, self.only.as_deref())?;
        let mut failures = Vec::new();
        for subject in &subjects {
            let checkpoint =
                self.checkpoint.clone().filter(|_| subjects.len() == 1 || subject.needs_checkpoint());
            let takes_adapter = subjects.len() == 1 || subject.entry.source.adapter.is_some();
            let adapters = if takes_adapter { self.adapter.clone() } else { Vec::new() };
            terminal.status("Reproducing", &label(&subject.entry));
            let outcome = rebuild::reproduce(
                subject,
                &Sourcing { checkpoint, adapters, no_cache: self.no_cache },
                terminal,
            );
            terminal.end();
            self.print(subject, &outcome)?;
            failures.extend(outcome.and_then(verdict).err().map(|error| error.at(label(&subject.entry))));
        }
        // A bundle that is wrong matters more than one that could not be checked.
        failures.sort_by_key(|error| error.kind() != ErrorKind::Check);
        let Some((worst, others)) = failures.split_first() else { return Ok(()) };
        for error in others {
            terminal::exit_code(Err(error.clone()));
        }
        Err(worst.clone())
    }

    fn print(&self, Subject { entry, .. }: &Subject, outcome: &Result<Reproduction>) -> Result<()> {
        match outcome {
            Ok(found) if self.json => terminal::print_json_line(found),
            Err(error) if self.json => terminal::print_json_line(&json!({
                "name": entry.name,
                "reproduced": false,
                "bundle_digest": entry.bundle_digest,
                "error": error.to_string(),
            })),
            Ok(found) if found.reproduced => {
                let places = match &found.places[..] {
                    [] => "the entry; no copy of the bundle was checked".into(),
                    places => format!("the entry and {}", places.join(" and ")),
                };
                let files = text::count(found.model_files, "model file");
                terminal::print(&format!(
                    "{} reproduces as {}: {files} match {places}",
                    found.name, found.bundle_digest
                ))
            }
            _ => Ok(()),
        }
    }
}

fn verdict(found: Reproduction) -> Result<()> {
    if found.reproduced {
        return Ok(());
    }
    let hint = if found.rebuilt_digest == found.bundle_digest {
        "the source gives the recorded digest, so restore the files above, or convert it again"
    } else {
        "this is not what its recorded source converts to; convert it again, and replace it"
    };
    let (count, list) =
        (text::count(found.differences.len(), "difference"), text::join(&found.differences, "\n  "));
    Err(Error::check(format!("it does not reproduce ({count})\n\n  {list}")).with_hint(hint))
}
