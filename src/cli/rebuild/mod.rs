//! The commands that trace a bundle to its source, and look after the machine.

mod cache;
mod doctor;
mod outdated;
mod reproduce;

use d3pack_base::Result;
use d3pack_host::terminal::Terminal;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Convert a bundle's recorded source again, storing nothing, and compare every model file
    Reproduce(reproduce::Reproduce),
    /// Say whether upstream's weights, tokenizer or configs have changed
    Outdated(outdated::Outdated),
    /// Show or clear what d3pack has cached
    Cache(cache::Cache),
    /// Check that this machine has what d3pack needs
    Doctor(doctor::Doctor),
}

impl Command {
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        match self {
            Self::Reproduce(reproduce) => reproduce.run(terminal),
            Self::Outdated(outdated) => outdated.run(terminal),
            Self::Cache(cache) => cache.run(),
            Self::Doctor(doctor) => doctor.run(terminal),
        }
    }
}
