//! Forwarding of plain HTTP requests, and the handling of headers and responses that routes use too.

mod forward;
mod headers;
mod redact;
mod response;

pub use self::forward::forward_request;
pub use self::headers::{remove_hop_by_hop, with_query_of};
pub use self::redact::{decompressed_body, redact_response};
pub use self::response::{Body, error_response};
