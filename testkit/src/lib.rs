//! Seeded d3 checkpoints for tests and benchmarks, and what Transformers answers with them.
//!
//! A [`Recipe`] gives the same bytes on every platform, so only recipes and answers are kept in
//! `fixtures/models`, never weights.
//!
//! ```
//! use d3pack_testkit::{Recipe, Requests};
//!
//! let folder = tempfile::tempdir().unwrap();
//! Recipe::named("uneven").write(folder.path()).unwrap();
//! for (request, answers) in Requests::Text.lines().iter().zip(Requests::Text.expected("uneven")) {
//!     assert!(answers.iter().all(|answer| request.contains(&answer.question)));
//! }
//! ```

pub mod cli;
mod fixtures;
mod random;
mod recipe;
pub mod seeded;
mod shapes;
mod shared_state;
mod values;
mod write;

pub use fixtures::{Expected, Requests, demo_dir, fixtures_dir, probabilities, vision_fixture};
pub use recipe::{Dtype, Recipe, Tensor};
pub use shared_state::{Gaps, SharedState};
