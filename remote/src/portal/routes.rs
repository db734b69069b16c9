//! The local portal's routes and middleware.
//!
//! No route starts, reads or ends a session. Those operations are available only inside an encrypted channel.

use std::fmt::Display;
use std::sync::Arc;

use airlock_base::StateDir;
use airlock_control::caller::{Caller, LOCAL};
use airlock_control::protocol::Reply;
use airlock_control::remote_channel::{ChannelRequest, Purpose};
use airlock_control::{async_client, protocol};
use axum::Router;
use axum::extract::{Extension, RawQuery, Request, State, WebSocketUpgrade};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use tokio::sync::watch;

use super::browsers::SignedInBrowsers;
use super::credentials::{SUBPROTOCOL, bearer_token};
use super::one_time_link::is_user_navigation;
use super::origin::{Origin, check_origin};
use super::page;
use crate::channel::{Transport, TransportError};

const NOT_SIGNED_IN: (StatusCode, &str) =
    (StatusCode::UNAUTHORIZED, "Open the link that `airlock serve` printed last. Each link works once.\n");

/// The state that all handlers share.
pub struct Portal {
    pub state: StateDir,
    /// The portal's own process. Sessions that a browser starts get its environment.
    pub caller: Caller,
    /// `http` or `https`.
    pub scheme: &'static str,
    pub browsers: SignedInBrowsers,
}

type PortalState = State<Arc<Portal>>;

/// A request extension for a browser that has presented a valid secret.
#[derive(Clone)]
struct AuthenticatedBrowser {
    secret: String,
    /// `changed` completes when the browser is signed out.
    signed_out: watch::Receiver<()>,
}

pub fn router(portal: Arc<Portal>) -> Router {
    let api = Router::new()
        .route("/api/machine", get(machine_info))
        .route("/api/channel", get(open_channel))
        .route("/api/sign-out", post(sign_out))
        .route_layer(from_fn_with_state(portal.clone(), require_secret));
    page::static_files()
        .layer(from_fn_with_state(portal.clone(), require_cookie))
        .route("/", get(index))
        .merge(api)
        .layer(from_fn_with_state(portal.clone(), require_same_origin))
        .with_state(portal)
}

/// The outermost middleware. It also adds the security headers to every response.
async fn require_same_origin(State(portal): PortalState, request: Request, next: Next) -> Response {
    let (mut parts, body) = request.into_parts();
    let response = match check_origin(&parts, portal.scheme) {
        Ok(origin) => {
            parts.extensions.insert(origin);
            next.run(Request::from_parts(parts, body)).await
        }
        Err(error) => (StatusCode::FORBIDDEN, format!("{error}\n")).into_response(),
    };
    page::add_security_headers(response)
}

async fn require_cookie(State(portal): PortalState, request: Request, next: Next) -> Response {
    if !portal.browsers.has_valid_cookie(request.headers()) {
        return NOT_SIGNED_IN.into_response();
    }
    next.run(request).await
}

async fn require_secret(State(portal): PortalState, mut request: Request, next: Next) -> Response {
    let Some(secret) = bearer_token(request.headers()).map(str::to_owned) else {
        return NOT_SIGNED_IN.into_response();
    };
    let Some(signed_out) = portal.browsers.authenticate(&secret) else {
        return NOT_SIGNED_IN.into_response();
    };
    request.extensions_mut().insert(AuthenticatedBrowser { secret, signed_out });
    next.run(request).await
}

/// Serves the page to a browser that has the one-time link's token or a valid cookie.
async fn index(
    State(portal): PortalState,
    method: Method,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> Response {
    let sign_in = match query_parameter(query.as_deref(), "token") {
        Some(token) if is_user_navigation(&method, &headers) => portal.browsers.sign_in(&token),
        _ => Ok(None),
    };
    match sign_in {
        Ok(None) if !portal.browsers.has_valid_cookie(&headers) => NOT_SIGNED_IN.into_response(),
        Ok(credentials) => page::index(credentials, None).unwrap_or_else(service_unavailable),
        Err(error) => service_unavailable(error),
    }
}

async fn machine_info(State(portal): PortalState) -> Response {
    match async_client::request(&portal.state, &protocol::Request::MachineInfo).await {
        Ok(Reply::Json(json)) => ([(CONTENT_TYPE, "application/json")], json).into_response(),
        Ok(Reply::Refused(message)) => service_unavailable(message),
        Ok(_) => service_unavailable(TransportError::DaemonClosed),
        Err(error) => service_unavailable(error),
    }
}

async fn sign_out(
    State(portal): PortalState,
    Extension(browser): Extension<AuthenticatedBrowser>,
) -> StatusCode {
    portal.browsers.sign_out(&browser.secret);
    StatusCode::NO_CONTENT
}

/// Upgrades to a WebSocket that carries one channel, until the channel ends or the browser is signed out.
async fn open_channel(
    State(portal): PortalState,
    Extension(Origin(origin)): Extension<Origin>,
    Extension(mut browser): Extension<AuthenticatedBrowser>,
    RawQuery(query): RawQuery,
    upgrade: WebSocketUpgrade,
) -> Response {
    let purpose_name = query_parameter(query.as_deref(), "purpose");
    let session = query_parameter(query.as_deref(), "session");
    let purpose = match Purpose::from_browser_query(purpose_name.as_deref(), session) {
        Ok(purpose) => purpose,
        Err(error) => return (StatusCode::BAD_REQUEST, format!("{error}\n")).into_response(),
    };
    let request = ChannelRequest {
        caller: portal.caller.clone(),
        user: LOCAL.to_owned(),
        origin,
        purpose,
        relayed: None,
    };
    Transport::accept_websocket(upgrade.protocols([SUBPROTOCOL]), async move |transport| {
        tokio::select! {
            () = forward_to_daemon(&portal.state, request, transport) => {}
            _ = browser.signed_out.changed() => {}
        }
    })
}

async fn forward_to_daemon(state: &StateDir, request: ChannelRequest, mut transport: Transport) {
    let request = protocol::Request::OpenChannel(Box::new(request));
    let close_reason = match async_client::open(state, &request).await {
        Ok(mut daemon) => match transport.forward(&mut daemon).await {
            Ok(_) => String::new(),
            Err(error) => error.to_string(),
        },
        Err(error) => error.to_string(),
    };
    transport.close(&close_reason).await;
}

fn query_parameter(query: Option<&str>, name: &str) -> Option<String> {
    let (_, value) = url::form_urlencoded::parse(query?.as_bytes()).find(|(key, _)| key == name)?;
    Some(value.into_owned())
}

fn service_unavailable(error: impl Display) -> Response {
    (StatusCode::SERVICE_UNAVAILABLE, error.to_string()).into_response()
}
