//! The output of `d3pack doctor`.

use d3pack_base::{Error, Result, text};
use d3pack_host::terminal::{self, Terminal};

use crate::rebuild::{self, Diagnosis};

#[derive(clap::Args)]
#[command(after_help = "Example:
  d3pack doctor")]
pub struct Doctor {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Doctor {
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        let found = rebuild::doctor(terminal);
        if self.json {
            terminal::print_json_line(&found)?;
        } else {
            terminal::print(&text::join(found.iter().map(describe), "\n"))?;
        }
        let unmet: Vec<_> = found.iter().filter(|it| it.required && !it.ok).collect();
        if unmet.is_empty() {
            return Ok(());
        }
        Err(Error::environment(format!(
            "d3pack lacks what it needs: {}",
            text::join(unmet.iter().map(|it| it.name), ", ")
        ))
        .with_hint(text::join(unmet.iter().flat_map(|it| &it.remedy), "; ")))
    }
}

fn describe(found: &Diagnosis) -> String {
    let state = match (found.ok, found.required) {
        (true, _) => "ok",
        (false, true) => "MISSING",
        (false, false) => "optional",
    };
    let remedy = found.remedy.as_ref().map(|remedy| format!("\n{:21}{remedy}", "")).unwrap_or_default();
    format!("{state:9} {:10} {}{remedy}", found.name, found.detail)
}
