//! The page's files, which the build has embedded, and the policy that the browser is to hold them to.

use std::io;

use axum::Router;
use axum::http::HeaderValue;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, SET_COOKIE};
use axum::response::{AppendHeaders, Html, IntoResponse, Response};
use axum::routing::get;
use url::form_urlencoded::Serializer;

use super::entry::{Pass, new_token};
use crate::Error;

macro_rules! built {
    ($name:literal) => {
        include_str!(concat!(env!("OUT_DIR"), "/page/", $name))
    };
}

/// Why the build made no page; empty if it did.
const MISSING: &str = built!("missing");
const INDEX: &str = include_str!("../../web/index.html");

/// Each one's path, type and content.
const FILES: [(&str, &str, &str); 3] = [
    ("/portal.js", "text/javascript; charset=utf-8", built!("portal.js")),
    ("/portal.css", "text/css; charset=utf-8", built!("portal.css")),
    ("/icon.svg", "image/svg+xml", include_str!("../../web/icon.svg")),
];

/// For every response that is not the page.
const NOTHING_ALLOWED: &str =
    "default-src 'none'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'";

pub fn check_built() -> Result<(), Error> {
    Some(MISSING).filter(|why| !why.is_empty()).map_or(Ok(()), |why| Err(Error::NoPortal(why)))
}

/// For every response that does not say otherwise.
const ALWAYS: [(&str, &str); 6] = [
    ("cache-control", "no-store"),
    ("content-security-policy", NOTHING_ALLOWED),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];

pub fn harden(mut response: Response) -> Response {
    for (name, value) in ALWAYS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

pub fn files<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.into_iter().fold(Router::new(), |files, (path, kind, content)| {
        files.route(path, get(move || async move { ([(CONTENT_TYPE, kind)], content) }))
    })
}

/// The page, with the pass of a browser that has just signed in. `roost` is `None` from the local portal, and otherwise the
/// address at which the page is to go on, or empty.
pub fn index(pass: Option<Pass>, roost: Option<&str>) -> io::Result<Response> {
    let (nonce, secret) = (new_token()?, pass.as_ref().map_or("", |pass| &pass.secret));
    let roost = roost
        .map_or_else(String::new, |next| Serializer::new(String::new()).append_pair("next", next).finish());
    let page = Html(INDEX.replace("$NONCE", &nonce).replace("$SECRET", secret).replace("$ROOST", &roost));
    let cookie = AppendHeaders(pass.map(|pass| (SET_COOKIE, pass.set_cookie)));
    Ok(([(CONTENT_SECURITY_POLICY, policy(&nonce))], cookie, page).into_response())
}

/// The nonce is for styles alone: those that the terminal makes, and a preview's. Frames are for previews that the user chooses to load.
fn policy(nonce: &str) -> String {
    format!(
        "{NOTHING_ALLOWED}; script-src 'self'; style-src 'self' 'nonce-{nonce}'; img-src 'self'; connect-src 'self'; \
         frame-src http: https:; require-trusted-types-for 'script'; trusted-types markdown"
    )
}
