//! The HTTP front end: opens a tunnel for `CONNECT`, forwards a plain request, or explains a refusal.

use std::convert::Infallible;
use std::io;
use std::os::fd::AsFd;

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::header::{CONNECTION, HeaderValue, PROXY_AUTHENTICATE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::io::Interest;
use tokio::net::TcpStream;

use crate::egress::NetworkIo;
use crate::hosts::{HTTP_PORT, HTTPS_PORT, Target};
use crate::rules::{Refusal, Via};
use crate::server::auth::ProxyAuth;
use crate::server::dialer::Destination;
use crate::server::error::ProxyError;
use crate::server::http::{Body, error_response, forward_request};
use crate::server::owner::Owner;
use crate::server::proxy::Proxy;
use crate::server::timeouts::REQUEST_TIMEOUT;

const MAX_HEADER_BYTES: usize = 16 << 10;

pub async fn serve_client<N: NetworkIo, O: Owner>(
    proxy: &Proxy<N, O>,
    client: TcpStream,
    auth: Option<&ProxyAuth>,
) -> io::Result<()> {
    // Boxed, so that the memory of the HTTP server is freed before a long-lived tunnel starts.
    match Box::pin(serve_requests(proxy, client, auth)).await? {
        Some(Tunnel { client, early_data, destination }) => {
            proxy.serve_destination(client, early_data, destination).await
        }
        None => Ok(()),
    }
}

/// A client whose `CONNECT` has been accepted.
struct Tunnel {
    client: TcpStream,
    /// Bytes that hyper read past the end of the request.
    early_data: Bytes,
    destination: Destination,
}

/// Serves requests until the connection ends or becomes a tunnel.
async fn serve_requests<N: NetworkIo, O: Owner>(
    proxy: &Proxy<N, O>,
    client: TcpStream,
    auth: Option<&ProxyAuth>,
) -> io::Result<Option<Tunnel>> {
    let handler = Handler { proxy, auth, destination: Mutex::new(None) };
    let service = service_fn(|request| Box::pin(handler.respond(request)));
    let error_watch = TcpStream::from_std(client.as_fd().try_clone_to_owned()?.into())?;
    let serving = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(REQUEST_TIMEOUT)
        .max_buf_size(MAX_HEADER_BYTES)
        // A client may send its request and shut down its writing side before the response arrives.
        .half_close(true)
        .preserve_header_case(true)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(client), service)
        .without_shutdown();
    // To hyper, a client that is gone looks like a client that has only stopped writing. A keepalive probe reveals the
    // difference by putting an error on the socket.
    let result = tokio::select! {
        result = serving => result,
        ready = error_watch.ready(Interest::ERROR) => return ready.map(|_| None),
    };
    let parts = match result {
        Ok(parts) => parts,
        Err(error) if error.is_parse() => {
            proxy.dialer.refuse(None, Via::Proxy, Refusal::Malformed).await;
            return Ok(None);
        }
        Err(error) => return Err(io::Error::other(error)),
    };
    let Some(destination) = handler.destination.lock().take() else { return Ok(None) };
    Ok(Some(Tunnel { client: parts.io.into_inner(), early_data: parts.read_buf, destination }))
}

/// Handles the requests of one connection. Each request is checked separately.
struct Handler<'a, N, O> {
    proxy: &'a Proxy<N, O>,
    auth: Option<&'a ProxyAuth>,
    /// Set when a `CONNECT` is accepted.
    destination: Mutex<Option<Destination>>,
}

impl<N: NetworkIo, O: Owner> Handler<'_, N, O> {
    async fn respond(&self, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        // Some clients send their password only after a challenge. A client that never sends it does not belong to
        // this session, so nothing is logged.
        if self.auth.is_some_and(|auth| !auth.accepts_headers(request.headers())) {
            return Ok(authentication_challenge());
        }
        let dialer = &self.proxy.dialer;
        let target = target_of(&request);
        let result = match &target {
            None => Err(dialer.refuse(None, Via::Proxy, Refusal::Malformed).await),
            Some(target) if request.method() == Method::CONNECT => self.open_tunnel(target).await,
            Some(target) => Box::pin(self.forward(request, target)).await,
        };
        Ok(result
            .unwrap_or_else(|error| error_response(&error, target.as_ref(), dialer.rules.allow_command())))
    }

    async fn open_tunnel(&self, target: &Target) -> Result<Response<Body>, ProxyError> {
        let destination = self.proxy.dialer.open(target, Via::Proxy).await?;
        *self.destination.lock() = Some(destination);
        Ok(Response::default())
    }

    async fn forward(
        &self,
        request: Request<Incoming>,
        target: &Target,
    ) -> Result<Response<Body>, ProxyError> {
        let dialer = &self.proxy.dialer;
        if request.uri().scheme_str() != Some("http") {
            // If the rules would refuse the target anyway, that reason is the more useful one.
            let refusal = dialer.rules.current().check_target(target).err().unwrap_or(Refusal::NotConnect);
            return Err(dialer.refuse(Some(target), Via::Proxy, refusal).await);
        }
        let approval = dialer.wait_for_operator(target, Via::Proxy).await?;
        match dialer.allowed_route(target) {
            Some(route) if route.is_plain_http => self.proxy.routes.forward(request, target, &route).await,
            Some(_) => Err(dialer.refuse(Some(target), Via::Proxy, Refusal::Handshake).await),
            None => forward_request(dialer, request, target, approval).await,
        }
    }
}

fn authentication_challenge() -> Response<Body> {
    let mut response = Response::<Body>::default();
    *response.status_mut() = StatusCode::PROXY_AUTHENTICATION_REQUIRED;
    response.headers_mut().insert(PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"airlock\""));
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}

fn target_of(request: &Request<Incoming>) -> Option<Target> {
    let uri = request.uri();
    if request.method() == Method::CONNECT {
        return uri.to_string().parse().ok();
    }
    let default_port = if uri.scheme_str() == Some("https") { HTTPS_PORT } else { HTTP_PORT };
    let without_userinfo = uri.authority()?.as_str().rsplit('@').next()?;
    Target::from_authority(without_userinfo, default_port).ok()
}
