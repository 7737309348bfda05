//! A request: a state, the questions about it, and the media that they share.

use d3pack_base::{Error, Result, text};

use crate::json::{self, Json, Object};
use crate::limits::{MAX_JSON_DEPTH, MAX_REQUEST_BYTES};
use crate::media::{IMAGE_PAD, MediaPolicy, RgbImage, Sources, VIDEO_PAD};
use crate::question::{Question, QuestionError, QuestionErrorKind};

const SHAPE_HINT: &str = r#"a request looks like {"state": "...", "questions": {"urgent": {"type": "noul", "instructions": "Is it urgent?"}}}"#;

/// Upstream's request object: `state`, `questions`, and optionally `images` and `videos`.
///
/// An image is a path or a data URL. A video is a path, a data URL, or an array of images taken two a
/// second. Media is read when the request is answered, under its [`MediaPolicy`].
#[derive(Clone, Debug)]
pub struct Request {
    /// As the prompt shows it.
    pub(crate) state: String,
    pub(crate) media: Sources,
    questions: Vec<(String, Result<Question, QuestionError>)>,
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
        let questions = questions.map_err(misshapen)?;
        let questions = questions.into_iter().map(|(id, value)| (id, Question::parse(&value))).collect();
        let state = match take("state") {
            Json::String(text) if !text.is_empty() => text,
            Json::String(_) | Json::Null => "(empty)".into(),
            other if other.is_finite() => other.text(),
            _ => {
                return Err(Error::input("`state` holds a number that is not finite")
                    .with_hint("send null or a string in its place"));
            }
        };
        let media = Sources::parse(take("images"), take("videos"))?;
        // Upstream's clients name a model, and upstream ignores it.
        take("model");
        Ok(Self { state, media, questions, others: *fields })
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

    /// The questions' ids, in order.
    pub fn question_ids(&self) -> impl Iterator<Item = &str> {
        self.questions.iter().map(|(id, _)| id.as_str())
    }

    /// The questions that would fail as `invalid_question`, found without reading media or running anything.
    pub fn invalid_questions(&self) -> impl Iterator<Item = (&str, QuestionError)> {
        self.questions().filter_map(|(id, question)| Some((id, question.err()?)))
    }

    /// The top-level keys other than `state`, `questions`, `images`, `videos` and `model`.
    pub fn unknown_keys(&self) -> impl Iterator<Item = &str> {
        self.others.keys().map(String::as_str)
    }

    /// The value under one of [`Self::unknown_keys`], such as a label file's `gold`.
    pub fn extra(&self, key: &str) -> Option<serde_json::Value> {
        self.others.get(key).map(Json::to_value)
    }

    /// Beside media, a pad token spelled out in the text would be taken for one of the media's rows.
    pub(crate) fn questions(&self) -> impl Iterator<Item = (&str, Result<&Question, QuestionError>)> {
        let reserved: &[&str] = if self.media.is_empty() { &[] } else { &[IMAGE_PAD, VIDEO_PAD] };
        let spelled = move |text: &String| reserved.iter().find(|token| text.contains(**token));
        let in_state = spelled(&self.state);
        self.questions.iter().map(move |(id, question)| {
            let checked = question.as_ref().map_err(Clone::clone).and_then(|question| {
                let in_question =
                    || question.options.iter().chain([&question.instructions]).find_map(spelled);
                let Some(token) = in_state.or_else(in_question) else { return Ok(question) };
                let place = if in_state.is_some() { "state" } else { "question" };
                let message =
                    format!("the {place} spells out `{token}`, which is reserved when a request has media");
                Err(question.error(QuestionErrorKind::InvalidQuestion, message))
            });
            (id.as_str(), checked)
        })
    }
}

pub(crate) fn too_large() -> Error {
    Error::input(format!("the JSON text is over the limit of {}", text::size(MAX_REQUEST_BYTES as u64)))
        .with_hint("put one request on each line, and give large media as paths")
}
