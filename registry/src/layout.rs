//! The names of a bundle's files. Those of the model are the ones that FluidUse's `D3Manager` loads.

use std::fmt;

/// The registry entry.
pub const ENTRY: &str = "registry.json";
/// The listing for `sha256sum --check`.
pub const CHECKSUMS: &str = "SHA256SUMS";
/// A signature in the format of OpenSSF's `model-signing`.
pub const SIGNATURE: &str = "model.sig";
/// The model card.
pub const CARD: &str = "README.md";
/// See [`crate::BundleConfig`].
pub const CONFIG: &str = "coreml_config.json";
/// The effective tokenizer.
pub const TOKENIZER: &str = "tokenizer.json";
/// `[vocab, hidden]`, little-endian f16.
pub const EMBEDDINGS: &str = "embeddings.f16";
/// `[255, hidden]`, little-endian f32.
pub const READOUT: &str = "readout.f32";
/// `[positions, vision hidden]`, little-endian f32.
pub const POSITION_ROWS: &str = "pos_embed.f32";
/// Where each source tensor lies in the bundle.
pub const TENSORS: &str = "tensors.json";

/// The probe requests, the source's answers and the parity report.
pub const CHECKS: &str = "checks";
/// The host runtime, in a folder per target triple.
pub const BINARIES: &str = "bin";

/// The model files other than the packages, the last only with a vision tower.
pub const HOST_FILES: [&str; 6] = [CONFIG, TOKENIZER, TENSORS, EMBEDDINGS, READOUT, POSITION_ROWS];

/// One fixed-shape graph of a bundle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Graph {
    /// The text model for this many tokens.
    Text(usize),
    /// The vision tower for this many patches.
    Vision(usize),
}

impl Graph {
    /// The tokens or patches that it takes.
    pub fn size(self) -> usize {
        let (Self::Text(size) | Self::Vision(size)) = self;
        size
    }

    /// The graph's folder in the bundle.
    pub fn package(self) -> String {
        format!("{self}.mlpackage")
    }

    /// The name of the graph's only output.
    pub fn output(self) -> &'static str {
        match self {
            Self::Text(_) => "final",
            Self::Vision(_) => "tokens",
        }
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(tokens) => write!(f, "d3_E{tokens}"),
            Self::Vision(patches) => write!(f, "vision_P{patches}"),
        }
    }
}
