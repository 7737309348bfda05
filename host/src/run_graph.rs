//! `d3run run-graph`: the child in which the device check runs one graph. It is not for users, and not stable.

use std::io;
use std::path::PathBuf;

use clap::Args;
use d3pack_base::{Error, Result};
use d3pack_runtime::Graph;
use d3pack_runtime::lab::Lab;
use d3pack_terminal as terminal;
use d3pack_terminal::flags::ModelFlags;

/// Reads a graph's input from standard input, and prints its output.
#[derive(Args)]
pub struct RunGraph {
    bundle: PathBuf,
    #[arg(value_parser = |name: &str| Graph::named(name).ok_or("that is no graph's name"))]
    graph: Graph,
    #[command(flatten)]
    model: ModelFlags,
}

impl RunGraph {
    pub fn run(self) -> Result<()> {
        let stimulus = serde_json::from_reader(io::stdin().lock()).map_err(|cause| {
            Error::input(format!("the graph's input cannot be read: {cause}"))
                .with_hint("use `d3run verify` instead")
        })?;
        let options = self.model.options();
        let mut lab = Lab::of_bundle(&options.open_bundle(&self.bundle)?)?;
        let output = lab.run_on_backend(self.graph, &options, &stimulus)?;
        terminal::print_json_line(&output)
    }
}
