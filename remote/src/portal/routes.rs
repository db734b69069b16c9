//! What the portal answers. No route starts, reads or ends a session: all of that is inside a channel.

use std::sync::Arc;

use airlock_control::caller::LOCAL;
use airlock_control::channel::{ask, open};
use airlock_control::protocol;
use airlock_control::protocol::Reply;
use airlock_control::purpose::{Carriage, Purpose};
use axum::Router;
use axum::extract::{Extension, RawQuery, Request, State, WebSocketUpgrade};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use tokio::sync::watch;

use super::entry::{SUBPROTOCOL, is_visit, secret};
use super::guard::Origin;
use super::{Portal, guard, page};
use crate::line::{DAEMON_GONE, Line};

const UNKNOWN: (StatusCode, &str) =
    (StatusCode::UNAUTHORIZED, "Open the link that `airlock serve` printed last. Each link works once.\n");

type Shared = State<Arc<Portal>>;

/// A browser that has shown its secret.
#[derive(Clone)]
struct Known {
    secret: String,
    presence: watch::Receiver<()>,
}

pub fn router(portal: Arc<Portal>) -> Router {
    let with_secret = Router::new()
        .route("/api/machine", get(machine))
        .route("/api/channel", get(channel))
        .route("/api/sign-out", post(sign_out))
        .route_layer(from_fn_with_state(portal.clone(), require_secret));
    page::files()
        .layer(from_fn_with_state(portal.clone(), require_cookie))
        .route("/", get(index))
        .merge(with_secret)
        .layer(from_fn_with_state(portal.clone(), defend))
        .with_state(portal)
}

async fn defend(State(portal): Shared, request: Request, next: Next) -> Response {
    let (mut head, body) = request.into_parts();
    page::harden(match guard::check(&head, portal.scheme) {
        Ok(origin) => {
            head.extensions.insert(origin);
            next.run(Request::from_parts(head, body)).await
        }
        Err(refusal) => (StatusCode::FORBIDDEN, format!("{refusal}\n")).into_response(),
    })
}

async fn require_cookie(State(portal): Shared, request: Request, next: Next) -> Response {
    if portal.entry.has_cookie(request.headers()) { next.run(request).await } else { UNKNOWN.into_response() }
}

async fn require_secret(State(portal): Shared, mut request: Request, next: Next) -> Response {
    let known = secret(request.headers()).and_then(|secret| {
        Some(Known { secret: secret.to_owned(), presence: portal.entry.presence(secret)? })
    });
    let Some(known) = known else { return UNKNOWN.into_response() };
    request.extensions_mut().insert(known);
    next.run(request).await
}

fn parameter(query: &Option<String>, wanted: &str) -> Option<String> {
    let mut pairs = url::form_urlencoded::parse(query.as_deref()?.as_bytes());
    pairs.find(|(name, _)| name == wanted).map(|(_, value)| value.into_owned())
}

fn failed(error: impl ToString) -> Response {
    (StatusCode::SERVICE_UNAVAILABLE, error.to_string()).into_response()
}

async fn index(
    State(portal): Shared,
    method: Method,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> Response {
    let token = parameter(&query, "token").filter(|_| is_visit(&method, &headers));
    match token.map_or(Ok(None), |token| portal.entry.redeem(&token)) {
        Ok(None) if !portal.entry.has_cookie(&headers) => UNKNOWN.into_response(),
        pass => pass.and_then(|pass| page::index(pass, None)).unwrap_or_else(failed),
    }
}

async fn machine(State(portal): Shared) -> Response {
    match ask(&portal.state, &protocol::Request::Machine).await {
        Ok(Reply::Json(json)) => ([(CONTENT_TYPE, "application/json")], json).into_response(),
        Ok(Reply::Refused(message)) => failed(message),
        Ok(_) => failed(DAEMON_GONE),
        Err(error) => failed(error),
    }
}

async fn sign_out(State(portal): Shared, Extension(known): Extension<Known>) -> StatusCode {
    portal.entry.sign_out(&known.secret);
    StatusCode::NO_CONTENT
}

async fn channel(
    State(portal): Shared,
    Extension(Origin(origin)): Extension<Origin>,
    Extension(Known { mut presence, .. }): Extension<Known>,
    RawQuery(query): RawQuery,
    upgrade: WebSocketUpgrade,
) -> Response {
    let purpose =
        match Purpose::of_page(parameter(&query, "purpose").as_deref(), parameter(&query, "session")) {
            Ok(purpose) => purpose,
            Err(refusal) => return (StatusCode::BAD_REQUEST, format!("{refusal}\n")).into_response(),
        };
    let carriage =
        Carriage { caller: portal.caller.clone(), user: LOCAL.to_owned(), origin, purpose, relayed: None };
    Line::accept(upgrade.protocols([SUBPROTOCOL]), async move |mut page| {
        let carrying = async {
            let reason = match open(&portal.state, &protocol::Request::Carry(Box::new(carriage))).await {
                Ok(mut daemon) => page.carry(&mut daemon).await.err().unwrap_or_default(),
                Err(error) => error.to_string(),
            };
            page.close(&reason).await;
        };
        tokio::select! {
            () = carrying => {}
            _ = presence.changed() => {}
        }
    })
}
