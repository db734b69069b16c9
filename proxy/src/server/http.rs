//! The HTTP front end: a tunnel for `CONNECT`, a plain request passed on, or a refusal that explains itself.

use std::convert::Infallible;
use std::io;
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::forward::{Relayed, forward};
use super::{Failure, Proxy, REQUEST_TIME, Upstream};
use crate::{DecisionLog, Network, Refusal, Target, Via};

const MAX_HEADER_BYTES: usize = 16 << 10;

impl<N: Network, L: DecisionLog> Proxy<N, L> {
    pub(super) async fn serve_http(&self, client: TcpStream) -> io::Result<()> {
        let opened = Mutex::new(None);
        let service = service_fn(|request| {
            let opened = &opened;
            Box::pin(async move {
                let target = target_of(&request);
                let answer = self.answer(request, target.as_ref(), opened).await;
                let refuse = |failure| {
                    respond(&failure, target.as_ref(), self.rules.allow_command()).map(Either::Left)
                };
                Ok::<_, Infallible>(answer.unwrap_or_else(refuse))
            })
        });
        let served = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(REQUEST_TIME)
            .max_buf_size(MAX_HEADER_BYTES)
            // A client may send all it has, and close its side, before the answer comes.
            .half_close(true)
            .preserve_header_case(true)
            .serve_connection(TokioIo::new(client), service)
            .without_shutdown()
            .await;
        let (client, early) = match served {
            Ok(parts) => (parts.io.into_inner(), parts.read_buf),
            Err(error) if error.is_parse() => {
                self.refuse(None, Via::Proxy, Refusal::Malformed).await;
                return Ok(());
            }
            Err(error) => return Err(io::Error::other(error)),
        };
        let upstream = opened.lock().unwrap_or_else(PoisonError::into_inner).take();
        let Some(mut upstream) = upstream else { return Ok(()) };
        upstream.stream.write_all(&early).await?;
        drop(early);
        self.tunnel(&client, &upstream).await
    }

    /// Each request is judged by itself, also on a connection that is kept open. A tunnel is left in `opened`.
    async fn answer(
        &self,
        request: Request<Incoming>,
        target: Option<&Target>,
        opened: &Mutex<Option<Upstream>>,
    ) -> Result<Response<Either<Full<Bytes>, Relayed>>, Failure> {
        let Some(target) = target else {
            return Err(self.refuse(None, Via::Proxy, Refusal::Malformed).await);
        };
        if request.method() == Method::CONNECT {
            let upstream = self.open(target, Via::Proxy).await?;
            *opened.lock().unwrap_or_else(PoisonError::into_inner) = Some(upstream);
            return Ok(Response::new(Either::Left(Full::default())));
        }
        if request.uri().scheme_str() != Some("http") {
            let refusal = self.rules.current().admit(target).err().unwrap_or(Refusal::NotConnect);
            return Err(self.refuse(Some(target.clone()), Via::Proxy, refusal).await);
        }
        let answer = forward(request, self.open(target, Via::Proxy).await?, self.rules.clone()).await;
        Ok(answer.map_err(Failure::Unreachable)?.map(Either::Right))
    }
}

fn target_of(request: &Request<Incoming>) -> Option<Target> {
    let uri = request.uri();
    if request.method() == Method::CONNECT {
        return uri.to_string().parse().ok();
    }
    // A port that is no number must not pass for none.
    let host_and_port = uri.authority()?.as_str().rsplit('@').next()?;
    let usual = if uri.scheme_str() == Some("https") { 443 } else { 80 };
    if host_and_port == uri.host()? {
        format!("{host_and_port}:{usual}").parse()
    } else {
        host_and_port.parse()
    }
    .ok()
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
