//! Tests of a route from end to end, against a TLS server on loopback that echoes the head of each request.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::OwnedSemaphorePermit;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::client::TlsStream;

use crate::egress::{Egress, NetworkIo};
use crate::hosts::Host;
use crate::rules::{Credential, Decision, Refusal, RequestRule, RequestRules, Route, Rules, Verdict};
use crate::server::{FdBudget, LiveRules, Owner, Proxy, Redactor};
use crate::tls::{Roots, RouteCertificates};

const SECRET: &str = "real-token";

/// Resolves every name to a public address, and connects every dial to the test's server.
struct FakeNetwork(SocketAddr);

impl NetworkIo for FakeNetwork {
    async fn resolve(&self, _: &str, _: OwnedSemaphorePermit) -> io::Result<Vec<IpAddr>> {
        Ok(vec![[192, 0, 2, 1].into()])
    }

    async fn dial(&self, _: SocketAddr) -> io::Result<TcpStream> {
        TcpStream::connect(self.0).await
    }
}

/// Holds back the whole stream until its end.
#[derive(Clone, Default)]
struct BufferingRedactor(Vec<u8>);

impl Redactor for BufferingRedactor {
    fn redact(&mut self, input: &[u8], is_last: bool) -> Vec<u8> {
        self.0.extend(input);
        if !is_last {
            return Vec::new();
        }
        String::from_utf8(std::mem::take(&mut self.0)).unwrap().replace(SECRET, "[REDACTED]").into_bytes()
    }
}

#[derive(Clone, Default)]
struct FakeOwner {
    verdicts: Arc<Mutex<Vec<Verdict>>>,
}

impl Owner for FakeOwner {
    type Redactor = BufferingRedactor;

    async fn record(&self, decision: Decision) -> io::Result<()> {
        self.verdicts.lock().push(decision.verdict);
        Ok(())
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(task);
    }

    async fn sandbox_socket(&self, _: bool) -> io::Result<OwnedFd> {
        unreachable!()
    }

    async fn secret(&self, name: &str) -> io::Result<Vec<u8>> {
        if name == "TOKEN" { Ok(SECRET.into()) } else { Err(io::Error::other("no such secret")) }
    }

    fn redactor(&self) -> io::Result<BufferingRedactor> {
        Ok(BufferingRedactor::default())
    }

    fn redactor_for(&self, _: &str, _: &[u8]) -> io::Result<BufferingRedactor> {
        unreachable!()
    }
}

async fn read_head(stream: &mut (impl AsyncRead + Unpin)) -> String {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(stream.read_u8().await.unwrap());
    }
    String::from_utf8(head).unwrap()
}

/// Responds with the head of each request: in a text frame if the request opens a WebSocket, and otherwise as the body.
async fn serve_echo(listener: TcpListener, acceptor: TlsAcceptor) {
    loop {
        let mut stream = acceptor.accept(listener.accept().await.unwrap().0).await.unwrap();
        let head = read_head(&mut stream).await;
        let prefix = if head.contains("Upgrade: websocket") {
            let mut prefix =
                b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n\x81\x7e".to_vec();
            prefix.extend((head.len() as u16).to_be_bytes());
            prefix
        } else {
            format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", head.len()).into()
        };
        stream.write_all(&[prefix, head.into()].concat()).await.unwrap();
        stream.shutdown().await.unwrap();
    }
}

fn trusting(certificates: &RouteCertificates) -> Egress {
    let roots = Roots { extra: Vec::from_iter(certificates.root.clone()), ..Roots::default() };
    Egress { upstream: None, roots }
}

