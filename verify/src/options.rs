//! What a check is asked to do.

use std::path::PathBuf;
use std::sync::Arc;

use d3pack_eval::Cases;
use d3pack_registry::Family;
use d3pack_registry::format::{CheckLevel, Recipe};
use d3pack_runtime::ComputeUnits;

use crate::report::{Questions, Tolerance};

/// What to check.
#[derive(Clone)]
pub struct Options<'a> {
    pub level: CheckLevel,
    /// The source, to compare with afresh instead of trusting the recorded answers.
    pub checkpoint: Option<PathBuf>,
    /// The adapter that was merged into `checkpoint`.
    pub adapter: Option<PathBuf>,
    pub expect_digest: Option<String>,
    /// Whose published answers a pinned member is compared with.
    pub family: &'a Family,
    /// The `d3run` that runs the probes through Core ML. `None` where there is no Core ML.
    pub device_host: Option<PathBuf>,
    /// Leave Core ML out even where there is one.
    pub skip_device: bool,
    pub compute_units: ComputeUnits,
    /// The user's requests, to measure drift on. They need the source.
    pub cases: Option<Arc<Cases>>,
    /// The limit for the mean change, in place of the recorded or the default one.
    pub tolerance: Option<f64>,
}

impl Options<'_> {
    /// This level, from the bundle alone, with no device.
    pub fn new(level: CheckLevel) -> Self {
        Self {
            level,
            checkpoint: None,
            adapter: None,
            expect_digest: None,
            family: Family::pinned(),
            device_host: None,
            skip_device: false,
            compute_units: ComputeUnits::default(),
            cases: None,
            tolerance: None,
        }
    }

    /// The tolerance that these options set by themselves.
    pub fn tolerance_for(&self, recipe: &Recipe) -> Tolerance {
        let covers = if self.cases.is_some() { Questions::Cases } else { Questions::Probes };
        Tolerance::new(self.tolerance, recipe, covers)
    }
}
