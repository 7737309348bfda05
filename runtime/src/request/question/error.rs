//! The ways in which one question can fail alone.

use d3pack_base::Fault;
use serde::ser::{Serialize, SerializeStruct, Serializer};

/// Why one question has no answer. It serialises as upstream's `{"type", "error", "message", "reason"}`.
#[derive(Clone, Debug, PartialEq, derive_more::Display)]
#[display("{message}")]
pub struct QuestionError {
    /// The question's `type`, whatever it was.
    given_type: Box<serde_json::Value>,
    kind: QuestionErrorKind,
    reason: &'static str,
    message: String,
    fault: Option<Box<Fault>>,
}

/// Upstream's `error` codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[non_exhaustive]
#[strum(serialize_all = "snake_case")]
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
        self.into()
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
    pub(crate) fn new(
        given_type: serde_json::Value,
        kind: QuestionErrorKind,
        message: impl Into<String>,
    ) -> Self {
        Self {
            given_type: Box::new(given_type),
            kind,
            reason: kind.usual_reason(),
            message: message.into(),
            fault: None,
        }
    }

    /// With a narrower reason than its kind's usual one.
    pub(crate) fn because(self, reason: &'static str) -> Self {
        Self { reason, ..self }
    }

    pub(crate) fn with_fault(self, fault: Fault) -> Self {
        Self { fault: Some(fault.into()), ..self }
    }

    /// The cause with its facts, where there is more to it than [`Self::kind`].
    pub fn fault(&self) -> Option<&Fault> {
        self.fault.as_deref()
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
