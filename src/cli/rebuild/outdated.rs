//! The arguments and output of `d3pack outdated`.

use std::path::PathBuf;

use d3pack_base::{Error, Result, text};
use d3pack_host::terminal::{self, Terminal};

use crate::rebuild::{self, Standing, State};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  d3pack outdated
  d3pack outdated index.json --json")]
pub struct Outdated {
    /// A bundle, its registry.json, an index, or hf://OWNER/REPO[@REVISION][/FOLDER] [default: the pinned family]
    target: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Outdated {
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        let subjects = self.target.as_ref().map(|target| rebuild::subjects(target, None)).transpose()?;
        let standings = rebuild::outdated(subjects.as_deref(), terminal)?;
        if self.json {
            terminal::print_json_line(&standings)?;
        } else {
            let rows: Vec<_> = standings.iter().map(row).collect();
            terminal::print(&terminal::table(&["NAME", "DIGEST", "REVISION", "MAIN", "STATE"], &rows))?;
        }
        let outdated: Vec<_> =
            standings.iter().filter(|it| it.state == State::Outdated).map(|it| &it.name).collect();
        if outdated.is_empty() {
            return standings.iter().find_map(|it| Some(it.error.clone()?.at(&it.name))).map_or(Ok(()), Err);
        }
        let hint = match standings.iter().any(|it| it.state == State::Outdated && !it.adapter.is_empty()) {
            true => {
                "convert the new model with `--revision main`; an adapter fits only the weights that it was trained on"
            }
            false => "convert the new model with `--revision main`",
        };
        Err(Error::check(format!("upstream has changed {}", text::join(outdated, ", "))).with_hint(hint))
    }
}

fn row(standing: &Standing) -> Vec<String> {
    let short = |hash: &Option<String>| hash.as_deref().map_or("-", text::short_hash).to_owned();
    let state = match standing.state {
        State::Current if standing.latest == standing.revision => "current".into(),
        State::Current => "current: the weights, tokenizer and configs are the same".into(),
        State::Outdated => format!("outdated: {}", standing.changed.join(", ")),
        State::Superseded => "superseded by a current bundle".into(),
        State::Local => "local: it has no upstream".into(),
        State::Unknown => format!("unknown: {}", text::join(&standing.error, "")),
    };
    vec![
        standing.name.clone(),
        short(&standing.bundle_digest),
        short(&standing.revision),
        short(&standing.latest),
        if standing.adapter.is_empty() { state } else { format!("adapted; its base is {state}") },
    ]
}
