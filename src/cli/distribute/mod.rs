//! The commands that move a bundle around.

mod publish;
mod pull;

use std::path::{Path, PathBuf};

use d3pack_base::{Result, text};
use d3pack_host::terminal::{self, Terminal};
use d3pack_packager::signature::PrivateKey;

use crate::distribute;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a bundle as one zip, the same bytes every time
    #[command(after_help = "Example:\n  d3pack pack dist/d3-mini --out d3-mini.zip")]
    Pack {
        /// The bundle's folder
        bundle: PathBuf,
        /// The zip to write
        #[arg(long, value_name = "FILE.zip")]
        out: PathBuf,
        /// Replace a file that is already there, once the new one is complete
        #[arg(long)]
        force: bool,
    },
    /// Unpack a zip that `pack` wrote, checking every file
    #[command(after_help = "Example:\n  d3pack unpack d3-mini.zip --out models/d3-mini")]
    Unpack {
        /// The zip
        #[arg(value_name = "FILE.zip")]
        zip: PathBuf,
        /// The bundle's folder [default: its name]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        /// Replace a bundle that is already there, once the new one is complete
        #[arg(long)]
        force: bool,
    },
    /// Sign a bundle, in the format of OpenSSF's model-signing
    #[command(after_help = "Example:\n  d3pack sign dist/d3-mini --key private.pem")]
    Sign {
        /// The bundle's folder
        bundle: PathBuf,
        /// A P-256 key, as from `openssl ecparam -name prime256v1 -genkey -noout`
        #[arg(long, value_name = "PRIVATE.pem")]
        key: PathBuf,
    },
    /// Upload bundles to the Hugging Face Hub as one commit
    Publish(publish::Publish),
    /// Download, check and install a published bundle, or repair a copy
    Pull(pull::Pull),
}

impl Command {
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        match self {
            Self::Pack { bundle, out, force } => pack(&bundle, &out, force, terminal),
            Self::Unpack { zip, out, force } => {
                let (folder, entry) = distribute::unpack(&zip, out.as_deref(), force, terminal)?;
                terminal::print(&format!(
                    "Unpacked {} to {}; its digest is {}",
                    entry.name,
                    folder.display(),
                    entry.bundle_digest
                ))
            }
            Self::Sign { bundle, key } => {
                let key = PrivateKey::read(&key)?;
                let (entry, key) = (distribute::sign(&bundle, &key, terminal)?, key.public().fingerprint());
                terminal::print(&format!(
                    "Signed {} with the key {}; its digest is {}",
                    entry.name,
                    text::short_hash(&key),
                    entry.bundle_digest
                ))
            }
            Self::Publish(publish) => publish.run(terminal),
            Self::Pull(pull) => pull.run(terminal),
        }
    }
}

fn pack(bundle: &Path, out: &Path, force: bool, terminal: &Terminal) -> Result<()> {
    let packed = distribute::pack(bundle, out, force, terminal)?;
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
