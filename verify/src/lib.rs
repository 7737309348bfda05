//! Every check of a bundle, its limits, and its report. Nothing here modifies a bundle.

pub mod check_history;
pub mod diff;
pub mod files;
pub mod inspect;
pub mod limits;
mod options;
pub mod parity;
mod recorded_limit;
pub mod report;
mod run;
pub mod search;

pub use options::Options;
pub use report::{Cause, Finding, Outcome, Report};
pub use run::{UNPINNED, check_new, verify, verify_listing};