/// Starts a proxy with a route to `api.test` that adds the secret `secret` and allows only `GET /public/**`. Returns a
/// TLS connection to that route.
async fn connect_to_route(secret: &str, owner: FakeOwner) -> TlsStream<TcpStream> {
    let host: Host = "api.test".parse().unwrap();
    let credential = Credential::Formatted {
        secret: secret.to_owned(),
        header: "authorization".to_owned(),
        format: "Bearer {}".to_owned(),
    };
    let allow = Some(vec![RequestRule::new("GET", "/public/**").unwrap()]);
    let routes = vec![Route {
        host: host.clone(),
        port: None,
        is_plain_http: false,
        allows_host: true,
        has_login: false,
        credentials: vec![credential],
        requests: RequestRules { allow, deny: Vec::new() },
        services: crate::Services::default(),
    }];

    let server_certificates = RouteCertificates::generate(&routes).unwrap();
    let mut server_config = Arc::unwrap_or_clone(server_certificates.server_config(&host).unwrap());
    server_config.alpn_protocols.clear();
    let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let network = FakeNetwork(server.local_addr().unwrap());
    tokio::spawn(serve_echo(server, Arc::new(server_config).into()));

    let proxy_certificates = RouteCertificates::generate(&routes).unwrap();
    let client_egress = trusting(&proxy_certificates);
    let rules = LiveRules::new(Rules { routes, ..Rules::default() }, None);
    let fd_share = FdBudget::new(u64::MAX).share();
    let proxy =
        Proxy::new(rules, trusting(&server_certificates), proxy_certificates, network, owner, fd_share);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    tokio::spawn(proxy.serve(listener, None));

    client.write_all(b"CONNECT api.test:443 HTTP/1.1\r\n\r\n").await.unwrap();
    assert!(read_head(&mut client).await.starts_with("HTTP/1.1 200"));
    client_egress.start_tls(client, &host).await.unwrap()
}

/// Sends `request` on the route, and returns the whole response and the verdicts that were recorded.
async fn exchange(secret: &str, request: &str) -> (String, Vec<Verdict>) {
    let owner = FakeOwner::default();
    let mut client = connect_to_route(secret, owner.clone()).await;
    client.write_all(request.as_bytes()).await.unwrap();
    let mut response = Vec::new();
    client.read_to_end(&mut response).await.unwrap();
    (String::from_utf8_lossy(&response).into_owned(), owner.verdicts.lock().clone())
}

#[tokio::test]
async fn an_allowed_request_gets_the_credential_and_its_response_is_redacted() {
    let request = "GET /public/a/../b?c=d HTTP/1.1\r\nHost: api.test\r\nConnection: close\r\n\r\n";
    let (response, verdicts) = exchange("TOKEN", request).await;
    assert!(response.contains("GET /public/b?c=d HTTP/1.1"), "{response}");
    assert!(response.contains("Authorization: Bearer [REDACTED]"), "{response}");
    assert_eq!(verdicts[0], Verdict::Forward(vec!["TOKEN".to_owned()]));
}

#[tokio::test]
async fn websocket_messages_are_redacted() {
    let request =
        "GET /public HTTP/1.1\r\nHost: api.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    let (response, _) = exchange("TOKEN", request).await;
    assert!(response.starts_with("HTTP/1.1 101"), "{response}");
    assert!(response.contains("Authorization: Bearer [REDACTED]"), "{response}");
}

#[tokio::test]
async fn a_refused_request_is_logged_and_nothing_is_dialled() {
    for (request_line, host, refusal) in [
        ("GET /private", "api.test", Refusal::RouteRule),
        ("GET /public", "other.test", Refusal::OtherHost),
        ("GET /public?a;.method=PUT", "api.test", Refusal::Ambiguous),
        ("TRACE /public", "api.test", Refusal::Ambiguous),
    ] {
        let (response, verdicts) =
            exchange("TOKEN", &format!("{request_line} HTTP/1.1\r\nHost: {host}\r\n\r\n")).await;
        assert!(response.starts_with("HTTP/1.1 403"), "{response}");
        assert_eq!(verdicts, [Verdict::Deny(refusal)]);
    }
}

#[tokio::test]
async fn an_unavailable_secret_is_a_refusal_with_the_owners_message() {
    let (response, verdicts) = exchange("MISSING", "GET /public HTTP/1.1\r\nHost: api.test\r\n\r\n").await;
    assert!(
        response.starts_with("HTTP/1.1 503") && response.ends_with("airlock: no such secret\n"),
        "{response}"
    );
    assert_eq!(verdicts, [Verdict::Deny(Refusal::Credential)]);
}
