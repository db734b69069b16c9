//! A server's answer with the secrets taken out: of its headers, its body as that streams, and its trailers.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use async_compression::tokio::bufread::{GzipDecoder, ZlibDecoder};
use bytes::Bytes;
use futures_util::TryStreamExt;
use http_body_util::{BodyExt, StreamBody};
use hyper::Response;
use hyper::body::{Body as _, Frame};
use hyper::header::{
    CONTENT_ENCODING, CONTENT_LENGTH, HeaderMap, HeaderName, HeaderValue, TRANSFER_ENCODING,
};
use tokio::io::AsyncRead;
use tokio_util::io::{ReaderStream, StreamReader};

use super::failure::Body;
use crate::Redactor;

/// An answer in a coding that cannot be read is an error: it could hold anything.
pub fn redact_response(response: Response<Body>, mut redactor: impl Redactor) -> io::Result<Response<Body>> {
    let (mut head, body) = response.into_parts();
    // Among them are the server's reason phrase, and its own spelling of each header's name.
    head.extensions.clear();
    let codings =
        [codings(&head.headers, CONTENT_ENCODING), codings(&head.headers, TRANSFER_ENCODING)].concat();
    head.headers = redact_headers(&head.headers, &mut redactor);
    head.headers.remove(TRANSFER_ENCODING);
    if body.is_end_stream() {
        return Ok(Response::from_parts(head, body));
    }
    // Redaction changes the length.
    head.headers.remove(CONTENT_LENGTH);
    head.headers.remove(CONTENT_ENCODING);
    let body = match &codings[..] {
        [] => body,
        [only] if only == "gzip" || only == "x-gzip" => {
            let mut decoder = GzipDecoder::new(StreamReader::new(body.into_data_stream()));
            decoder.multiple_members(true);
            decoded(decoder)
        }
        [only] if only == "deflate" => decoded(ZlibDecoder::new(StreamReader::new(body.into_data_stream()))),
        _ => {
            return Err(io::Error::other(
                "it compressed its answer unasked, in a form that cannot be checked for secrets",
            ));
        }
    };
    Ok(Response::from_parts(head, Redacted { body: Some(body), trailers: None, redactor }.boxed_unsync()))
}

fn codings(headers: &HeaderMap, name: HeaderName) -> Vec<String> {
    let listed = headers.get_all(name).iter().flat_map(|value| value.as_bytes().split(|byte| *byte == b','));
    let codings = listed.map(|coding| String::from_utf8_lossy(coding).trim().to_ascii_lowercase());
    codings.filter(|coding| !["", "identity", "chunked"].contains(&coding.as_str())).collect()
}

fn decoded(decoder: impl AsyncRead + Send + 'static) -> Body {
    StreamBody::new(ReaderStream::with_capacity(decoder, 32 << 10).map_ok(Frame::data)).boxed_unsync()
}

/// A header whose very name holds a secret is left out.
fn redact_headers(headers: &HeaderMap, redactor: &mut impl Redactor) -> HeaderMap {
    let redact = |(name, value): (&HeaderName, &HeaderValue)| {
        let is_clean = redactor.redact(name.as_ref(), true) == name.as_str().as_bytes();
        let value = HeaderValue::from_bytes(&redactor.redact(value.as_bytes(), true)).ok()?;
        is_clean.then(|| (name.clone(), value))
    };
    headers.iter().filter_map(redact).collect()
}

struct Redacted<R> {
    /// `None` once it has ended.
    body: Option<Body>,
    trailers: Option<HeaderMap>,
    redactor: R,
}

impl<R: Redactor> hyper::body::Body for Redacted<R> {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Self { body, trailers, redactor } = self.get_mut();
        while let Some(open) = body {
            // A small answer can inflate to one that would keep this thread from every other session.
            let progress = ready!(tokio::task::coop::poll_proceed(context));
            let frame = ready!(Pin::new(open).poll_frame(context)).transpose()?;
            progress.made_progress();
            let output = match frame.map(Frame::into_data) {
                Some(Ok(data)) => redactor.redact(&data, false),
                last => {
                    (*body, *trailers) = (None, last.and_then(|frame| frame.err()?.into_trailers().ok()));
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
