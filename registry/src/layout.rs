//! The names of a bundle's files. Those of the model are the ones that FluidUse's `D3Manager` loads.

use std::fmt;
use std::path::{Path, PathBuf};

use d3pack_base::{Error, Fault, Result};

pub const ENTRY: &str = "registry.json";
/// The listing for `sha256sum --check`.
pub const CHECKSUMS: &str = "SHA256SUMS";
/// A signature in the format of OpenSSF's `model-signing`.
pub const SIGNATURE: &str = "model.sig";
pub const CARD: &str = "README.md";
/// See [`crate::BundleConfig`].
pub const CONFIG: &str = "coreml_config.json";
/// The effective tokenizer.
pub const TOKENIZER: &str = "tokenizer.json";
/// `[vocab, hidden]`, little-endian f16.
pub const EMBEDDINGS: &str = "embeddings.f16";
/// In its place in the compact layout: `[vocab, hidden]` signed bytes, and then an f16 scale for each row.
pub const COMPACT_EMBEDDINGS: &str = "embeddings.i8";
/// `[255, hidden]`, little-endian f32.
pub const READOUT: &str = "readout.f32";
/// The rows of every tuned question in turn, each of `hidden` weights and then a bias, little-endian f32.
pub const TUNED: &str = "tuned.f32";
/// `[positions, vision hidden]`, little-endian f32.
pub const POSITION_ROWS: &str = "pos_embed.f32";
/// Where each source tensor lies in the bundle.
pub const TENSORS: &str = "tensors.json";

/// The probe requests, the source's answers and the parity report.
pub const CHECKS: &str = "checks";
/// The probe requests, as `d3run ask` takes them.
pub const PROBES: &str = "checks/probes.jsonl";
/// What a bundle records of its source: its answers to the probes, and a summary of each tensor.
pub const REFERENCE: &str = "checks/reference.json";
/// The report of the conversion's own check.
pub const REPORT: &str = "checks/report.json";
/// The host runtime, in a folder per target triple.
pub const BINARIES: &str = "bin";

/// The model files that a bundle may have beside its packages.
pub const HOST_FILES: [&str; 8] =
    [CONFIG, TOKENIZER, TENSORS, EMBEDDINGS, COMPACT_EMBEDDINGS, READOUT, TUNED, POSITION_ROWS];

/// One fixed-shape graph of a bundle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[display("{}", self.name_with(self.size()))]
pub enum Graph {
    /// The text model for this many tokens.
    Text(usize),
    /// Some layers of a text model that is split. `part` counts from 1 to `parts`.
    TextPart { tokens: usize, part: usize, parts: usize },
    /// The vision tower for this many patches.
    Vision(usize),
}

impl Graph {
    /// The graph that is displayed as `name`.
    pub fn named(name: &str) -> Option<Self> {
        let runs = name.get(2..)?.split(|c: char| !c.is_ascii_digit());
        let numbers: Vec<usize> = runs.filter_map(|digits| digits.parse().ok()).collect();
        let candidates = match numbers[..] {
            [size] => vec![Self::Text(size), Self::Vision(size)],
            [tokens, part, parts] => vec![Self::TextPart { tokens, part, parts }],
            _ => Vec::new(),
        };
        candidates.into_iter().find(|graph| graph.to_string() == name)
    }

    /// The graph whose package holds the file at `path`.
    pub fn holding(path: &str) -> Option<Self> {
        Self::named(path.split_once(".mlpackage/")?.0)
    }

    /// The tokens or patches that it takes.
    pub fn size(self) -> usize {
        let (Self::Text(size) | Self::TextPart { tokens: size, .. } | Self::Vision(size)) = self;
        size
    }

    /// For a part, the text model that it belongs to; otherwise itself.
    pub fn whole(self) -> Self {
        if let Self::TextPart { tokens, .. } = self { Self::Text(tokens) } else { self }
    }

    /// The graph's folder in the bundle.
    pub fn package(self) -> String {
        format!("{self}.mlpackage")
    }

    /// The name of the graph's only output.
    pub fn output(self) -> &'static str {
        match self {
            Self::TextPart { part, parts, .. } if part < parts => "next_hidden",
            Self::Text(_) | Self::TextPart { .. } => "final",
            Self::Vision(_) => "tokens",
        }
    }

    /// Its name with `size` where the size goes.
    pub(crate) fn name_with(self, size: impl fmt::Display) -> String {
        match self {
            Self::Text(_) => format!("d3_E{size}"),
            Self::TextPart { part, parts, .. } => format!("d3_E{size}_part{part}of{parts}"),
            Self::Vision(_) => format!("vision_P{size}"),
        }
    }
}

/// The path of a file that every bundle has.
pub(crate) fn required(folder: &Path, name: &str) -> Result<PathBuf> {
    let path = folder.join(name);
    // Reading names any other cause, such as a folder that may not be entered.
    if path.try_exists().unwrap_or(folder.is_dir()) {
        return Ok(path);
    }
    let why = if folder.is_dir() { format!("it has no {name}") } else { "there is no such folder".into() };
    Err(Error::input(format!("`{}` is not a bundle: {why}", folder.display()))
        .with_hint("name a folder that `d3pack convert` wrote")
        .because(Fault::NotABundle { folder: folder.into() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_graphs_own_name_names_it() {
        let part = Graph::TextPart { tokens: 64, part: 2, parts: 13 };
        let named = ["d3_E256", "vision_P40", "d3_E64_part2of13"].map(Graph::named);
        assert_eq!(named, [Graph::Text(256), Graph::Vision(40), part].map(Some));
        for other in ["", "é", "dé", "d3_E", "d3_E064", "d3_P64", "d3_E64_part2", "d3_E64 "] {
            assert_eq!(Graph::named(other), None, "{other}");
        }
    }
}
