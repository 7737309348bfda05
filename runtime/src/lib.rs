//! Answers d3 requests from a bundle or a checkpoint.
//!
//! A [`Request`] holds a state, questions about it, and any images and videos. [`Model::answer`] gives its
//! [`Response`], which serialises as upstream's. [`Prompter`] gives the token ids alone, and
//! [`RequestReader`] splits a file or a pipe into requests.
//!
//! ```no_run
//! use d3pack_runtime::{Answer, Model, Options, Request};
//!
//! let mut model = Model::open("dist/d3-mini".as_ref(), &Options::default())?;
//! let request = Request::from_value(&serde_json::json!({
//!     "state": "The dashboard is down for all of us.",
//!     "questions": {"urgent": {"type": "noul", "instructions": "Is it urgent?"}},
//! }))?;
//! if let Some(Ok(Answer::Noul { probability })) = model.answer(&request)?.get("urgent") {
//!     println!("urgent with probability {probability:.2}");
//! }
//! # Ok::<(), d3pack_runtime::Error>(())
//! ```
//!
//! A fault of the whole request is an [`Error`]. A fault of one question is a [`QuestionError`] in place
//! of its answer, and the other questions are still answered. Input is never truncated; see [`limits`].
//! Where a program could act on the cause, `fault()` of either gives it as a [`Fault`].

#![warn(missing_docs)]

mod answer;
mod cancellation;
mod engine;
mod guard;
#[doc(hidden)]
pub mod hosted;
#[doc(hidden)]
pub mod lab;
pub mod limits;
mod media;
mod model;
mod open;
mod options;
mod prompt;
mod request;
#[cfg(test)]
mod tests;

pub use answer::boxes::Edges;
pub use answer::queue::Queue;
pub use answer::readout::Confidence;
pub use answer::response::{Answer, Moment, Response};
pub use cancellation::Cancellation;
pub use d3pack_base::{Error, ErrorKind, Fault, Result};
pub use d3pack_registry::layout::Graph;
pub use engine::status::{EngineStatus, EngineWatch};
pub use engine::tower_cache::TowerUse;
pub use media::{Drawing, MediaPolicy, PixelBuffer, RgbImage, Samples};
pub use model::{Failure, Model};
pub use options::{Backend, ComputeUnits, Options, Precision};
pub use prompt::Prompter;
pub use prompt::tokens::{Pass, Tokens};
pub use request::Request;
// For the reader of sheets. Not a stable API.
#[doc(hidden)]
pub use request::keys::{KeyRules, Shown};
pub use request::question::error::{QuestionError, QuestionErrorKind};
pub use request::reader::{RequestItem, RequestReader};
