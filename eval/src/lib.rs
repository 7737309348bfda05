//! Cases, their labels, a model's scores on them, and the drift between two sets of answers.

mod cases;
mod drift;
pub mod labels;
pub mod metrics;
mod page;
mod results;
mod run;
pub mod seen;
mod table;

pub use cases::{Case, Cases, Label};
pub use drift::{AnswerPair, DECISIVE_LEAD, Drift, likeliest};
pub use results::{Record, Reply, Results, Side};
pub use run::{Identity, Run};
