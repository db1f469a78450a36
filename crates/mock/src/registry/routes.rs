//! The paths of Confluent's REST API that serializers use.

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use serde_json::{Value, json};

use super::Shared;
use super::subjects::Content;

const MAX_REQUESTS_KEPT: usize = 100_000;
const MAX_BODY_BYTES: usize = 32 << 20;

const NO_SUBJECT: Refusal = Refusal(40401, "Subject not found");
const NO_VERSION: Refusal = Refusal(40402, "Version not found");
const NO_SCHEMA: Refusal = Refusal(40403, "Schema not found");
const INCOMPATIBLE: &str = "the subject takes no new versions";

type Answer = Result<Found, Refusal>;

struct Found(Value);

/// The API's error code, whose first three digits are the HTTP status, and a message.
struct Refusal(u16, &'static str);

impl IntoResponse for Found {
    fn into_response(self) -> Response {
        let media_type = [(CONTENT_TYPE, "application/vnd.schemaregistry.v1+json")];
        (media_type, self.0.to_string()).into_response()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(code, message) = self;
        let status = StatusCode::from_u16(if code > 999 { code / 100 } else { code });
        let body = Found(json!({"error_code": code, "message": message}));
        (status.unwrap_or(StatusCode::BAD_REQUEST), body).into_response()
    }
}

pub(super) fn all(state: Shared) -> Router {
    Router::new()
        .route("/schemas/ids/{id}", get(by_id))
        .route("/schemas/guids/{guid}", get(by_guid))
        .route("/subjects", get(subjects))
        .route("/subjects/{subject}", post(look_up))
        .route("/subjects/{subject}/versions", get(versions).post(register))
        .route("/subjects/{subject}/versions/{version}", get(version))
        .route("/compatibility/subjects/{subject}/versions", post(check))
        .route("/compatibility/subjects/{subject}/versions/latest", post(check))
        .fallback(async || Refusal(404, "HTTP 404 Not Found"))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn_with_state(state.clone(), admit))
        .with_state(state)
}

async fn admit(
    State(state): State<Shared>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    {
        let mut state = state.lock();
        if state.requests.len() < MAX_REQUESTS_KEPT {
            state.requests.push(format!("{} {}", request.method(), request.uri().path()));
        }
        if state.is_down {
            return Err(Refusal(503, "Service Unavailable"));
        }
        let given = request.headers().get(AUTHORIZATION);
        if state.login.as_ref().is_some_and(|wanted| given.is_none_or(|given| given != wanted)) {
            return Err(Refusal(401, "Unauthorized"));
        }
    }
    Ok(next.run(request).await)
}

async fn by_id(State(state): State<Shared>, Path(id): Path<String>) -> Answer {
    id.parse().ok().and_then(|id| state.lock().subjects.by_id(id)).map(Found).ok_or(NO_SCHEMA)
}

async fn by_guid(State(state): State<Shared>, Path(guid): Path<String>) -> Answer {
    guid.parse()
        .ok()
        .and_then(|guid| state.lock().subjects.by_guid(guid))
        .map(Found)
        .ok_or(NO_SCHEMA)
}

async fn subjects(State(state): State<Shared>) -> Found {
    Found(json!(state.lock().subjects.names()))
}

async fn versions(State(state): State<Shared>, Path(subject): Path<String>) -> Answer {
    let count = state.lock().subjects.count(&subject).ok_or(NO_SUBJECT)?;
    Ok(Found((1..=count).collect()))
}

async fn version(
    State(state): State<Shared>,
    Path((subject, version)): Path<(String, String)>,
) -> Answer {
    let subjects = &state.lock().subjects;
    let latest = subjects.count(&subject).ok_or(NO_SUBJECT)?;
    let version = match &*version {
        "latest" | "-1" => latest,
        number => number.parse().map_err(|_| Refusal(42202, "Invalid version"))?,
    };
    subjects.by_version(&subject, version).map(Found).ok_or(NO_VERSION)
}

async fn register(State(state): State<Shared>, Path(subject): Path<String>, body: Bytes) -> Answer {
    let (content, subjects) = (content_of(&body)?, &mut state.lock().subjects);
    let is_known = |reference: &Value| {
        let count = subjects.count(reference["subject"].as_str()?)?;
        Some(reference["version"].as_i64()? <= count as i64)
    };
    if content.references().iter().any(|reference| is_known(reference) != Some(true)) {
        return Err(Refusal(42201, "Invalid schema: a reference is not registered"));
    }
    if !subjects.accepts(&subject, &content) {
        return Err(Refusal(409, INCOMPATIBLE));
    }
    let id = subjects.add(&subject, content);
    subjects.by_id(id).map(Found).ok_or(NO_SCHEMA)
}

async fn look_up(State(state): State<Shared>, Path(subject): Path<String>, body: Bytes) -> Answer {
    let (content, subjects) = (content_of(&body)?, &state.lock().subjects);
    subjects.count(&subject).ok_or(NO_SUBJECT)?;
    let version = subjects.version_of(&subject, &content);
    version.and_then(|version| subjects.by_version(&subject, version)).map(Found).ok_or(NO_SCHEMA)
}

async fn check(State(state): State<Shared>, Path(subject): Path<String>, body: Bytes) -> Answer {
    let is_compatible = state.lock().subjects.accepts(&subject, &content_of(&body)?);
    let messages = Vec::from_iter((!is_compatible).then_some(INCOMPATIBLE));
    Ok(Found(json!({"is_compatible": is_compatible, "messages": messages})))
}

fn content_of(body: &[u8]) -> Result<Content, Refusal> {
    let request: Value = serde_json::from_slice(body).unwrap_or_default();
    let text = request["schema"].as_str().filter(|text| !text.trim().is_empty());
    let format = request["schemaType"].as_str().unwrap_or("AVRO");
    let references = request["references"].as_array().cloned().unwrap_or_default();
    Ok(Content::new(format, text.ok_or(Refusal(42201, "Empty schema"))?, references))
}
