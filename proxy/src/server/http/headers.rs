//! Rewrites the head of a message for the next hop.

use hyper::Uri;
use hyper::header::{CONNECTION, HeaderMap};
use hyper::http::uri::InvalidUri;

/// Headers that apply to one connection rather than to the message. hyper handles the framing headers itself.
const HOP_BY_HOP: [&str; 7] = [
    "connection",
    "proxy-connection",
    "keep-alive",
    "proxy-authorization",
    "proxy-authenticate",
    "te",
    "upgrade",
];

/// Removes the standard hop-by-hop headers, and the headers that the `Connection` header lists.
pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let mut listed = Vec::new();
    for value in headers.get_all(CONNECTION) {
        let Ok(names) = value.to_str() else { continue };
        listed.extend(names.split(',').map(|name| name.trim().to_lowercase()));
    }
    // The framing headers stay even if listed. Without them, the next hop could parse the body as another message.
    listed.retain(|name| name != "content-length" && name != "transfer-encoding");
    for name in listed.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

/// Builds a URI from `base` and the query of `original`.
pub fn with_query_of(base: &str, original: &Uri) -> Result<Uri, InvalidUri> {
    match original.query() {
        Some(query) => format!("{base}?{query}").parse(),
        None => base.parse(),
    }
}
