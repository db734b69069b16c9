//! The HTTP front end: a tunnel for `CONNECT`, a plain request passed on, or a refusal that explains itself.

use std::convert::Infallible;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::{CONNECTION, PROXY_AUTHENTICATE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::decide::Opened;
use super::failure::{Body, Failure, respond};
use super::{Proxy, REQUEST_TIME};
use crate::{Network, Owner, Refusal, Target, Via};

const MAX_HEADER_BYTES: usize = 16 << 10;

impl<N: Network, O: Owner> Proxy<N, O> {
    /// With `failed`, the first request has been judged already, and only that answer is due.
    pub(super) async fn serve_http(
        self: &Arc<Self>,
        client: TcpStream,
        failed: Option<Failure>,
    ) -> io::Result<()> {
        let (opened, failed) = (Mutex::new(None), Mutex::new(failed));
        let service = service_fn(|request| {
            let (opened, failed) = (&opened, failed.lock().take());
            Box::pin(async move {
                let target = target_of(&request);
                let answer = match failed {
                    Some(failure) => Err(failure),
                    None => self.answer(request, target.as_ref(), opened).await,
                };
                let refuse = |failure| respond(&failure, target.as_ref(), self.rules.allow_command());
                Ok::<_, Infallible>(answer.unwrap_or_else(refuse))
            })
        });
        let watched = TcpStream::from_std(client.as_fd().try_clone_to_owned()?.into())?;
        let serving = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(REQUEST_TIME)
            .max_buf_size(MAX_HEADER_BYTES)
            // A client may send all it has, and close its side, before the answer comes.
            .half_close(true)
            .preserve_header_case(true)
            .serve_connection(TokioIo::new(client), service)
            .without_shutdown();
        // A client that has gone looks like one that has closed its side, until a probe draws a reset.
        let served = tokio::select! {
            served = serving => served,
            gone = watched.ready(Interest::ERROR) => return gone.map(drop),
        };
        drop(watched);
        let (client, early) = match served {
            Ok(parts) => (parts.io.into_inner(), parts.read_buf),
            Err(error) if error.is_parse() => {
                self.refuse(None, Via::Proxy, Refusal::Malformed).await;
                return Ok(());
            }
            Err(error) => return Err(io::Error::other(error)),
        };
        let Some(opened) = opened.lock().take() else { return Ok(()) };
        self.carry(client, early, opened).await
    }

    /// Each request is judged by itself, also on a connection that is kept open. A tunnel is left in `opened`.
    async fn answer(
        self: &Arc<Self>,
        request: Request<Incoming>,
        target: Option<&Target>,
        opened: &Mutex<Option<Opened>>,
    ) -> Result<Response<Body>, Failure> {
        // Some clients log in only when they are asked to. Whoever does not is not this session, so nothing is logged.
        if self.key.get().is_some_and(|key| !key.is_in(request.headers())) {
            let challenge = Response::builder()
                .status(StatusCode::PROXY_AUTHENTICATION_REQUIRED)
                .header(PROXY_AUTHENTICATE, "Basic realm=\"airlock\"");
            return challenge.header(CONNECTION, "close").body(Body::default()).map_err(Failure::of);
        }
        let Some(target) = target else {
            return Err(self.refuse(None, Via::Proxy, Refusal::Malformed).await);
        };
        if request.method() == Method::CONNECT {
            let tunnel = self.open(target, Via::Proxy).await?;
            *opened.lock() = Some(tunnel);
            return Ok(Response::default());
        }
        if request.uri().scheme_str() != Some("http") {
            let refusal = self.rules.current().admit(target).err().unwrap_or(Refusal::NotConnect);
            return Err(self.refuse(Some(target), Via::Proxy, refusal).await);
        }
        match self.admit(target, Via::Proxy).await? {
            Some(route) if route.is_plain => Box::pin(self.exchange(request, target, &route)).await,
            Some(_) => Err(self.refuse(Some(target), Via::Proxy, Refusal::Handshake).await),
            None => Box::pin(self.forward(request, target)).await,
        }
    }
}

/// The target and the size of a `CONNECT` that `start` holds whole. Most are that simple, and need no HTTP server.
pub fn whole_connect(start: &[u8]) -> Option<(Target, usize)> {
    let mut headers = [httparse::EMPTY_HEADER; 8];
    let mut request = httparse::Request::new(&mut headers);
    let (Ok(httparse::Status::Complete(size)), Some("CONNECT")) = (request.parse(start), request.method)
    else {
        return None;
    };
    Some((request.path.filter(|target| target.is_ascii())?.parse().ok()?, size))
}

/// Takes the `request` that was peeked at, and answers it. Neither can block on a new connection.
pub fn grant_connect(client: &TcpStream, request: &mut [u8]) -> io::Result<()> {
    const GRANTED: &[u8] = b"HTTP/1.1 200 OK\r\n\r\n";
    let (read, written) = (rustix::io::read(client, &mut *request)?, rustix::io::write(client, GRANTED)?);
    if (read, written) == (request.len(), GRANTED.len()) {
        Ok(())
    } else {
        Err(io::ErrorKind::WriteZero.into())
    }
}

fn target_of(request: &Request<Incoming>) -> Option<Target> {
    let uri = request.uri();
    if request.method() == Method::CONNECT {
        return uri.to_string().parse().ok();
    }
    let usual_port = if uri.scheme_str() == Some("https") { 443 } else { 80 };
    Target::of_authority(uri.authority()?.as_str().rsplit('@').next()?, usual_port).ok()
}
