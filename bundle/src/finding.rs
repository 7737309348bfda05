//! Why a bundle fails a check.

use std::fmt;

use d3pack_base::{Error, Result, text};
use serde::{Deserialize, Serialize};

/// One reason that the bundle fails.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub cause: Cause,
    /// The file, tensor, graph or probe.
    pub subject: String,
    pub message: String,
    /// The first layer that diverges, where that is known.
    pub layer: Option<usize>,
    pub next_step: String,
}

/// Which part is to blame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    /// A file is missing, extra, or not what the entry says.
    Files,
    /// The entry contradicts itself, the files or what was expected of it.
    Entry,
    /// Core ML or `D3Manager` would not load a package.
    #[strum(to_string = "file format")]
    FileFormat,
    /// The config, the tokenizer or a table is not the source's.
    #[strum(to_string = "host files")]
    HostFiles,
    /// A graph's weights are not the source's.
    Weights,
    /// The weights are right, but rounding them moved the answers too far.
    Quantisation,
    /// A graph does not compute the model.
    Graph,
    /// A graph is right in fp32, but overflows or loses too much in fp16.
    Fp16,
    /// Core ML's answers differ.
    Device,
    /// The source, as d3pack reads it, does not give the answers that upstream published for it.
    Upstream,
    /// The signature is missing, made with another key, or made for other files.
    Signature,
}

impl Cause {
    fn next_step(self) -> &'static str {
        match self {
            Self::Files => "download or convert the bundle again; in a git clone, run `git lfs pull`",
            Self::Entry | Self::FileFormat | Self::HostFiles | Self::Weights | Self::Graph => {
                "convert the bundle again; if a fresh one fails too, report it with the output of `verify --json`"
            }
            Self::Quantisation => {
                "convert with `--keep-fp16 auto`, which finds the projections that need fp16, or with `--calibrate` on requests like yours"
            }
            Self::Fp16 => {
                "this model does not fit fp16; run it with `d3run ask --backend native`, and report it"
            }
            Self::Device => {
                "on a Mac too small for the model, pass `--skip-device`; otherwise try other `--compute-units` with \
                 `d3run ask`, and report the Mac and its macOS version"
            }
            Self::Signature => {
                "check that the key is the publisher's, and do not use the bundle without a valid signature"
            }
            Self::Upstream => "do not publish this bundle; report it with the output of `verify --json`",
        }
    }

    /// A finding with this cause and its usual next step.
    pub fn finding(self, subject: impl fmt::Display, message: impl fmt::Display) -> Finding {
        Finding {
            cause: self,
            subject: subject.to_string(),
            message: message.to_string(),
            layer: None,
            next_step: self.next_step().into(),
        }
    }
}

impl Finding {
    /// Names the first layer that diverges.
    #[must_use]
    pub fn in_layer(self, layer: Option<usize>) -> Self {
        Self { layer, ..self }
    }

    /// Replaces the next step.
    #[must_use]
    pub fn then(self, next_step: impl Into<String>) -> Self {
        Self { next_step: next_step.into(), ..self }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}: {}", self.cause, self.subject, self.message)?;
        self.layer.map_or(Ok(()), |layer| write!(f, " (first in layer {layer})"))
    }
}

/// The error that lists the findings about `what`, if there are any.
pub fn require_none(findings: &[Finding], what: impl fmt::Display) -> Result<()> {
    let Some(first) = findings.first() else { return Ok(()) };
    let listing = text::join(findings.iter().map(|finding| format!("  {finding}")), "\n");
    let message =
        format!("{what} failed its checks ({})\n\n{listing}", text::count(findings.len(), "problem"));
    Err(Error::check(message).with_hint(&first.next_step))
}
