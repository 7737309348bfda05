//! `d3pack sign`.

use std::path::PathBuf;

use d3pack_base::{Result, text};
use d3pack_bundle::Folder;
use d3pack_packager::destination::Destinations;
use d3pack_packager::inventory::Inventory;
use d3pack_packager::keys::PrivateKey;
use d3pack_packager::signature;
use d3pack_registry::format::CheckLevel;
use d3pack_terminal::{self as terminal, Terminal};
use d3pack_verify::{Options, verify};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  d3pack sign dist/d3-mini --key private.pem")]
pub struct Sign {
    /// The bundle's folder
    bundle: PathBuf,
    /// A P-256, P-384 or P-521 key, as from `openssl ecparam -name prime256v1 -genkey -noout`
    #[arg(long, value_name = "PRIVATE.pem")]
    key: PathBuf,
}

impl Sign {
    /// The bundle must pass `verify --check none`.
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        let key = PrivateKey::read(&self.key)?;
        let folder = &self.bundle;
        Destinations::default().reading([&self.key]).signature(folder).check()?;
        let inventory = Inventory::read(&Folder::open(folder)?)?;
        let report = verify(folder, &Options::new(CheckLevel::None), terminal)?;
        report.outcome(format!("`{}` was not signed, as it", folder.display()))?;
        signature::sign(&key, folder, &inventory)?;
        let entry = inventory.entry;
        let key = key.public().fingerprint();
        let key = text::short_hash(&key);
        terminal::print(&format!(
            "Signed {} with the key {key}; its digest is {}",
            entry.name, entry.bundle_digest
        ))
    }
}
