//! Cases, their labels, and the drift between two sets of answers.

mod cases;
mod drift;
mod gap;
pub mod labels;
mod written;

pub use cases::{Case, Cases};
pub use drift::{AnswerPair, DECISIVE_LEAD, Drift, likeliest, option_names};
pub use gap::Gap;
