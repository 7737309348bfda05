//! `d3pack cache`.

use d3pack_base::{Error, Result, text};
use d3pack_terminal as terminal;

use crate::caches::{self, Cached, Part};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  d3pack cache
  d3pack cache clear models --repo vllm-sr/d3-mini")]
pub struct Cache {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Remove what d3pack put in the caches, and nothing else
    Clear {
        /// [default: all, or with `--repo`, models]
        #[arg(value_enum)]
        part: Option<Part>,
        /// Only the downloads from this repository
        #[arg(long, value_name = "OWNER/NAME")]
        repo: Option<String>,
    },
}

impl Cache {
    pub fn run(self) -> Result<()> {
        let Some(Action::Clear { part, repo }) = &self.action else { return self.show() };
        let only = match (*part, repo) {
            (Some(Part::Models) | None, Some(_)) => Part::Models,
            (part, None) => part.unwrap_or(Part::All),
            (Some(_), Some(_)) => {
                return Err(Error::input("`--repo` applies only to models")
                    .with_hint("run `d3pack cache clear models --repo OWNER/NAME`"));
            }
        };
        let removed = caches::clear_caches(only, repo.as_deref())?;
        if self.json {
            terminal::print_json_line(&removed)
        } else {
            terminal::print(&describe(&removed, "removed"))
        }
    }

    fn show(&self) -> Result<()> {
        let caches = caches::caches()?;
        if self.json {
            return terminal::print_json_line(&caches);
        }
        terminal::print(&describe(&caches.items, "cached"))?;
        terminal::print(&format!(
            "Models are in {}, and the rest in {}",
            caches.hub_cache, caches.own_cache
        ))?;
        if !caches.others.is_empty() {
            terminal::print(&format!("Also there, and never removed: {}", caches.others.join(", ")))?;
        }
        Ok(())
    }
}

fn describe(items: &[Cached], verb: &str) -> String {
    if items.is_empty() {
        return format!("Nothing {verb}");
    }
    let row = |item: &Cached| {
        vec![format!("{:?}", item.part).to_lowercase(), text::size(item.bytes), item.name.clone()]
    };
    let table = terminal::table(&["PART", ">SIZE", "NAME"], &items.iter().map(row).collect::<Vec<_>>());
    format!("{table}\n\n{} {verb}", text::size(items.iter().map(|item| item.bytes).sum()))
}
