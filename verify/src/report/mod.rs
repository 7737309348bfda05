//! What a verification found. It serialises as `verify --json` and as `checks/report.json`.

pub mod card;
mod figures;
pub mod html;
mod summary;
mod tolerance;

use std::fmt;

use d3pack_base::{Progress, Result};
use d3pack_bundle::{Cause, Finding};
use d3pack_eval::Drift;
use d3pack_registry::format::CheckLevel;
use serde::{Deserialize, Serialize};

pub use self::figures::{Answers, CaseFigures, GraphRun, LeftOut, Parity, TensorError};
pub use self::tolerance::{Questions, Tolerance};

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
    /// What `drift` is compared with. Null for a record of format 1 that has none, and keeps that format's limits.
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
        d3pack_bundle::require_none(&self.findings, what)
    }
}
