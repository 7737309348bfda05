//! A request: a state, the questions about it, and the media that they share.

use d3pack_base::{Error, Fault, Result, text};

use crate::json::{self, Json, Object};
use crate::limits::{MAX_JSON_DEPTH, MAX_REQUEST_BYTES};
use crate::media::{MediaPolicy, RgbImage, Sources};
use crate::{Cancellation, QuestionError, QuestionErrorKind, check};

const SHAPE_HINT: &str = r#"a request looks like {"state": "...", "questions": {"urgent": {"type": "noul", "instructions": "Is it urgent?"}}}"#;

/// Upstream's request object: `state`, `questions`, and optionally `images`, `videos`, `assets` and
/// `long_context`.
///
/// An image or an asset is a path or a data URL. A video is a path, a data URL, or an array of images taken two a
/// second. Media is read when the request is answered, under its [`MediaPolicy`].
#[derive(Clone, Debug)]
pub struct Request {
    pub(crate) state: Json,
    pub(crate) media: Sources,
    pub(crate) questions: Object,
    pub(crate) long_context: bool,
    others: Object,
}

impl Request {
    /// Reads a request as Python would: integers keep all their digits, and a repeated key keeps its
    /// first position and its last value. An invalid question is no error here; it fails alone later.
    pub fn parse(text: &str) -> Result<Self> {
        if text.len() > MAX_REQUEST_BYTES {
            return Err(too_large());
        }
        Self::from_json(json::parse(text.trim_start_matches('\u{feff}'), 1)?)
    }

    /// Like [`Self::parse`], from a value built in Rust.
    pub fn from_value(value: &serde_json::Value) -> Result<Self> {
        Self::from_json(Json::from_value(value, MAX_JSON_DEPTH).ok_or_else(|| {
            Error::input(format!("the request nests deeper than the limit of {MAX_JSON_DEPTH}"))
                .with_hint("flatten the value, or send it as a string")
        })?)
    }

    pub(crate) fn from_json(value: Json) -> Result<Self> {
        let misshapen = |message: String| Error::input(message).with_hint(SHAPE_HINT);
        let Json::Object(mut fields) = value else {
            return Err(misshapen(format!("a request must be an object, not {}", value.sort())));
        };
        let mut take = |key: &str| fields.shift_remove(key).unwrap_or(Json::Null);
        let questions = match take("questions") {
            Json::Object(entries) if entries.contains_key("") => {
                Err("a question's id must not be empty".into())
            }
            Json::Object(entries) if !entries.is_empty() => Ok(entries),
            Json::Object(_) | Json::Null => Err("the request has no `questions`".into()),
            other => Err(format!("`questions` must be an object of questions by id, not {}", other.sort())),
        };
        let (questions, state) = (*questions.map_err(misshapen)?, take("state"));
        if !state.is_finite() {
            return Err(Error::input("`state` holds a number that is not finite")
                .with_hint("send null or a string in its place"));
        }
        let media = Sources::parse(take("images"), take("videos"), take("assets"))?;
        let long_context = match take("long_context") {
            Json::Null => false,
            Json::Bool(on) => on,
            other => {
                return Err(Error::input(format!("`long_context` must be a boolean, not {}", other.sort()))
                    .with_hint("send true, or leave it out"));
            }
        };
        // Upstream's clients name a model, and upstream ignores it.
        take("model");
        Ok(Self { state, media, questions, long_context, others: *fields })
    }

    /// Sets where media may come from. By default paths are read from the current folder.
    #[must_use]
    pub fn with_media_policy(mut self, policy: MediaPolicy) -> Self {
        self.media.policy = policy;
        self
    }

    /// Adds a decoded image after those that the request has.
    #[must_use]
    pub fn with_image(mut self, image: RgbImage) -> Self {
        self.media.add_image(image);
        self
    }

    /// Adds a video after those that the request has: frames of one size, taken two a second.
    #[must_use]
    pub fn with_frames(mut self, frames: impl IntoIterator<Item = RgbImage>) -> Self {
        self.media.add_frames(frames);
        self
    }

    /// Adds a decoded image to `assets`, in place of any that has the same reference.
    #[must_use]
    pub fn with_asset(mut self, reference: impl Into<String>, image: RgbImage) -> Self {
        self.media.add_asset(reference.into(), image);
        self
    }

    /// Sets `long_context`, which lets a question pass the length at which the model was validated.
    #[must_use]
    pub fn with_long_context(mut self, on: bool) -> Self {
        self.long_context = on;
        self
    }

    /// Lets another thread stop it. In a [`crate::Queue`], where requests share runs, that works only until its
    /// prompts are built.
    #[must_use]
    pub fn with_cancellation(mut self, cancellation: Cancellation) -> Self {
        self.media.cancellation = cancellation;
        self
    }

    /// A question as it was written, or null if none has this id. Not a stable API.
    #[doc(hidden)]
    pub fn question(&self, id: &str) -> serde_json::Value {
        self.questions.get(id).map(Json::to_value).unwrap_or_default()
    }

    /// Whether this question is a box or a track, valid or not. Not a stable API.
    #[doc(hidden)]
    pub fn locates(&self, id: &str) -> bool {
        matches!(self.question(id)["type"].as_str(), Some("box" | "track"))
    }

    /// The questions' ids, in order.
    pub fn question_ids(&self) -> impl Iterator<Item = &str> {
        self.questions.keys().map(String::as_str)
    }

    /// The questions that every model would refuse as `invalid_question`, found without reading media.
    /// [`crate::Model::answer_if_valid`] adds those that one model does not take.
    pub fn invalid_questions(&self) -> impl Iterator<Item = (&str, QuestionError)> {
        self.check(None)
            .into_iter()
            .flat_map(|checked| check::failed(&checked.questions, &[QuestionErrorKind::InvalidQuestion]))
    }

    /// The top-level keys other than upstream's, which include `model`.
    pub fn unknown_keys(&self) -> impl Iterator<Item = &str> {
        self.others.keys().map(String::as_str)
    }

    /// The value under one of [`Self::unknown_keys`], such as a label file's `gold`.
    pub fn extra(&self, key: &str) -> Option<serde_json::Value> {
        self.others.get(key).map(Json::to_value)
    }
}

pub(crate) fn too_large() -> Error {
    Error::input(format!("the JSON text is over the limit of {}", text::size(MAX_REQUEST_BYTES as u64)))
        .with_hint("put one request on each line, and give large media as paths")
        .because(Fault::OverLimit { unit: "bytes", limit: MAX_REQUEST_BYTES as u64 })
}
