//! Why a request gets no answers, and how each schema says so.

use std::time::Duration;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use d3pack_base::{Error, Fault, text};
use d3pack_runtime::{Failure, QuestionError, QuestionErrorKind};
use d3pack_terminal::Terminal;
use serde_json::{Map, Value, json};

use crate::Schema;

pub enum Refusal {
    Failed(Failure),
    /// Those that failed in a way that fails the request, by id.
    Questions(Vec<(String, QuestionError)>),
    /// A value that is not as the standard has it: its path, the kind of fault, and a message.
    Field(Vec<String>, &'static str, String),
    /// Over this many bytes.
    TooLarge(usize),
    /// This content encoding is not known.
    Encoding(String),
    QueueFull,
    Late(Duration),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Failed(Failure::Request(error))
    }
}

impl Refusal {
    /// For the value at `path` in the body.
    pub fn field(path: &[&str], kind: &'static str, message: impl Into<String>) -> Self {
        Self::Field(["body"].iter().chain(path).map(|&part| part.into()).collect(), kind, message.into())
    }

    pub fn reply(self, schema: Schema) -> Response {
        let is_standard = schema != Schema::Upstream;
        match self {
            // Its handler has gone, so this reaches nobody.
            Self::Failed(Failure::Model(error)) if error.fault() == Some(&Fault::Cancelled) => {
                StatusCode::GATEWAY_TIMEOUT.into_response()
            }
            Self::Failed(Failure::Model(error)) => internal_error(&with_hint(&error)),
            Self::Failed(Failure::Request(error)) if is_standard => {
                detail(StatusCode::BAD_REQUEST, with_hint(&error))
            }
            Self::Failed(Failure::Request(error)) => {
                detail(StatusCode::UNPROCESSABLE_ENTITY, with_hint(&error))
            }
            Self::Questions(failed) if is_standard => failed_questions(&failed),
            Self::Questions(failed) => {
                let messages =
                    Map::from_iter(failed.into_iter().map(|(id, error)| (id, error.to_string().into())));
                detail(StatusCode::UNPROCESSABLE_ENTITY, json!({"invalid_questions": messages}))
            }
            Self::Field(path, kind, message) => {
                detail(StatusCode::UNPROCESSABLE_ENTITY, json!([{"loc": path, "msg": message, "type": kind}]))
            }
            Self::TooLarge(limit) => detail(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("the body is over this server's limit of {limit} bytes"),
            ),
            Self::Encoding(name) => {
                let message =
                    format!("the content encoding {name:?} is not supported; use gzip, zstd or none");
                let reply = detail(StatusCode::UNSUPPORTED_MEDIA_TYPE, message);
                ([(header::ACCEPT_ENCODING, "gzip, zstd")], reply).into_response()
            }
            Self::QueueFull => {
                let status = StatusCode::from_u16(if is_standard { 529 } else { 503 })
                    .expect("both have three digits");
                ([(header::RETRY_AFTER, "1")], detail(status, "the queue is full; try again shortly"))
                    .into_response()
            }
            Self::Late(deadline) => {
                let time = text::duration(deadline);
                let message = format!("there was no answer within the deadline of {time}; ask less at once");
                detail(StatusCode::GATEWAY_TIMEOUT, message)
            }
        }
    }
}

/// The standard has no failed answer, so the first such question decides the status of the whole request.
fn failed_questions(failed: &[(String, QuestionError)]) -> Response {
    let (id, first) = &failed[0];
    match first.kind() {
        QuestionErrorKind::InvalidQuestion => {
            let invalid = failed.iter().filter(|(_, error)| error.kind() == first.kind()).map(|(id, error)| {
                json!({"loc": ["body", "questions", id], "msg": error.to_string(), "type": error.kind().code()})
            });
            detail(StatusCode::UNPROCESSABLE_ENTITY, Value::from_iter(invalid))
        }
        QuestionErrorKind::MaxLengthExceeded => {
            detail(StatusCode::BAD_REQUEST, format!("question {id:?}: {first}"))
        }
        _ => internal_error(&first.to_string()),
    }
}

fn with_hint(error: &Error) -> String {
    error.hint().map_or_else(|| error.to_string(), |hint| format!("{error} (hint: {hint})"))
}

pub fn json_reply(body: String) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}

pub fn detail(status: StatusCode, detail: impl Into<Value>) -> Response {
    (status, json_reply(json!({"detail": detail.into()}).to_string())).into_response()
}

/// The cause may name the server's files, so it goes to the operator alone, even under `--quiet`.
pub fn internal_error(cause: &str) -> Response {
    Terminal::new(false).warn(&format!("answered 500: {cause}"));
    (StatusCode::INTERNAL_SERVER_ERROR, "Internal Server Error").into_response()
}
