//! Removes secrets from a response: from its headers, from its body while that streams, and from its trailers.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use async_compression::tokio::bufread::{GzipDecoder, ZlibDecoder};
use bytes::Bytes;
use futures_util::TryStreamExt;
use http_body_util::{BodyExt, StreamBody};
use hyper::Response;
use hyper::body::{Body as _, Frame};
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, HeaderMap, HeaderValue, TRANSFER_ENCODING};
use tokio::io::AsyncRead;
use tokio_util::io::{ReaderStream, StreamReader};

use super::response::Body;
use crate::server::error::BadResponse;
use crate::server::owner::Redactor;

const DECOMPRESSED_CHUNK_SIZE: usize = 32 << 10;

/// Fails if the body is compressed in an unsupported format, because such a body could hide a secret.
pub fn redact_response(response: Response<Body>, mut redactor: impl Redactor) -> io::Result<Response<Body>> {
    let (mut head, body) = response.into_parts();
    // The extensions hold unredacted text from the server: its reason phrase, and its spelling of each header name.
    head.extensions.clear();
    let encodings = compression_encodings(&head.headers);
    head.headers = redact_headers(&head.headers, &mut redactor);
    head.headers.remove(TRANSFER_ENCODING);
    if body.is_end_stream() {
        return Ok(Response::from_parts(head, body));
    }
    // The body is sent decompressed, and redaction changes its length.
    head.headers.remove(CONTENT_LENGTH);
    head.headers.remove(CONTENT_ENCODING);
    let body = RedactedBody { inner: Some(decompress(body, &encodings)?), trailers: None, redactor };
    Ok(Response::from_parts(head, body.boxed_unsync()))
}

/// The body of `response`. Fails if it is compressed in an unsupported format.
pub fn decompressed_body(response: Response<Body>) -> io::Result<Body> {
    let encodings = compression_encodings(response.headers());
    Ok(decompress(response.into_body(), &encodings)?)
}

/// The content and transfer encodings that change the bytes of the body, in lower case.
fn compression_encodings(headers: &HeaderMap) -> Vec<String> {
    let mut encodings = Vec::new();
    for value in headers.get_all(CONTENT_ENCODING).iter().chain(headers.get_all(TRANSFER_ENCODING)) {
        for item in String::from_utf8_lossy(value.as_bytes()).split(',') {
            let encoding = item.trim().to_ascii_lowercase();
            if !matches!(encoding.as_str(), "" | "identity" | "chunked") {
                encodings.push(encoding);
            }
        }
    }
    encodings
}

fn decompress(body: Body, encodings: &[String]) -> Result<Body, BadResponse> {
    match encodings {
        [] => Ok(body),
        [encoding] if encoding == "gzip" || encoding == "x-gzip" => {
            let mut decoder = GzipDecoder::new(StreamReader::new(body.into_data_stream()));
            decoder.multiple_members(true);
            Ok(body_from_reader(decoder))
        }
        [encoding] if encoding == "deflate" => {
            Ok(body_from_reader(ZlibDecoder::new(StreamReader::new(body.into_data_stream()))))
        }
        _ => Err(BadResponse::UnsupportedEncoding),
    }
}

fn body_from_reader(reader: impl AsyncRead + Send + 'static) -> Body {
    StreamBody::new(ReaderStream::with_capacity(reader, DECOMPRESSED_CHUNK_SIZE).map_ok(Frame::data))
        .boxed_unsync()
}

/// Redacts the value of each header, and drops any header whose name contains a secret.
fn redact_headers(headers: &HeaderMap, redactor: &mut impl Redactor) -> HeaderMap {
    let mut redacted = HeaderMap::new();
    for (name, value) in headers {
        let name_bytes = name.as_str().as_bytes();
        if redactor.redact(name_bytes, true) != name_bytes {
            continue;
        }
        if let Ok(value) = HeaderValue::from_bytes(&redactor.redact(value.as_bytes(), true)) {
            redacted.append(name, value);
        }
    }
    redacted
}

struct RedactedBody<R> {
    /// `None` once all data has been read.
    inner: Option<Body>,
    /// The unredacted trailers, kept until the last data has been sent.
    trailers: Option<HeaderMap>,
    redactor: R,
}

impl<R: Redactor> hyper::body::Body for RedactedBody<R> {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Self { inner, trailers, redactor } = self.get_mut();
        while let Some(body) = inner {
            // Yield to other tasks regularly. A small response can decompress to so much data that this loop would
            // otherwise starve every other session.
            let budget = ready!(tokio::task::coop::poll_proceed(context));
            let frame = ready!(Pin::new(body).poll_frame(context)).transpose()?;
            budget.made_progress();
            let output = match frame.map(Frame::into_data) {
                Some(Ok(data)) => redactor.redact(&data, false),
                Some(Err(last_frame)) => {
                    *trailers = last_frame.into_trailers().ok();
                    *inner = None;
                    redactor.redact(&[], true)
                }
                None => {
                    *inner = None;
                    redactor.redact(&[], true)
                }
            };
            if !output.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(output.into()))));
            }
        }
        Poll::Ready(trailers.take().map(|trailers| Ok(Frame::trailers(redact_headers(&trailers, redactor)))))
    }
}
