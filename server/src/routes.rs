//! The three routes, and every way in which a request is refused.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::{Request as HttpRequest, State};
use axum::http::{Method, StatusCode, Uri, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::any;
use d3pack_base::{Error, Result, text};
use d3pack_runtime::{Failure, MediaPolicy, Model, Request};
use d3pack_terminal::Terminal;
use http_body_util::BodyExt;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};
use tokio::sync::{Mutex, Semaphore};
use tokio::{task, time};

use super::description::Description;
use super::key::Key;

const HEALTH: &str = "/health";
const MODELS: &str = "/v1/models";
const SYSTEM_ONE: &str = "/v1/systemone";
const ROUTES: [(&str, Method); 3] =
    [(HEALTH, Method::GET), (MODELS, Method::GET), (SYSTEM_ONE, Method::POST)];

/// The model: it gives a request's response as JSON text.
pub type Answerer = Box<dyn FnMut(&Request) -> Result<String, Refusal> + Send>;

/// Why a request gets no response.
pub enum Refusal {
    Failed(Failure),
    /// The message of each invalid question, by id.
    Invalid(Map<String, Value>),
}

pub fn answerer(mut model: Model) -> Answerer {
    Box::new(move |request| match model.answer_if_valid(request).map_err(Refusal::Failed)? {
        Ok(response) => Ok(serde_json::to_string(&response).expect("a response has only string keys")),
        Err(invalid) => Err(Refusal::Invalid(
            invalid.iter().map(|&(id, ref error)| (id.into(), error.to_string().into())).collect(),
        )),
    })
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Failed(Failure::Request(error))
    }
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// The requests that may wait behind the running one.
    pub queue: usize,
    pub body_bytes: usize,
    /// For a whole body to arrive.
    pub timeout: Duration,
}

struct Service {
    /// The wait for this fair lock is the queue. A request whose client has gone is dropped, and so leaves it.
    answerer: Arc<Mutex<Answerer>>,
    /// One for each body in memory.
    places: Arc<Semaphore>,
    description: Description,
    key: Option<Key>,
    limits: Limits,
}

type Shared = State<Arc<Service>>;

pub fn router(answerer: Answerer, description: Description, key: Option<Key>, limits: Limits) -> Router {
    let (answerer, places) = (Arc::new(Mutex::new(answerer)), Arc::new(Semaphore::new(limits.queue + 1)));
    let service = Arc::new(Service { answerer, places, description, key, limits });
    Router::new()
        .route(HEALTH, any(async |State(service): Shared| json_reply(service.description.health.to_string())))
        .route(MODELS, any(async |State(service): Shared| json_reply(service.description.models.to_string())))
        .route(SYSTEM_ONE, any(system_one))
        .layer(from_fn_with_state(Arc::clone(&service), gate))
        .with_state(service)
}

/// Checks the path, the method and the key, in upstream's order. Axum's own checks would let `HEAD` in.
async fn gate(State(service): Shared, request: HttpRequest, next: Next) -> Response {
    let path = request.uri().path();
    let Some((_, method)) = ROUTES.iter().find(|(known, _)| *known == path) else {
        return closing(unknown_path(request.uri()));
    };
    if request.method() != method {
        let refusal = detail(StatusCode::METHOD_NOT_ALLOWED, "Method Not Allowed");
        return closing(([(header::ALLOW, method.as_str())], refusal));
    }
    let bears =
        |key: &Key| request.headers().get(header::AUTHORIZATION).is_some_and(|value| key.matches(value));
    if path != HEALTH && !service.key.as_ref().is_none_or(bears) {
        let message = "the API key is missing or wrong; send `Authorization: Bearer KEY`";
        return closing(([(header::WWW_AUTHENTICATE, "Bearer")], detail(StatusCode::UNAUTHORIZED, message)));
    }
    next.run(request).await
}

fn unknown_path(uri: &Uri) -> Response {
    match ROUTES.iter().find(|(known, _)| *known == uri.path().trim_end_matches('/')) {
        Some((path, _)) => {
            let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
            Redirect::temporary(&format!("{path}{query}")).into_response()
        }
        None => detail(StatusCode::NOT_FOUND, "Not Found"),
    }
}

