//! One question of a request, and the ways in which it can fail alone.

use std::fmt;

use d3pack_registry::bundle_config::CODES;
use serde::ser::{Serialize, SerializeStruct, Serializer};

use crate::json::Json;

const DEFAULT_INSTRUCTIONS: &str = "Choose the best matching option.";
const NOUL_SIDES: [(&str, &str); 2] = [("false", "No / false"), ("true", "Yes / true")];
const SCORE_LEVELS: std::ops::RangeInclusive<usize> = 2..=10;

/// Why one question has no answer. It serialises as upstream's `{"type", "error", "message", "reason"}`.
#[derive(Clone, Debug, PartialEq)]
pub struct QuestionError {
    /// The question's `type`, whatever it was.
    given_type: Box<serde_json::Value>,
    kind: QuestionErrorKind,
    reason: &'static str,
    message: String,
}

/// Upstream's `error` codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QuestionErrorKind {
    /// The question is malformed, or of a type that the model does not answer.
    InvalidQuestion,
    /// The prompt is longer than the model or its largest bucket takes.
    MaxLengthExceeded,
    /// The model's output is not a probability distribution.
    InvalidModelOutput,
}

impl QuestionErrorKind {
    /// The code as a response spells it.
    pub fn code(self) -> &'static str {
        match self {
            Self::InvalidQuestion => "invalid_question",
            Self::MaxLengthExceeded => "max_length_exceeded",
            Self::InvalidModelOutput => "invalid_model_output",
        }
    }

    fn usual_reason(self) -> &'static str {
        match self {
            Self::InvalidQuestion => "question_malformed",
            Self::MaxLengthExceeded => "question_tokens",
            Self::InvalidModelOutput => "model_output",
        }
    }
}

impl QuestionError {
    fn new(given_type: serde_json::Value, kind: QuestionErrorKind, message: String) -> Self {
        Self { given_type: Box::new(given_type), kind, reason: kind.usual_reason(), message }
    }

    /// The sort of failure.
    pub fn kind(&self) -> QuestionErrorKind {
        self.kind
    }

    /// Upstream's narrower code, such as `box_unsupported`.
    pub fn reason(&self) -> &'static str {
        self.reason
    }
}

impl fmt::Display for QuestionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for QuestionError {}

impl Serialize for QuestionError {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_struct("QuestionError", 4)?;
        object.serialize_field("type", &self.given_type)?;
        object.serialize_field("error", self.kind.code())?;
        object.serialize_field("message", &self.message)?;
        object.serialize_field("reason", self.reason)?;
        object.end()
    }
}

/// A question's type, with what its answer needs to name the options.
#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Noul,
    Choice { keys: Vec<String> },
    Score { legend: Vec<String> },
}

/// A valid question, with its parts as the prompt shows them.
#[derive(Clone, Debug)]
pub(crate) struct Question {
    pub kind: Kind,
    pub instructions: String,
    pub options: Vec<String>,
}

impl Question {
    pub fn parse(value: &Json) -> Result<Self, QuestionError> {
        let invalid =
            |given_type, message| QuestionError::new(given_type, QuestionErrorKind::InvalidQuestion, message);
        let Json::Object(fields) = value else {
            let message = format!("a question must be an object, not {}", value.sort());
            return Err(invalid(serde_json::Value::Null, message));
        };
        let field = |name: &str| fields.get(name).unwrap_or(&Json::Null);
        let (given_type, instructions, criteria) = (field("type"), field("instructions"), field("criteria"));
        let invalid = |message: String| invalid(given_type.to_value(), message);
        let unsupported = |reason| QuestionError {
            reason,
            ..invalid("this model answers only `choice`, `noul` and `score` questions".into())
        };
        let (kind, options) = match given_type.text().as_str() {
            "choice" => choice(criteria),
            "noul" => noul(criteria),
            "score" => score(criteria),
            "box" => return Err(unsupported("box_unsupported")),
            "track" => return Err(unsupported("track_unsupported")),
            _ => Err("`type` must be `choice`, `noul` or `score`".into()),
        }
        .map_err(invalid)?;
        if !(instructions.is_finite() && criteria.is_finite()) {
            return Err(invalid("the question holds a number that is not finite".into()));
        }
        let instructions =
            if instructions.is_falsy() { DEFAULT_INSTRUCTIONS.into() } else { instructions.text() };
        Ok(Self { kind, instructions, options })
    }

    pub fn error(&self, kind: QuestionErrorKind, message: String) -> QuestionError {
        let name = match self.kind {
            Kind::Noul => "noul",
            Kind::Choice { .. } => "choice",
            Kind::Score { .. } => "score",
        };
        QuestionError::new(name.into(), kind, message)
    }
}

fn choice(criteria: &Json) -> Result<(Kind, Vec<String>), String> {
    let Json::Object(entries) = criteria else {
        return Err(format!("a choice's `criteria` must be an object of options, not {}", criteria.sort()));
    };
    if !(1..=CODES).contains(&entries.len()) {
        return Err(format!("a choice needs 1 to {CODES} options, not {}", entries.len()));
    }
    if entries.contains_key("") {
        return Err("an option's key must not be empty".into());
    }
    let options = entries.iter().map(|(key, value)| match value {
        Json::Null => key.clone(),
        _ => format!("{key}: {}", value.text()),
    });
    Ok((Kind::Choice { keys: entries.keys().cloned().collect() }, options.collect()))
}

fn noul(criteria: &Json) -> Result<(Kind, Vec<String>), String> {
    let described = match criteria {
        Json::Null => None,
        Json::Object(entries) if entries.keys().all(|key| key == "false" || key == "true") => Some(entries),
        _ => return Err("a noul's `criteria` must be an object with no keys but `false` and `true`".into()),
    };
    let options = NOUL_SIDES.map(|(side, usual)| {
        let given = described.and_then(|entries| entries.get(side)).filter(|value| !value.is_falsy());
        given.map_or_else(|| usual.into(), Json::text)
    });
    Ok((Kind::Noul, options.into()))
}

fn score(criteria: &Json) -> Result<(Kind, Vec<String>), String> {
    let Json::Array(levels) = criteria else {
        return Err(format!("a score's `criteria` must be an array of levels, not {}", criteria.sort()));
    };
    if !SCORE_LEVELS.contains(&levels.len()) {
        let (least, most) = SCORE_LEVELS.into_inner();
        return Err(format!("a score needs {least} to {most} levels, not {}", levels.len()));
    }
    let options: Vec<_> = levels.iter().map(Json::text).collect();
    for (index, option) in options.iter().enumerate() {
        if option.is_empty() {
            return Err(format!("level {index} is empty"));
        }
        if let Some(first) = options[..index].iter().position(|earlier| earlier == option) {
            return Err(format!("levels {first} and {index} read the same"));
        }
    }
    Ok((Kind::Score { legend: levels.iter().map(Json::legend).collect() }, options))
}
