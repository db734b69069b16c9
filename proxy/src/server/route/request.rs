//! Checks a request on a route, and rewrites it so that the server cannot interpret it differently than the checks did.

use hyper::header::{
    ACCEPT_ENCODING, COOKIE, HOST, HeaderMap, HeaderName, HeaderValue, RANGE, SEC_WEBSOCKET_EXTENSIONS, TE,
};
use hyper::{Request, Version};

use super::websocket;
use crate::hosts::{HTTP_PORT, HTTPS_PORT, Target};
use crate::rules::{Admission, Refusal, Route};
use crate::server::error::ProxyError;
use crate::server::http::{remove_hop_by_hop, with_query_of};

/// `TRACE` and `TRACK` echo the request with its credentials. `CONNECT` would open a tunnel that is not inspected.
const FORBIDDEN_METHODS: [&str; 3] = ["TRACE", "TRACK", "CONNECT"];

/// Some servers let these headers replace the method, the path or the host.
const OVERRIDE_HEADERS: [&str; 10] = [
    "x-original-method",
    "x-forwarded-method",
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
    "x-forwarded-host",
    "x-host",
    "forwarded",
];

/// Some servers let these query parameters replace the method.
const OVERRIDE_PARAMETERS: [&str; 2] = ["_method", "$httpmethod"];

/// Checks `request` against `route`, and gives it an absolute URI and the headers for the server.
pub fn check_and_rewrite<'a, B>(
    request: &mut Request<B>,
    target: &Target,
    route: &'a Route,
) -> Result<Admission<'a>, ProxyError> {
    check_host(request, target)?;
    if is_ambiguous(request) {
        return Err(Refusal::Ambiguous.into());
    }
    let admission = if route.services.entries.is_empty() {
        let path = route.requests.check_request(request.method().as_str(), request.uri().path())?;
        Admission { path, credentials: &route.credentials, push: None }
    } else {
        route.services.admit(request, &route.requests, &route.credentials)?.ok_or(Refusal::Ambiguous)?
    };
    let (scheme, default_port) =
        if route.is_plain_http { ("http", HTTP_PORT) } else { ("https", HTTPS_PORT) };
    let authority = Target { host: route.host.clone(), port: target.port }.authority(default_port);
    let uri = with_query_of(&format!("{scheme}://{authority}{}", admission.path), request.uri())
        .map_err(|_| Refusal::Malformed)?;

    let is_websocket = websocket::is_requested(request);
    rewrite_headers(request.headers_mut(), route)?;
    if is_websocket {
        websocket::add_upgrade_headers(request.headers_mut());
    }
    *request.uri_mut() = uri;
    // The pool upgrades the request to HTTP/2 if the server supports that.
    *request.version_mut() = Version::HTTP_11;
    Ok(admission)
}

fn rewrite_headers(headers: &mut HeaderMap, route: &Route) -> Result<(), Refusal> {
    let accepts_trailers = headers.get(TE).is_some_and(|value| value == "trailers");
    remove_hop_by_hop(headers);
    if accepts_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    // The pool sets `Host` from the URI.
    headers.remove(HOST);
    // Responses and WebSocket frames are searched for secrets, so they must not be compressed in an unknown way.
    if route.sends_secrets() {
        let encoding = if wants_gzip(headers, route) { "gzip" } else { "identity" };
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static(encoding));
    }
    headers.remove(SEC_WEBSOCKET_EXTENSIONS);
    join_cookies(headers)
}

/// A registry's index is many times smaller with gzip, which the proxy decodes unless only a range is sent.
fn wants_gzip(headers: &HeaderMap, route: &Route) -> bool {
    let accepted = headers.get(ACCEPT_ENCODING).and_then(|value| value.to_str().ok());
    !route.services.entries.is_empty()
        && !headers.contains_key(RANGE)
        && accepted.is_some_and(|list| list.split(',').any(|encoding| encoding.trim() == "gzip"))
}

/// An HTTP/2 client may send several `Cookie` headers, but an HTTP/1.1 server accepts only one.
fn join_cookies(headers: &mut HeaderMap) -> Result<(), Refusal> {
    let cookies: Vec<&[u8]> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1 {
        let joined = HeaderValue::from_bytes(&cookies.join(&b"; "[..])).map_err(|_| Refusal::Malformed)?;
        headers.insert(COOKIE, joined);
    }
    Ok(())
}

/// Requires the URI and every `Host` header to name `target`. One server may serve many hosts, and would pass the
/// credential to whichever host the request names.
fn check_host<B>(request: &Request<B>, target: &Target) -> Result<(), Refusal> {
    let in_headers = request.headers().get_all(HOST).iter().map(HeaderValue::as_bytes);
    let in_uri = request.uri().authority().map(|authority| authority.as_str().as_bytes());
    for authority in in_headers.chain(in_uri) {
        match Target::from_authority(&String::from_utf8_lossy(authority), target.port) {
            Ok(requested) if requested.host.is_same(&target.host) && requested.port == target.port => {}
            _ => return Err(Refusal::OtherHost),
        }
    }
    Ok(())
}

fn is_ambiguous<B>(request: &Request<B>) -> bool {
    let method = request.method().as_str();
    FORBIDDEN_METHODS.iter().any(|forbidden| method.eq_ignore_ascii_case(forbidden))
        || request.headers().keys().any(is_override_header)
        || request.uri().query().is_some_and(has_override_parameter)
        || !request.uri().path().starts_with('/')
}

/// Some servers treat `_` and `.` in a header name like `-`.
fn is_override_header(name: &HeaderName) -> bool {
    OVERRIDE_HEADERS.contains(&name.as_str().replace(['_', '.'], "-").as_str())
}

fn has_override_parameter(query: &str) -> bool {
    // Some servers also separate parameters with `;`.
    let query = query.replace(';', "&");
    url::form_urlencoded::parse(query.as_bytes())
        .any(|(name, _)| OVERRIDE_PARAMETERS.contains(&normalize_parameter_name(&name).as_str()))
}

/// Normalizes a name as PHP does, and converts it to lower case. PHP skips leading spaces, stops at a NUL, and turns
/// `.` and `[` into `_`.
fn normalize_parameter_name(name: &str) -> String {
    let before_nul = name.trim_start().split('\0').next().unwrap_or_default();
    before_nul.replace(['.', '['], "_").to_lowercase()
}
