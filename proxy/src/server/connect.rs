//! The HTTP front end: one `CONNECT` request, then a tunnel or a refusal that explains itself.

use std::convert::Infallible;
use std::io;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::{Failure, Proxy, Upstream};
use crate::{Decision, DecisionLog, Network, Refusal, Target, Verdict, Via};

const MAX_HEADER_BYTES: usize = 16 << 10;
const HEADER_TIME: Duration = Duration::from_secs(10);

impl<N: Network, L: DecisionLog> Proxy<N, L> {
    pub(super) async fn serve_http(&self, client: TcpStream) -> io::Result<()> {
        let opened = Mutex::new(None);
        let service = service_fn(|request| {
            let opened = &opened;
            Box::pin(async move {
                Ok::<_, Infallible>(match self.answer(&request).await {
                    Ok(upstream) => {
                        *opened.lock().unwrap_or_else(PoisonError::into_inner) = Some(upstream);
                        Response::default()
                    }
                    Err(refusal) => *refusal,
                })
            })
        });
        let served = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIME)
            .max_buf_size(MAX_HEADER_BYTES)
            // A client may send all it has, and close its side, before the answer comes.
            .half_close(true)
            .serve_connection(TokioIo::new(client), service)
            .without_shutdown()
            .await;
        let (client, early) = match served {
            Ok(parts) => (parts.io.into_inner(), parts.read_buf),
            Err(error) if error.is_parse() => return self.record_refusal(None, Refusal::Malformed).await,
            Err(error) => return Err(io::Error::other(error)),
        };
        let upstream = opened.lock().unwrap_or_else(PoisonError::into_inner).take();
        let Some(mut upstream) = upstream else { return Ok(()) };
        upstream.stream.write_all(&early).await?;
        drop(early);
        self.tunnel(&client, &upstream).await
    }

    async fn answer(&self, request: &Request<Incoming>) -> Result<Upstream, Box<Response<Full<Bytes>>>> {
        let uri = request.uri();
        let is_connect = request.method() == Method::CONNECT;
        let target: Option<Target> = match uri.host() {
            Some(host) if !is_connect => format!("{host}:{}", uri.port_u16().unwrap_or(80)).parse().ok(),
            _ => uri.to_string().parse().ok(),
        };
        let failure = match &target {
            Some(target) if is_connect => match self.open(target, Via::Proxy).await {
                Ok(upstream) => return Ok(upstream),
                Err(failure) => failure,
            },
            other => {
                let refusal = match other {
                    Some(target) => self.rules.current().route(target).err().unwrap_or(Refusal::NotConnect),
                    None => Refusal::Malformed,
                };
                let recorded = self.record_refusal(target.clone(), refusal.clone()).await;
                recorded.map_or_else(Failure::Unlogged, |()| Failure::Refused(refusal))
            }
        };
        Err(Box::new(respond(&failure, target.as_ref(), self.rules.allow_command())))
    }

    async fn record_refusal(&self, target: Option<Target>, refusal: Refusal) -> io::Result<()> {
        self.log.record(Decision { target, via: Via::Proxy, verdict: Verdict::Deny(refusal) }).await
    }
}

fn respond(failure: &Failure, target: Option<&Target>, allow_command: Option<&str>) -> Response<Full<Bytes>> {
    let (status, text) = match failure {
        Failure::Refused(refusal) => (refusal.status(), refusal.explain(target, allow_command)),
        Failure::Unreachable(error) => {
            (StatusCode::BAD_GATEWAY, format!("the host is allowed, but unreachable: {error}"))
        }
        Failure::Unlogged(error) => (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("no connection is made while the audit log fails: {error}"),
        ),
    };
    let mut response = Response::new(Full::from(format!("airlock: {text}\n")));
    *response.status_mut() = status;
    // Most clients show a refused tunnel's status line, and drop its body.
    if let (Failure::Refused(Refusal::NotListed), Some(Target { host, .. }), Some(command)) =
        (failure, target, allow_command)
        && let Ok(phrase) =
            ReasonPhrase::try_from(format!("Forbidden (to allow it, run outside: {command} {host})"))
    {
        response.extensions_mut().insert(phrase);
    }
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}
