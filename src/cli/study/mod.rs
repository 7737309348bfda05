//! The commands that look into a bundle.

mod eval;
mod inspect;

use d3pack_base::Result;
use d3pack_host::terminal::Terminal;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Describe a bundle or any .mlpackage, and check its packages without running them
    Inspect(inspect::Inspect),
    /// Score a bundle, and its source, on labelled requests
    Eval(eval::Eval),
}

impl Command {
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        match self {
            Self::Inspect(inspect) => inspect.run(terminal),
            Self::Eval(eval) => eval.run(terminal),
        }
    }
}
