//! `d3pack unpack`.

use std::path::PathBuf;

use d3pack_base::Result;
use d3pack_packager::archive::Archive;
use d3pack_packager::destination::Destinations;
use d3pack_packager::inventory::Inventory;
use d3pack_packager::staging::Staging;
use d3pack_terminal::{self as terminal, Terminal};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  d3pack unpack d3-mini.zip --out models/d3-mini")]
pub struct Unpack {
    /// The zip
    #[arg(value_name = "FILE.zip")]
    zip: PathBuf,
    /// The bundle's folder [default: its name]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Replace a bundle that is already there, once the new one is complete
    #[arg(long)]
    force: bool,
}

impl Unpack {
    /// The folder appears only when it is whole.
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        let archive = Archive::open(&self.zip)?;
        let inventory = Inventory::read(&archive)?;
        let out = self.out.unwrap_or_else(|| inventory.folder_name().into());
        let destinations = Destinations::default().reading([&self.zip]).bundle(Some(&out), self.force);
        destinations.check()?;
        let staging = Staging::create(&out, self.force)?;
        archive.extract(&inventory, &staging.path(), terminal)?;
        // A file may have been put there meanwhile.
        destinations.check()?;
        staging.commit()?;
        let name = &inventory.entry.name;
        let digest = &inventory.entry.bundle_digest;
        terminal::print(&format!("Unpacked {name} to {}; its digest is {digest}", out.display()))
    }
}
