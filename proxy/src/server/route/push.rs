//! Reads and checks the commands at the start of a push over HTTP, before any of the request is forwarded.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use airlock_base::AbsPath;
use async_compression::tokio::bufread::GzipDecoder;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::Request;
use hyper::body::{Frame, Incoming};
use hyper::header::{CONTENT_ENCODING, HeaderMap, TRANSFER_ENCODING};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::io::StreamReader;

use crate::push::{GitAccess, InvalidPush, Push, PushParser};
use crate::server::error::ProxyError;
use crate::server::http::Body;

const COMMANDS_TIMEOUT: Duration = Duration::from_secs(30);
/// Limits what is buffered of a compressed body that yields no commands.
const MAX_BUFFERED_BYTES: u64 = 2 << 20;

/// Checks the pushes of one sandbox, one at a time, because each check holds a buffer, a thread and a git process.
pub struct PushChecker(Arc<Semaphore>);

impl PushChecker {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(1)))
    }

    /// Returns the part of the body that has been read, for [`prepend`].
    pub async fn check(
        &self,
        request: &mut Request<Incoming>,
        access: GitAccess,
        git_dirs: &[AbsPath],
    ) -> Result<Vec<u8>, ProxyError> {
        let failed = |error| ProxyError::InvalidPush(Arc::new(error));
        let turn =
            self.0.clone().acquire_owned().await.map_err(|error| failed(io::Error::other(error).into()))?;
        let mut start = Vec::new();
        let push = timeout(COMMANDS_TIMEOUT, read_commands(request, &mut start)).await;
        let push = push.unwrap_or_else(|elapsed| Err(InvalidPush::Io(elapsed.into()))).map_err(failed)?;
        let git_dirs = git_dirs.to_vec();
        let check = move || {
            // The check continues if the client disconnects, so the turn lasts until the thread ends.
            let _turn = turn;
            access.check(&push, &git_dirs).map_err(|refusal| ProxyError::PushRefused {
                report: push.rejection(&refusal).map(Bytes::from),
                refusal,
            })
        };
        tokio::task::spawn_blocking(check).await.map_err(|error| failed(InvalidPush::Io(error.into())))??;
        Ok(start)
    }
}

/// Appends the bytes that are taken from the body to `start`, as they were sent.
async fn read_commands(request: &mut Request<Incoming>, start: &mut Vec<u8>) -> Result<Push, InvalidPush> {
    let is_gzip = is_gzip(request.headers())?;
    let chunks = request.body_mut().into_data_stream().inspect_ok(|chunk| start.extend_from_slice(chunk));
    let body = StreamReader::new(chunks.map_err(io::Error::other)).take(MAX_BUFFERED_BYTES);
    let mut input: Pin<Box<dyn AsyncRead + Send>> =
        if is_gzip { Box::pin(GzipDecoder::new(body)) } else { Box::pin(body) };
    let mut parser = PushParser::default();
    loop {
        let mut header = [0; 4];
        input.read_exact(&mut header).await?;
        let Some(length) = parser.payload_length(header)? else { return Ok(parser.finish()) };
        let mut payload = vec![0; length];
        input.read_exact(&mut payload).await?;
        parser.add_payload(&payload)?;
    }
}

/// Any other encoding is refused, because the server would decode commands that were never checked.
fn is_gzip(headers: &HeaderMap) -> Result<bool, InvalidPush> {
    if headers.get_all(TRANSFER_ENCODING).iter().any(|encoding| encoding != "chunked") {
        return Err(InvalidPush::Malformed);
    }
    match headers.get_all(CONTENT_ENCODING).iter().collect::<Vec<_>>()[..] {
        [] => Ok(false),
        [encoding] if encoding == "gzip" || encoding == "x-gzip" => Ok(true),
        _ => Err(InvalidPush::Malformed),
    }
}

/// The whole body of a request of which `start` has been read already.
pub fn prepend(start: Vec<u8>, rest: Body) -> Body {
    if start.is_empty() {
        return rest;
    }
    let first = stream::iter([Ok(Frame::data(Bytes::from(start)))]);
    StreamBody::new(first.chain(BodyStream::new(rest))).boxed_unsync()
}
