//! `d3pack pack`.

use std::path::PathBuf;

use d3pack_base::{Result, text};
use d3pack_packager::archive::pack;
use d3pack_registry::format::Entry;
use d3pack_terminal::{self as terminal, Terminal};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  d3pack pack dist/d3-mini --out d3-mini.zip")]
pub struct Pack {
    /// The bundle's folder
    bundle: PathBuf,
    /// The zip to write
    #[arg(long, value_name = "FILE.zip")]
    out: PathBuf,
    /// Replace a file that is already there, once the new one is complete
    #[arg(long)]
    force: bool,
}

impl Pack {
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        let Self { bundle, out, force } = self;
        let packed = pack(&bundle, &out, force, terminal)?;
        Entry::read(&bundle)?.0.failure().into_iter().for_each(|failure| terminal.warn(&failure));
        if !packed.left_out.is_empty() {
            terminal.warn(&format!("left out what the entry does not list: {}", packed.left_out.join(", ")));
        }
        terminal::print(&format!(
            "Packed {} into {}, {}; the bundle's digest is {}",
            text::count(packed.files, "file"),
            out.display(),
            text::size(packed.bytes),
            packed.bundle_digest
        ))
    }
}
