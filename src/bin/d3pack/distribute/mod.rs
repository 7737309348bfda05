//! The commands that move a bundle around.

use d3pack_base::Result;
use d3pack_host::terminal::Terminal;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self, _terminal: &Terminal) -> Result<()> {
        match self {}
    }
}
