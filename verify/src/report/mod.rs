//! What a verification found. It serialises as `verify --json` and as `checks/report.json`.

mod figures;
pub mod html;
mod summary;
mod tolerance;

use std::fmt;

use d3pack_base::{Error, Progress, Result, text};
use d3pack_eval::Drift;
use d3pack_registry::format::CheckLevel;
use serde::{Deserialize, Serialize};

pub use self::figures::{Answers, CaseFigures, GraphRun, LeftOut, Parity, TensorError};
pub use self::tolerance::{Questions, Tolerance};

/// The report of the conversion's own check, in a bundle.
pub const REPORT_FILE: &str = "checks/report.json";

/// Every finding of one run. It holds no time or path, so the same bundle gives the same report.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub passed: bool,
    pub level: CheckLevel,
    pub name: String,
    pub bundle_digest: String,
    /// What ran, and what did not.
    pub steps: Vec<Step>,
    pub findings: Vec<Finding>,
    pub warnings: Vec<String>,
    /// What the verdict rests on, and this run could not check.
    #[serde(default)]
    pub trusted: Vec<String>,
    /// The bundle against its source: on the user's cases if there were any, and otherwise on the probes.
    pub drift: Option<Drift>,
    /// What `drift` is held to. Null for a record of format 1 that has none, and keeps that format's limits.
    pub tolerance: Option<Tolerance>,
    pub cases: Option<CaseFigures>,
    /// The figures, where any model ran.
    pub parity: Option<Parity>,
}

/// One check.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub name: String,
    pub outcome: Outcome,
    pub detail: String,
}

/// How a check ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Passed,
    Failed,
    Skipped,
}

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

/// The step that says whether Core ML itself ran the bundle.
pub const DEVICE_STEP: &str = "Core ML";

impl Report {
    /// One with nothing checked yet.
    pub fn new(name: &str, bundle_digest: &str, level: CheckLevel) -> Self {
        let name = name.into();
        let bundle_digest = bundle_digest.into();
        Self {
            passed: true,
            level,
            name,
            bundle_digest,
            steps: Vec::new(),
            findings: Vec::new(),
            warnings: Vec::new(),
            trusted: Vec::new(),
            drift: None,
            tolerance: None,
            cases: None,
            parity: None,
        }
    }

    /// Records a check that ran. It failed if it has findings.
    pub fn step(
        &mut self,
        name: &str,
        detail: impl Into<String>,
        findings: Vec<Finding>,
        progress: &dyn Progress,
    ) {
        let (outcome, verb) =
            if findings.is_empty() { (Outcome::Passed, "Checked") } else { (Outcome::Failed, "Failed") };
        self.passed &= findings.is_empty();
        self.findings.extend(findings);
        self.add_step(name, outcome, detail.into(), verb, progress);
    }

    /// Records a check that did not run.
    pub fn skip(&mut self, name: &str, why: impl Into<String>, progress: &dyn Progress) {
        self.add_step(name, Outcome::Skipped, why.into(), "Skipped", progress);
    }

    fn add_step(
        &mut self,
        name: &str,
        outcome: Outcome,
        detail: String,
        verb: &str,
        progress: &dyn Progress,
    ) {
        progress.end();
        progress.status(verb, &format!("{name}: {detail}"));
        self.steps.push(Step { name: name.into(), outcome, detail });
    }

    /// The report as a bundle may hold it, with nothing of the user's cases but aggregates.
    #[must_use]
    pub fn for_bundle(&self) -> Self {
        Self { cases: self.cases.as_ref().map(CaseFigures::aggregates), ..self.clone() }
    }

    /// Whether Core ML ran the probes, and nothing failed on it.
    pub fn passed_on_device(&self) -> bool {
        self.steps.iter().any(|step| step.name == DEVICE_STEP && step.outcome == Outcome::Passed)
            && self.findings.iter().all(|finding| finding.cause != Cause::Device)
    }

    /// The error that lists the findings about `what`, if there are any.
    pub fn outcome(&self, what: impl fmt::Display) -> Result<()> {
        let Some(first) = self.findings.first() else { return Ok(()) };
        let listing = text::join(self.findings.iter().map(|finding| format!("  {finding}")), "\n");
        let message = format!(
            "{what} failed its checks ({})\n\n{listing}",
            text::count(self.findings.len(), "problem")
        );
        Err(Error::check(message).with_hint(&first.next_step))
    }
}
