//! Answers d3 requests from a bundle or a checkpoint.
//!
//! A [`Request`] holds a state, questions about it, and any images and videos. [`Model::answer`] gives its
//! [`Response`], which serialises as upstream's. [`Prompter`] gives the token ids alone, and
//! [`RequestReader`] splits a file or a pipe into requests.
//!
//! ```
//! use d3pack_runtime::{Answer, Model, Request, Result};
//!
//! fn is_urgent(model: &mut Model, ticket: &str) -> Result<bool> {
//!     let request = Request::from_value(&serde_json::json!({
//!         "state": ticket,
//!         "questions": {"urgent": {"type": "noul", "instructions": "Is it urgent?"}},
//!     }))?;
//!     let response = model.answer(&request)?;
//!     Ok(matches!(response.get("urgent"), Some(Ok(Answer::Noul { probability })) if *probability > 0.5))
//! }
//! ```
//!
//! A fault of the whole request is an [`Error`]. A fault of one question is a [`QuestionError`] in place
//! of its answer, and the other questions are still answered. Input is never truncated; see [`limits`].

#![warn(missing_docs)]

mod engine;
mod graph_engine;
mod json;
#[doc(hidden)]
pub mod lab;
pub mod limits;
mod media;
mod mil;
mod model;
mod native;
mod open;
mod positions;
mod prompt;
mod question;
mod reader;
mod readout;
mod request;
mod response;
mod tables;
#[cfg(test)]
mod tests;
mod weights;

pub use d3pack_base::{Error, ErrorKind, Result};
pub use media::{MediaPolicy, RgbImage};
pub use model::Model;
pub use open::{Backend, Options, Precision};
pub use prompt::{Prompter, Tokens};
pub use question::{QuestionError, QuestionErrorKind};
pub use reader::{RequestItem, RequestReader};
pub use readout::Confidence;
pub use request::Request;
pub use response::{Answer, Response};
