//! The three routes, and a request's way from its connection to the model.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Instant, UNIX_EPOCH};

use axum::body::{Body, HttpBody};
use axum::extract::{Request as HttpRequest, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::any;
use axum::{Extension, Router};
use d3pack_base::text;
use d3pack_runtime::QuestionErrorKind::{InvalidQuestion, MaxLengthExceeded};
use d3pack_runtime::{Cancellation, MediaPolicy, Model, Request};
use http_body_util::BodyExt;
use tokio::sync::{Mutex, Semaphore};
use tokio::{task, time};

use crate::access_log::Visit;
use crate::connections::Connection;
use crate::description::Description;
use crate::refusal::{Refusal, detail, internal_error, json_reply};
use crate::{Key, Schema, Settings, origin, standard, upstream};

const HEALTH: &str = "/health";
const MODELS: &str = "/v1/models";
const SYSTEM_ONE: &str = "/v1/systemone";
const ROUTES: [(&str, Method); 3] =
    [(HEALTH, Method::GET), (MODELS, Method::GET), (SYSTEM_ONE, Method::POST)];

/// The model: it gives a request's response as JSON text, and the tokens that it read.
pub type Answerer = Box<dyn FnMut(&Request) -> Result<(String, usize), Refusal> + Send>;

pub fn answerer(mut model: Model, schema: Schema) -> Answerer {
    let is_standard = schema != Schema::Upstream;
    let refused: &[_] = if is_standard { &[InvalidQuestion, MaxLengthExceeded] } else { &[InvalidQuestion] };
    Box::new(move |request| match model.answer_unless(request, refused).map_err(Refusal::Failed)? {
        Ok(response) if is_standard && response.has_errors() => Err(Refusal::Questions(
            response.answers.into_iter().filter_map(|(id, answer)| Some((id, answer.err()?))).collect(),
        )),
        Ok(mut response) => {
            // The standard's answers have no other keys.
            response.tuned.take_if(|_| is_standard);
            Ok((
                serde_json::to_string(&response).expect("a response has only string keys"),
                response.input_tokens,
            ))
        }
        Err(failed) => {
            Err(Refusal::Questions(failed.into_iter().map(|(id, error)| (id.into(), error)).collect()))
        }
    })
}

struct Service {
    /// The wait for this fair lock is the queue. A request whose client has gone is dropped, and so leaves it.
    answerer: Arc<Mutex<Answerer>>,
    /// One for each body in memory.
    slots: Arc<Semaphore>,
    description: Description,
    settings: Settings,
    /// It starts from the time, so that a restart repeats no id.
    next_id: AtomicU64,
}

type Shared = State<Arc<Service>>;

pub fn router(answerer: Answerer, description: Description, settings: Settings) -> Router {
    let answerer = Arc::new(Mutex::new(answerer));
    let slots = Arc::new(Semaphore::new(settings.queue + 1));
    let next_id = AtomicU64::new(UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64);
    let service = Arc::new(Service { answerer, slots, description, settings, next_id });
    Router::new()
        .route(
            HEALTH,
            any(async |State(service): Shared| json_reply(service.description.health().to_string())),
        )
        .route(MODELS, any(async |State(service): Shared| json_reply(service.description.models.to_string())))
        .route(SYSTEM_ONE, any(system_one))
        .layer(from_fn_with_state(Arc::clone(&service), gate))
        .layer(from_fn_with_state(Arc::clone(&service), identify))
        .with_state(service)
}

/// Gives each request an id, and its line in the log.
async fn identify(State(service): Shared, mut request: HttpRequest, next: Next) -> Response {
    let id = format!("{:016x}", service.next_id.fetch_add(1, Ordering::Relaxed));
    let route = ROUTES.iter().map(|(path, _)| *path).find(|path| *path == request.uri().path());
    let visit = Arc::new(Visit::new(service.settings.access_log.clone(), id.clone(), route));
    request.extensions_mut().insert(Arc::clone(&visit));
    let response = next.run(request).await;
    visit.status.get_or_init(|| response.status().as_u16());
    ([("x-request-id", &id), ("x-typesafe-request-id", &id)], response).into_response()
}

/// Checks the path, the method and the key, in upstream's order, and then the origin. Axum's own checks would let `HEAD` in.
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
    if path != HEALTH && !service.settings.key.as_ref().is_none_or(bears) {
        let message = "the API key is missing or wrong; send `Authorization: Bearer KEY`";
        return closing(([(header::WWW_AUTHENTICATE, "Bearer")], detail(StatusCode::UNAUTHORIZED, message)));
    }
    if service.settings.key.is_none() && origin::is_another_site(request.headers()) {
        let message = "a web page of another site may not use a server that has no key; set DECISION_API_KEY";
        return closing(detail(StatusCode::FORBIDDEN, message));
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

async fn system_one(
    State(service): Shared,
    Extension(visit): Extension<Arc<Visit>>,
    Extension(Connection(client)): Extension<Connection>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let Settings { schema, body_bytes, timeout, deadline, .. } = service.settings;
    if body.size_hint().lower() > body_bytes as u64 {
        return closing(Refusal::TooLarge(body_bytes).reply(schema));
    }
    let Ok(permit) = Arc::clone(&service.slots).try_acquire_owned() else {
        return closing(Refusal::QueueFull.reply(schema));
    };
    let bytes = match time::timeout(timeout, read_body(body, &service.settings)).await {
        Ok(Ok(bytes)) => bytes,
        Ok(Err(refusal)) => return closing(refusal),
        Err(_) => {
            let message = format!("the body did not arrive within {}", text::duration(timeout));
            return closing(detail(StatusCode::REQUEST_TIMEOUT, message));
        }
    };
    visit.queued.get_or_init(Instant::now);
    let stop = CancelOnDrop(Cancellation::default());
    let cancellation = stop.0.clone();
    let answer = async {
        // Parsing waits its turn too: parsed JSON can be many times the size of its text.
        let mut answerer = Arc::clone(&service.answerer).lock_owned().await;
        let work = task::spawn_blocking(move || {
            let _permit = permit;
            visit.started.get_or_init(Instant::now);
            let (response, tokens) = answerer(
                &service.parse(&headers, bytes)?.with_cancellation(cancellation).with_client(client),
            )?;
            visit.input_tokens.get_or_init(|| tokens);
            Ok::<_, Refusal>(json_reply(response))
        });
        // The panic hook has already printed the cause.
        work.await.unwrap_or_else(|_| Ok(internal_error("a request ended in a panic")))
    };
    let outcome = match deadline {
        Some(deadline) => time::timeout(deadline, answer).await.unwrap_or(Err(Refusal::Late(deadline))),
        None => answer.await,
    };
    outcome.unwrap_or_else(|refusal| refusal.reply(schema))
}

/// A handler ends at its deadline, and is dropped when its client leaves. Either must stop the model.
struct CancelOnDrop(Cancellation);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl Service {
    fn parse(&self, headers: &HeaderMap, body: Vec<u8>) -> Result<Request, Refusal> {
        let request = match self.settings.schema {
            Schema::Upstream => upstream::parse(body)?,
            Schema::Standard { .. } => {
                standard::parse(headers, body, self.settings.body_bytes, self.description.shares_state)?
            }
        };
        Ok(request.with_media_policy(MediaPolicy::DataUrls))
    }
}

async fn read_body(mut body: Body, settings: &Settings) -> Result<Vec<u8>, Response> {
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        let frame = frame
            .map_err(|_| (StatusCode::BAD_REQUEST, "the body is cut off or badly framed").into_response())?;
        let data = frame.into_data().unwrap_or_default();
        if bytes.len() + data.len() > settings.body_bytes {
            return Err(Refusal::TooLarge(settings.body_bytes).reply(settings.schema));
        }
        bytes.extend_from_slice(&data);
    }
    Ok(bytes)
}

/// For a reply given before the body was read, after which the next request cannot be found.
fn closing(reply: impl IntoResponse) -> Response {
    ([(header::CONNECTION, "close")], reply).into_response()
}
