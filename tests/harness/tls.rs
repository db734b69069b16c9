//! Servers on loopback that speak TLS, under an authority that only the test knows.

use std::convert::Infallible;
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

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

#[rustfmt::skip]
const NAMES: [&str; 8] = [
    "api.test", "other.test", "api.anthropic.com", "platform.claude.com", "api.openai.com", "chatgpt.com",
    "aiplatform.googleapis.com", "localhost",
];

/// Beside its certificate, `ca.pem`, lie a server's `cert.pem` and `key.pem` for all the names.
pub struct Authority {
    pub folder: PathBuf,
    config: ServerConfig,
}

impl Authority {
    pub fn new(world: &World) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "The test's authority");
        (params.is_ca, params.key_usages) =
            (IsCa::Ca(BasicConstraints::Unconstrained), vec![KeyUsagePurpose::KeyCertSign]);
        let (issuer, key) = (
            CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap(),
            KeyPair::generate().unwrap(),
        );
        let leaf = CertificateParams::new(NAMES.map(String::from)).unwrap().signed_by(&key, &issuer).unwrap();
        let folder = world.root.join("tls");
        for (name, text) in
            [("ca.pem", issuer.pem()), ("cert.pem", leaf.pem()), ("key.pem", key.serialize_pem())]
        {
            world.write(folder.join(name).to_str().unwrap(), &text);
        }
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        #[allow(deprecated, reason = "the one provider that is built")]
        let config =
            ServerConfig::builder().with_no_client_auth().with_single_cert(vec![leaf.der().clone()], key);
        Self { folder, config: config.unwrap() }
    }

    /// Keys of `network` that lead the names to loopback, and trust this authority. They allow nothing.
    pub fn policy(&self) -> String {
        let pins = NAMES[..NAMES.len() - 1]
            .iter()
            .map(|name| format!("{name}: 127.0.0.1"))
            .collect::<Vec<_>>()
            .join(", ");
        format!("hosts: {{{pins}}}, extra_ca: {}/ca.pem", self.folder.display())
    }
}

pub struct TlsServer {
    pub port: u16,
    /// How many connections have opened, and closed.
    counts: Arc<[AtomicUsize; 2]>,
    requests: Arc<Mutex<Vec<String>>>,
    _runtime: Runtime,
}

impl TlsServer {
    /// Passes each connection on to a plain server's port.
    pub fn in_front_of(authority: &Authority, port: &str) -> Self {
        Self::in_front_at(0, authority, port)
    }

    pub fn in_front_at(own_port: u16, authority: &Authority, port: &str) -> Self {
        let address = format!("127.0.0.1:{port}");
        Self::start(authority.config.clone(), own_port, Arc::default(), move |mut client| {
            let address = address.clone();
            async move {
                drop(
                    tokio::io::copy_bidirectional(
                        &mut client,
                        &mut TcpStream::connect(address).await.unwrap(),
                    )
                    .await,
                )
            }
        })
    }

    /// Answers as [`answer`] says, in `protocol`.
    pub fn careless(authority: &Authority, protocol: &str) -> Self {
        Self::careless_at(0, authority, protocol)
    }

    pub fn careless_at(port: u16, authority: &Authority, protocol: &str) -> Self {
        let (mut config, requests) = (authority.config.clone(), Arc::<Mutex<Vec<String>>>::default());
        config.alpn_protocols = vec![protocol.into()];
        Self::start(config, port, requests.clone(), move |client| {
            let requests = requests.clone();
            let service = service_fn(move |request: Request<Incoming>| {
                let head = format!(
                    "{} {} {:?} {:?}",
                    request.method(),
                    request.uri(),
                    request.version(),
                    request.headers()
                );
                requests.lock().unwrap().push(head.clone());
                async { Ok::<_, Infallible>(answer(request, head)) }
            });
            let builder = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
            async move { drop(builder.serve_connection(TokioIo::new(client), service).await) }
        })
    }

    fn start<F: Future<Output = ()> + Send>(
        config: ServerConfig,
        port: u16,
        requests: Arc<Mutex<Vec<String>>>,
        serve: impl Fn(TlsStream<TcpStream>) -> F + Clone + Send + 'static,
    ) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind(("127.0.0.1", port))).unwrap();
        let (port, counts) = (listener.local_addr().unwrap().port(), Arc::<[AtomicUsize; 2]>::default());
        let (acceptor, counting) = (TlsAcceptor::from(Arc::new(config)), counts.clone());
        runtime.spawn(async move {
            loop {
                let (accepting, serve, counts) =
                    (acceptor.accept(listener.accept().await.unwrap().0), serve.clone(), counting.clone());
                counts[0].fetch_add(1, SeqCst);
                tokio::spawn(async move {
                    if let Ok(client) = accepting.await {
                        serve(client).await;
                    }
                    counts[1].fetch_add(1, SeqCst);
                });
            }
        });
        Self { port, counts, requests, _runtime: runtime }
    }

    pub fn accepted(&self) -> usize {
        self.counts[0].load(SeqCst)
    }

    pub fn open(&self) -> usize {
        let closed = self.counts[1].load(SeqCst);
        self.accepted() - closed
    }

    /// Takes the requests so far: the method, the address, the version and the headers of each.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

/// Echoes the request's head, credential and all, in the way that the path names.
fn answer(request: Request<Incoming>, head: String) -> Response<UnsyncBoxBody<Bytes, hyper::Error>> {
    let whole = |bytes: Vec<u8>| Full::from(bytes).map_err(|never| match never {}).boxed_unsync();
    let response = Response::builder();
    let (response, body) = match request.uri().path() {
        "/echo-body" => (response, request.into_body().boxed_unsync()),
        "/gzip" => {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
            encoder.write_all(head.as_bytes()).unwrap();
            (response.header("content-encoding", "GZip"), whole(encoder.finish().unwrap()))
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
            (response.header("content-encoding", "deflate"), whole(encoder.finish().unwrap()))
        }
        "/unknown-coding" => (response.header("content-encoding", "br"), whole(head.into())),
        "/header" => (response.header("x-echo", head), whole(Vec::new())),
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
                tokio::time::sleep(Duration::from_millis(1)).await;
                Ok(Frame::data(Bytes::from(vec![byte])))
            });
            (response, StreamBody::new(bytes).boxed_unsync())
        }
        "/redirect" => {
            (response.status(302).header("location", request.uri().query().unwrap()), whole(Vec::new()))
        }
        _ => (response, whole(head.into())),
    };
    response.body(body).unwrap()
}
