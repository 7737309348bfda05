//! Which engine answers, and why.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use d3pack_base::{Error, Fault};
use serde::Serialize;

use crate::{Backend, ComputeUnits};

/// What computed a model's latest answer; before the first, what will be tried. Where the text model and the vision
/// tower last ran on different engines, it is the one further down the order of fallbacks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct EngineStatus {
    /// Never [`Backend::Auto`].
    pub backend: Backend,
    /// Only for Core ML.
    pub compute_units: Option<ComputeUnits>,
    /// Whether it stands in for an engine that failed.
    pub is_fallback: bool,
    /// Why it is this one. It names no file of this machine.
    pub reason: String,
    /// The whole message of that failure, in Core ML's words too.
    pub detail: Option<String>,
}

impl EngineStatus {
    /// Where nothing has failed.
    pub(crate) fn chosen(asked: Backend, compute_units: Option<ComputeUnits>) -> Self {
        let (backend, reason) = match (asked, compute_units) {
            (Backend::Auto, Some(_)) => (Backend::CoreMl, "no graph has failed its self-test or a call"),
            (Backend::Auto, None) => (Backend::Native, "Core ML is the default only on Apple silicon"),
            (asked, _) => (asked, "it was asked for"),
        };
        Self { backend, compute_units, is_fallback: false, reason: reason.into(), detail: None }
    }

    /// Core ML on these units, or else the native engine, after the first choice failed with `error`.
    pub(crate) fn fallback(compute_units: Option<ComputeUnits>, error: &Error) -> Self {
        let detail = error.to_string();
        let reason = match error.fault() {
            Some(Fault::CoreMl { .. }) => detail.split(": ").next().unwrap_or_default(),
            _ => "Core ML's compiled graphs cannot be kept",
        };
        Self {
            backend: if compute_units.is_some() { Backend::CoreMl } else { Backend::Native },
            compute_units,
            is_fallback: true,
            reason: reason.into(),
            detail: Some(detail),
        }
    }

    /// How far down the order of fallbacks it is.
    pub(crate) fn depth(&self) -> u8 {
        u8::from(self.is_fallback) + u8::from(self.backend == Backend::Native)
    }
}

impl fmt::Display for EngineStatus {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let units = self.compute_units.map(|units| format!(" on {units}")).unwrap_or_default();
        let role = if self.is_fallback { " as a fallback" } else { "" };
        write!(out, "{}{units}{role}, because {}", self.backend, self.detail.as_ref().unwrap_or(&self.reason))
    }
}

/// A model's status, which can be read while the model is busy. Not a stable API.
#[doc(hidden)]
#[derive(Clone)]
pub struct EngineWatch(Arc<Mutex<EngineStatus>>);

impl EngineWatch {
    pub(crate) fn new(status: EngineStatus) -> Self {
        Self(Arc::new(Mutex::new(status)))
    }

    pub fn get(&self) -> EngineStatus {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn set(&self, status: EngineStatus) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = status;
    }
}
