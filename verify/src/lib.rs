//! Every check of a bundle, its limits, and its report. Nothing here modifies a bundle.

pub mod check_history;
mod described;
pub mod diff;
pub mod inspect;
pub mod limits;
mod options;
mod packages;
pub mod parity;
mod recorded_limit;
pub mod report;
mod run;
pub mod search;

pub use described::checked_entry;
pub use options::Options;
pub use report::{Outcome, Report};
pub use run::{UNPINNED, check_new, verify, verify_listing};
