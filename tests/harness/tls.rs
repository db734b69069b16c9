//! TLS servers on loopback, with certificates from a certificate authority that the test creates.

use std::convert::Infallible;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use futures_util::{StreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::World;
use super::http_server::ServerLog;

#[rustfmt::skip]
const HOST_NAMES: [&str; 11] = [
    "api.test", "other.test", "api.anthropic.com", "platform.claude.com", "api.openai.com", "chatgpt.com",
    "auth.openai.com", "oauth2.googleapis.com", "cloudcode-pa.googleapis.com", "aiplatform.googleapis.com", "localhost",
];

/// A certificate authority, and one server certificate for all of [`HOST_NAMES`].
pub struct Authority {
    /// Contains the authority's `ca.pem`, and the server's `cert.pem` and `key.pem`.
    pub folder: PathBuf,
    config: ServerConfig,
}

impl Authority {
    pub fn new(world: &World) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "The test's authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let leaf =
            CertificateParams::new(HOST_NAMES.map(String::from)).unwrap().signed_by(&key, &issuer).unwrap();
        let folder = world.root.join("tls");
        for (name, text) in
            [("ca.pem", issuer.pem()), ("cert.pem", leaf.pem()), ("key.pem", key.serialize_pem())]
        {
            world.write(folder.join(name).to_str().unwrap(), &text);
        }
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        #[allow(deprecated, reason = "only one crypto provider is compiled in")]
        let config =
            ServerConfig::builder().with_no_client_auth().with_single_cert(vec![leaf.der().clone()], key);
        Self { folder, config: config.unwrap() }
    }

    /// Keys for a policy's `network` section that resolve the host names to loopback and trust this authority. They
    /// allow no host.
    pub fn network_keys(&self) -> String {
        let names = HOST_NAMES.iter().filter(|name| **name != "localhost");
        let hosts: Vec<String> = names.map(|name| format!("{name}: 127.0.0.1")).collect();
        format!("hosts: {{{}}}, extra_ca: {}/ca.pem", hosts.join(", "), self.folder.display())
    }
}

pub struct TlsServer {
    pub port: u16,
    log: Arc<ServerLog>,
    _runtime: Runtime,
}

impl TlsServer {
    /// Terminates TLS, and forwards each connection to `port` on loopback.
    pub fn forwarding_to(authority: &Authority, port: &str) -> Self {
        Self::forwarding_at(0, authority, port)
    }

    pub fn forwarding_at(listen_port: u16, authority: &Authority, port: &str) -> Self {
        let address = format!("127.0.0.1:{port}");
        Self::start(authority.config.clone(), listen_port, Arc::default(), move |mut client| {
            let address = address.clone();
            async move {
                let mut upstream = TcpStream::connect(address).await.unwrap();
                // Either side may reset the connection.
                tokio::io::copy_bidirectional(&mut client, &mut upstream).await.ok();
            }
        })
    }

    /// Responds to each request with [`echo_response`]. `protocol` is the ALPN name of an HTTP version.
    pub fn echo(authority: &Authority, protocol: &str) -> Self {
        Self::echo_at(0, authority, protocol)
    }

    pub fn echo_at(port: u16, authority: &Authority, protocol: &str) -> Self {
        let mut config = authority.config.clone();
        let log = Arc::<ServerLog>::default();
        config.alpn_protocols = vec![protocol.into()];
        Self::start(config, port, log.clone(), move |client| {
            let log = log.clone();
            let service = service_fn(move |request: Request<Incoming>| {
                let head = format!(
                    "{} {} {:?} {:?}",
                    request.method(),
                    request.uri(),
                    request.version(),
                    request.headers()
                );
                log.request_heads.lock().unwrap().push(head.clone());
                async { Ok::<_, Infallible>(echo_response(request, head)) }
            });
            let builder = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
            async move { drop(builder.serve_connection(TokioIo::new(client), service).await) }
        })
    }

    fn start<F: Future<Output = ()> + Send>(
        config: ServerConfig,
        port: u16,
        log: Arc<ServerLog>,
        serve: impl Fn(TlsStream<TcpStream>) -> F + Clone + Send + 'static,
    ) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind(("127.0.0.1", port))).unwrap();
        let port = listener.local_addr().unwrap().port();
        let acceptor = TlsAcceptor::from(Arc::new(config));
        let server_log = log.clone();
        runtime.spawn(async move {
            loop {
                let (stream, _) = listener.accept().await.unwrap();
                let handshake = acceptor.accept(stream);
                let serve = serve.clone();
                let log = server_log.clone();
                log.accepted.fetch_add(1, SeqCst);
                tokio::spawn(async move {
                    if let Ok(client) = handshake.await {
                        serve(client).await;
                    }
                    log.closed.fetch_add(1, SeqCst);
                });
            }
        });
        Self { port, log, _runtime: runtime }
    }

    pub fn accepted(&self) -> usize {
        self.log.accepted.load(SeqCst)
    }

    pub fn open_connections(&self) -> usize {
        self.log.open_connections()
    }

    /// Removes and returns the requests so far: the method, URI, HTTP version and headers of each.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.log.request_heads.lock().unwrap())
    }
}

/// Echoes the request's head, including any credential. The path selects the encoding and the part of the response.
fn echo_response(request: Request<Incoming>, head: String) -> Response<UnsyncBoxBody<Bytes, hyper::Error>> {
    let full_body = |bytes: Vec<u8>| Full::from(bytes).map_err(|never| match never {}).boxed_unsync();
    let response = Response::builder();
    let (response, body) = match request.uri().path() {
        "/echo-body" => (response, request.into_body().boxed_unsync()),
        "/gzip" => {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
            encoder.write_all(head.as_bytes()).unwrap();
            (response.header("content-encoding", "GZip"), full_body(encoder.finish().unwrap()))
        }
        "/gzip-body" => {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
            let compress = move |frame: Frame<Bytes>| {
                encoder.write_all(frame.data_ref().unwrap()).and_then(|()| encoder.flush()).unwrap();
                Frame::data(Bytes::from(std::mem::take(encoder.get_mut())))
            };
            (
                response.header("content-encoding", "gzip"),
                request.into_body().map_frame(compress).boxed_unsync(),
            )
        }
        "/deflate" => {
            let mut encoder = ZlibEncoder::new(Vec::new(), Compression::best());
            encoder.write_all(head.as_bytes()).unwrap();
            (response.header("content-encoding", "deflate"), full_body(encoder.finish().unwrap()))
        }
        "/unknown-coding" => (response.header("content-encoding", "br"), full_body(head.into())),
        "/header" => (response.header("x-echo", head), full_body(Vec::new())),
        "/trailer" => {
            let trailers = HeaderMap::from_iter([("x-echo".parse().unwrap(), head.parse().unwrap())]);
            let frames = [Frame::data(Bytes::from("body")), Frame::trailers(trailers)];
            (
                response.header("trailer", "x-echo"),
                StreamBody::new(stream::iter(frames).map(Ok)).boxed_unsync(),
            )
        }
        "/bytewise" => {
            let bytes = stream::iter(head.into_bytes()).then(async |byte| {
                // The server flushes whenever the body is not ready, so each byte is sent separately.
                tokio::task::yield_now().await;
                Ok(Frame::data(Bytes::from(vec![byte])))
            });
            (response, StreamBody::new(bytes).boxed_unsync())
        }
        "/redirect" => {
            (response.status(302).header("location", request.uri().query().unwrap()), full_body(Vec::new()))
        }
        _ => (response, full_body(head.into())),
    };
    response.body(body).unwrap()
}