async fn system_one(State(service): Shared, body: Body) -> Response {
    let Limits { body_bytes, timeout, .. } = service.limits;
    if body.size_hint().lower() > body_bytes as u64 {
        return closing(too_large(body_bytes));
    }
    let Ok(place) = Arc::clone(&service.places).try_acquire_owned() else {
        let refusal = detail(StatusCode::SERVICE_UNAVAILABLE, "the queue is full; try again shortly");
        return closing(([(header::RETRY_AFTER, "1")], refusal));
    };
    let bytes = match time::timeout(timeout, read_body(body, body_bytes)).await {
        Ok(Ok(bytes)) => bytes,
        Ok(Err(refusal)) => return closing(refusal),
        Err(_) => {
            let message = format!("the body did not arrive within {}", text::duration(timeout));
            return closing(detail(StatusCode::REQUEST_TIMEOUT, message));
        }
    };
    // Parsing waits its turn too: parsed JSON can be many times the size of its text.
    let mut answerer = Arc::clone(&service.answerer).lock_owned().await;
    let work = task::spawn_blocking(move || {
        let _place = place;
        respond(&mut answerer, bytes)
    });
    // The panic hook has already printed the cause.
    work.await.unwrap_or_else(|_| internal_error("a request ended in a panic"))
}

async fn read_body(mut body: Body, limit: usize) -> Result<Vec<u8>, Response> {
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        let frame = frame
            .map_err(|_| (StatusCode::BAD_REQUEST, "the body is cut off or badly framed").into_response())?;
        let data = frame.into_data().unwrap_or_default();
        if bytes.len() + data.len() > limit {
            return Err(too_large(limit));
        }
        bytes.extend_from_slice(&data);
    }
    Ok(bytes)
}

fn respond(answerer: &mut Answerer, body: Vec<u8>) -> Response {
    match parse(body).map_err(Refusal::from).and_then(|request| answerer(&request)) {
        Ok(response) => json_reply(response),
        Err(Refusal::Invalid(messages)) => {
            detail(StatusCode::UNPROCESSABLE_ENTITY, json!({"invalid_questions": messages}))
        }
        Err(Refusal::Failed(Failure::Request(error))) => {
            detail(StatusCode::UNPROCESSABLE_ENTITY, with_hint(&error))
        }
        Err(Refusal::Failed(Failure::Model(error))) => internal_error(&with_hint(&error)),
    }
}

fn parse(body: Vec<u8>) -> Result<Request> {
    let text = String::from_utf8(body).map_err(|_| {
        Error::input("the body is not UTF-8").with_hint("send plain JSON, neither compressed nor multipart")
    })?;
    let request = Request::parse(&text)?;
    // The library reads Python's `NaN` and `Infinity`, and serde_json does not.
    serde_json::from_str::<IgnoredAny>(text.trim_start_matches('\u{feff}')).map_err(|cause| {
        Error::input(format!("not valid JSON: {cause}")).with_hint("send null in place of NaN or Infinity")
    })?;
    if let Some(field) = request.unknown_keys().next() {
        return Err(Error::input(format!("unknown field `{field}`")).with_hint(
            "send only `state`, `questions`, `images`, `videos`, `assets`, `long_context` and `model`",
        ));
    }
    Ok(request.with_media_policy(MediaPolicy::DataUrls))
}

fn with_hint(error: &Error) -> String {
    error.hint().map_or_else(|| error.to_string(), |hint| format!("{error} (hint: {hint})"))
}

fn json_reply(body: String) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}

fn detail(status: StatusCode, detail: impl Into<Value>) -> Response {
    (status, json_reply(json!({"detail": detail.into()}).to_string())).into_response()
}

fn too_large(limit: usize) -> Response {
    detail(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over this server's limit of {limit} bytes"))
}

/// For a reply given before the body was read, after which the next request cannot be found.
fn closing(reply: impl IntoResponse) -> Response {
    ([(header::CONNECTION, "close")], reply).into_response()
}

/// The cause may name the server's files, so it goes to the operator alone, even under `--quiet`.
fn internal_error(cause: &str) -> Response {
    Terminal::new(false).warn(&format!("answered 500: {cause}"));
    (StatusCode::INTERNAL_SERVER_ERROR, "Internal Server Error").into_response()
}
