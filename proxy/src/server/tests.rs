//! Tests of the proxy against a fake network, in which every dialled address leads to an echo server on loopback.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::dialer::MAX_LOOKUPS;
use super::error::ProxyError;
use super::proxy::reset_on_close;
use super::timeouts::DIAL_TIMEOUT;
use super::{FdBudget, LiveRules, Owner, Proxy, Redactor};
use crate::egress::{Egress, NetworkIo, UpstreamProxy};
use crate::rules::{Decision, MAX_TUNNELS, Mode, Refusal, Rules, Verdict, Via};
use crate::tls::RouteCertificates;

/// Records what the proxy looks up, dials and logs.
#[derive(Default)]
struct Recorder {
    looked_up: Mutex<Vec<String>>,
    dialled: Mutex<Vec<SocketAddr>>,
    decisions: Mutex<Vec<Decision>>,
    log_is_broken: AtomicBool,
}

struct FakeNetwork {
    recorder: Arc<Recorder>,
    echo: SocketAddr,
}

const PUBLIC: &str = "93.184.216.34";
/// Dialling this address never completes.
const UNRESPONSIVE: &str = "93.184.216.99";

impl NetworkIo for FakeNetwork {
    async fn resolve(&self, name: &str, _permit: OwnedSemaphorePermit) -> io::Result<Vec<IpAddr>> {
        self.recorder.looked_up.lock().push(name.to_owned());
        let addresses: &[&str] = match name {
            "public.test" => &[PUBLIC],
            "inner.test" => &["10.1.2.3"],
            "metadata.test" => &["::ffff:169.254.169.254"],
            "mixed.test" => &["192.168.0.1", PUBLIC],
            "silent.test" => &[UNRESPONSIVE],
            "slow.test" => &[UNRESPONSIVE, "93.184.216.98", "2606:4700::1"],
            "localhost" => &["127.0.0.1"],
            _ if name.starts_with("hangs") => std::future::pending().await,
            _ => return Err(io::Error::other("no such name")),
        };
        Ok(addresses.iter().map(|address| address.parse().unwrap()).collect())
    }

    async fn dial(&self, address: SocketAddr) -> io::Result<TcpStream> {
        self.recorder.dialled.lock().push(address);
        if address.ip().to_string() == UNRESPONSIVE {
            std::future::pending::<()>().await;
        }
        TcpStream::connect(self.echo).await
    }
}

/// These tests use no secrets, so they never create a redactor.
#[derive(Clone)]
enum NoRedactor {}

impl Redactor for NoRedactor {
    fn redact(&mut self, _: &[u8], _: bool) -> Vec<u8> {
        match *self {}
    }
}

impl Owner for Arc<Recorder> {
    type Redactor = NoRedactor;

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(task);
    }

    async fn sandbox_socket(&self, _: bool) -> io::Result<OwnedFd> {
        unreachable!()
    }

    async fn secret(&self, _: &str) -> io::Result<Vec<u8>> {
        unreachable!()
    }

    fn redactor(&self) -> io::Result<NoRedactor> {
        unreachable!()
    }

    fn redactor_for(&self, _: &str, _: &[u8]) -> io::Result<NoRedactor> {
        unreachable!()
    }

    async fn record(&self, decision: Decision) -> io::Result<()> {
        if self.log_is_broken.load(Ordering::SeqCst) {
            return Err(io::Error::other("disk full"));
        }
        self.decisions.lock().push(decision);
        Ok(())
    }
}

struct Fixture {
    address: SocketAddr,
    recorder: Arc<Recorder>,
    proxy: Arc<Proxy<FakeNetwork, Arc<Recorder>>>,
}

impl Fixture {
    async fn allowing(patterns: &[&str]) -> Self {
        Self::new(rules_allowing(patterns)).await
    }

    async fn new(rules: Rules) -> Self {
        Self::with_upstream(None, rules).await
    }

    async fn with_upstream(upstream: Option<UpstreamProxy>, rules: Rules) -> Self {
        let echo = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let recorder = Arc::new(Recorder::default());
        let network = FakeNetwork { recorder: recorder.clone(), echo: echo.local_addr().unwrap() };
        let egress = Egress { upstream, ..Egress::default() };
        let proxy = Proxy::new(
            LiveRules::new(rules, None),
            egress,
            RouteCertificates::default(),
            network,
            recorder.clone(),
            FdBudget::new(u64::MAX).share(),
        );
        let fixture = Self { address: listener.local_addr().unwrap(), recorder, proxy: proxy.clone() };
        tokio::spawn(serve_echo(echo));
        tokio::spawn(proxy.serve(listener, None));
        fixture
    }

    async fn send(&self, request: &str) -> (u16, TcpStream) {
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.push(stream.read_u8().await.unwrap());
        }
        (String::from_utf8_lossy(&head[9..12]).parse().unwrap(), stream)
    }

    async fn connect(&self, target: &str) -> (u16, TcpStream) {
        self.send(&format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n")).await
    }

    async fn status(&self, target: &str) -> u16 {
        self.connect(target).await.0
    }

    fn dialled(&self) -> Vec<String> {
        self.recorder.dialled.lock().iter().map(ToString::to_string).collect()
    }
}

fn rules_allowing(patterns: &[&str]) -> Rules {
    Rules { allowed: patterns.iter().map(|text| text.parse().unwrap()).collect(), ..Rules::default() }
}

/// Echoes each client's bytes, and appends `<end>` when the client stops writing.
async fn serve_echo(listener: TcpListener) {
    loop {
        let (mut stream, _) = listener.accept().await.unwrap();
        tokio::spawn(async move {
            let (mut reader, mut writer) = stream.split();
            tokio::io::copy(&mut reader, &mut writer).await?;
            writer.write_all(b"<end>").await
        });
    }
}

async fn read_to_end(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).await.unwrap();
    text
}

#[tokio::test]
async fn a_refused_name_is_logged_and_never_looked_up() {
    let fixture = Fixture::allowing(&["public.test"]).await;
    let (status, stream) = fixture.connect("Other.test:443").await;
    assert_eq!(status, 403);
    assert!(read_to_end(stream).await.contains("domains: [\"other.test\"]"));
    assert_eq!(fixture.status("PUBLIC.test.:443").await, 200);
    assert_eq!(*fixture.recorder.looked_up.lock(), ["public.test"]);
    let verdicts: Vec<_> =
        fixture.recorder.decisions.lock().iter().map(|decision| decision.verdict.clone()).collect();
    assert_eq!(verdicts, [Verdict::Deny(Refusal::NotListed), Verdict::Allow(vec![PUBLIC.parse().unwrap()])]);
}

#[tokio::test]
async fn only_checked_public_addresses_are_dialled() {
    let fixture = Fixture::allowing(&["*", "localhost"]).await;
    for private in
        ["inner.test:80", "metadata.test:80", "localhost:22", "0x7f.1:22", "[::ffff:10.0.0.1]:80", "0:80"]
    {
        assert_eq!(fixture.status(private).await, 403, "{private}");
    }
    assert_eq!(fixture.status("mixed.test:8443").await, 200);
    assert_eq!(fixture.dialled(), [format!("{PUBLIC}:8443")]);
}

#[tokio::test]
async fn listing_or_pinning_an_address_exempts_only_that_address_from_the_guard() {
    let fixture = Fixture::allowing(&["*.test", "10.0.0.0/8"]).await;
    assert_eq!((fixture.status("inner.test:80").await, fixture.status("metadata.test:80").await), (200, 403));

    let pinned =
        ["api.test", "unlisted.test"].map(|name| (name.to_owned(), "192.168.7.7".parse().unwrap())).into();
    let fixture = Fixture::new(Rules {
        allowed: vec!["api.test".parse().unwrap()],
        pinned,
        local_ports: [11434].into(),
        ..Rules::default()
    })
    .await;
    for (target, status) in [
        ("api.test:80", 200),
        ("unlisted.test:80", 403),
        ("192.168.7.7:80", 403),
        ("localhost:11434", 200),
        ("localhost:22", 403),
    ] {
        assert_eq!(fixture.status(target).await, status, "{target}");
    }
    assert_eq!(fixture.dialled(), ["192.168.7.7:80", "127.0.0.1:11434"]);
    assert!(fixture.recorder.looked_up.lock().is_empty());
}

#[tokio::test]
async fn bytes_sent_right_after_connect_arrive_and_half_close_works() {
    let fixture = Fixture::allowing(&["public.test"]).await;
    let mut stream = TcpStream::connect(fixture.address).await.unwrap();
    stream.write_all(b"CONNECT public.test:443 HTTP/1.1\r\n\r\nearly").await.unwrap();
    stream.shutdown().await.unwrap();
    assert!(read_to_end(stream).await.ends_with("\r\n\r\nearly<end>"));
}

#[tokio::test]
async fn an_accepted_connect_gets_a_status_line_and_no_headers() {
    let fixture = Fixture::allowing(&["public.test"]).await;
    let mut stream = TcpStream::connect(fixture.address).await.unwrap();
    stream
        .write_all(b"CONNECT public.test:443 HTTP/1.1\r\nProxy-Connection: Keep-Alive\r\n\r\n")
        .await
        .unwrap();
    stream.shutdown().await.unwrap();
    assert_eq!(read_to_end(stream).await, "HTTP/1.1 200 OK\r\n\r\n<end>");
}

#[tokio::test]
async fn connect_opens_a_tunnel_whatever_its_connection_and_length_headers() {
    let fixture = Fixture::allowing(&["public.test"]).await;
    for version in ["1.0", "1.1"] {
        for header in ["Connection: close", "Connection: keep-alive", "Content-Length: 0"] {
            let request = format!("CONNECT public.test:443 HTTP/{version}\r\n{header}\r\n\r\nearly");
            let (status, mut stream) = fixture.send(&request).await;
            stream.write_all(b" late").await.unwrap();
            stream.shutdown().await.unwrap();
            assert_eq!((status, read_to_end(stream).await.as_str()), (200, "early late<end>"), "{request}");
        }
    }
}

#[tokio::test]
async fn a_large_stream_arrives_unchanged() {
    let fixture = Fixture::allowing(&["public.test"]).await;
    let (mut reader, mut writer) =
        fixture.send("CONNECT public.test:443 HTTP/1.0\r\n\r\n").await.1.into_split();
    let sent: Vec<u8> = (0..8_000_000u32).map(|index| (index % 251) as u8).collect();
    let mut received = Vec::new();
    let send = async { writer.write_all(&sent).await.map(|()| drop(writer)) };
    tokio::try_join!(send, reader.read_to_end(&mut received)).unwrap();
    assert!(received == [&sent[..], b"<end>"].concat());
}

#[tokio::test]
async fn an_idle_tunnel_stays_open() {
    let fixture = Fixture::allowing(&["public.test"]).await;
    let (_, mut stream) = fixture.connect("public.test:443").await;
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(24 * 3600)).await;
    tokio::time::resume();
    stream.write_u8(7).await.unwrap();
    assert_eq!(stream.read_u8().await.unwrap(), 7);
}

#[tokio::test]
async fn headers_are_bounded_in_size() {
    let fixture = Fixture::allowing(&["public.test"]).await;
    for (size, status) in [(15 << 10, 200), (16 << 10, 431)] {
        let request = format!("CONNECT public.test:443 HTTP/1.1\r\nPad: {}\r\n\r\n", "x".repeat(size));
        assert_eq!(fixture.send(&request).await.0, status);
    }
}

#[tokio::test]
async fn reading_headers_times_out_after_ten_seconds() {
    let fixture = Fixture::allowing(&[]).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    stream.write_all(b"CONNECT public.test:443 HTTP/1.1\r\n").await.unwrap();
    let (client, _) = listener.accept().await.unwrap();
    client.readable().await.unwrap();
    tokio::time::pause();
    let start = Instant::now();
    assert!(fixture.proxy.serve_proxy_client(client, None).await.is_err());
    assert_eq!(start.elapsed().as_secs(), 10);
}

#[tokio::test]
async fn dialling_times_out_after_ten_seconds_and_failure_is_502() {
    let fixture = Fixture::allowing(&["*"]).await;
    assert_eq!(fixture.status("absent.test:443").await, 502);
    tokio::time::pause();
    let start = Instant::now();
    let result = fixture.proxy.dialer.open(&"silent.test:443".parse().unwrap(), Via::Proxy).await;
    assert!(matches!(result, Err(ProxyError::Unreachable(error)) if error.kind() == io::ErrorKind::TimedOut));
    assert_eq!(start.elapsed().as_secs(), 10);
}

#[tokio::test]
async fn nothing_is_dialled_if_the_decision_cannot_be_logged() {
    let fixture = Fixture::allowing(&["public.test"]).await;
    fixture.recorder.log_is_broken.store(true, Ordering::SeqCst);
    assert_eq!((fixture.status("public.test:443").await, fixture.dialled().len()), (503, 0));
    fixture.recorder.log_is_broken.store(false, Ordering::SeqCst);
    assert_eq!(fixture.status("public.test:443").await, 200);
}

#[tokio::test]
async fn malformed_and_unsupported_requests_are_refused_and_logged() {
    let fixture = Fixture::allowing(&["public.test"]).await;
    for (request, status) in [
        ("GET https://public.test/ HTTP/1.1\r\n\r\n", 501),
        ("GET http://other.test/ HTTP/1.1\r\n\r\n", 403),
        ("GET http://public.test@other.test/ HTTP/1.1\r\nHost: public.test\r\n\r\n", 403),
        ("GET http://public.test:99999/ HTTP/1.1\r\n\r\n", 400),
        ("GET / HTTP/1.1\r\n\r\n", 400),
        ("CONNECT public.test HTTP/1.1\r\n\r\n", 400),
        ("CONNECT x@public.test:443 HTTP/1.1\r\n\r\n", 400),
    ] {
        assert_eq!(fixture.send(request).await.0, status, "{request}");
    }
    assert_eq!((fixture.recorder.decisions.lock().len(), fixture.dialled().len()), (7, 0));
}

#[tokio::test]
async fn socks_has_the_same_guard_and_keeps_bytes_sent_right_after_the_request() {
    let fixture = Fixture::allowing(&["*"]).await;
    for (command, name, reply) in [
        (1, "public.test", 0),
        (1, "inner.test", 2),
        (1, "0x7f.1", 2),
        (1, "absent.test", 4),
        (3, "public.test", 7),
    ] {
        let mut stream = TcpStream::connect(fixture.address).await.unwrap();
        let early_data = if reply == 0 { "early" } else { "" };
        let request = [
            &[5, 1, 0, 5, command, 0, 3, name.len() as u8],
            name.as_bytes(),
            &[0, 22],
            early_data.as_bytes(),
        ];
        stream.write_all(&request.concat()).await.unwrap();
        stream.shutdown().await.unwrap();
        let response = read_to_end(stream).await;
        assert_eq!((response.as_bytes()[3], response.ends_with("early<end>")), (reply, reply == 0), "{name}");
    }
    assert_eq!(fixture.dialled(), [format!("{PUBLIC}:22")]);
}

#[tokio::test]
async fn a_tunnel_is_closed_once_its_port_or_its_private_address_is_no_longer_allowed() {
    let fixture = Fixture::allowing(&["*", "10.0.0.0/8"]).await;
    let (inner, mut public) =
        (fixture.connect("inner.test:80").await.1, fixture.connect("public.test:80").await.1);
    fixture.proxy.dialer.rules.replace(rules_allowing(&["*"]));
    assert_eq!(read_to_end(inner).await, "");
    public.write_u8(7).await.unwrap();
    assert_eq!(public.read_u8().await.unwrap(), 7);
    fixture.proxy.dialer.rules.replace(Rules { ports: [443].into(), ..rules_allowing(&["*"]) });
    assert_eq!(read_to_end(public).await, "");
}

#[tokio::test]
async fn observe_mode_allows_unlisted_hosts_and_keeps_the_guard() {
    let fixture = Fixture::new(Rules {
        mode: Mode::Observe,
        overrides: vec![("mixed.test".parse().unwrap(), false)],
        ..Rules::default()
    })
    .await;
    for refused in [
        "inner.test:80",
        "metadata.test:80",
        "10.0.0.1:80",
        "[::ffff:169.254.169.254]:80",
        "localhost:22",
        "0:80",
        "mixed.test:80",
    ] {
        assert_eq!(fixture.status(refused).await, 403, "{refused}");
    }
    assert_eq!(
        (fixture.status("public.test:80").await, fixture.dialled()),
        (200, vec![format!("{PUBLIC}:80")])
    );
    let last = fixture.recorder.decisions.lock().pop().unwrap().verdict;
    assert_eq!(last, Verdict::Observe(vec![PUBLIC.parse().unwrap()], Refusal::NotListed));
}

#[tokio::test]
async fn ask_mode_refuses_without_a_lookup_if_the_operator_does_not_decide_in_a_minute() {
    let fixture = Fixture::new(Rules { mode: Mode::Ask, ..Rules::default() }).await;
    tokio::time::pause();
    let (start, target) = (Instant::now(), "public.test:443".parse().unwrap());
    let (first, second) = tokio::join!(
        fixture.proxy.dialer.open(&target, Via::Proxy),
        fixture.proxy.dialer.open(&target, Via::Proxy)
    );
    assert!(
        [first, second].iter().all(|result| matches!(result, Err(ProxyError::Refused(Refusal::NotListed))))
    );
    assert_eq!((start.elapsed().as_secs(), fixture.proxy.dialer.rules.waiting()), (60, vec![]));
    let asked =
        fixture.recorder.decisions.lock().iter().filter(|decision| decision.verdict == Verdict::Ask).count();
    assert_eq!((asked, fixture.recorder.looked_up.lock().len()), (1, 0));
}

#[tokio::test]
async fn an_address_that_the_operator_denied_is_not_reached_under_a_name() {
    let allowed = vec!["*".parse().unwrap(), "10.0.0.0/8".parse().unwrap()];
    let overrides = [PUBLIC, "10.1.0.0/16"].map(|pattern| (pattern.parse().unwrap(), false)).into();
    let fixture = Fixture::new(Rules { allowed, overrides, ..Rules::default() }).await;
    assert_eq!(
        [
            fixture.status("public.test:80").await,
            fixture.status("inner.test:80").await,
            fixture.status("10.2.0.1:80").await
        ],
        [403, 403, 200]
    );
}

#[tokio::test]
async fn after_an_unresponsive_address_the_other_address_family_is_tried() {
    let fixture = Fixture::allowing(&["*"]).await;
    assert_eq!(fixture.status("slow.test:443").await, 200);
    assert_eq!(fixture.dialled()[..2], [format!("{UNRESPONSIVE}:443"), "[2606:4700::1]:443".to_owned()]);
}

#[tokio::test]
async fn behind_an_upstream_proxy_the_guard_checks_locally_resolved_addresses() {
    let upstream = UpstreamProxy::parse("10.9.9.9:3128").unwrap().bypassing("public.test");
    let fixture = Fixture::with_upstream(Some(upstream), rules_allowing(&["*"])).await;
    for private in ["inner.test:80", "mixed.test:80", "metadata.test:80", "10.9.9.9:3128", "localhost:22"] {
        assert_eq!(fixture.status(private).await, 403, "{private}");
    }
    // The first status is 502 because the echo server does not answer CONNECT as a proxy would.
    assert_eq!(
        (fixture.status("absent.test:443").await, fixture.status("public.test:443").await),
        (502, 200)
    );
    assert_eq!(fixture.dialled(), ["10.9.9.9:3128".to_owned(), format!("{PUBLIC}:443")]);
}

#[tokio::test(start_paused = true)]
async fn behind_an_upstream_proxy_lookups_that_hang_do_not_bypass_the_guard() {
    let rules = rules_allowing(&["*"]);
    let Fixture { proxy, .. } =
        Fixture::with_upstream(UpstreamProxy::parse(&format!("{UNRESPONSIVE}:3128")).ok(), rules).await;
    let open =
        async |target: &str| proxy.dialer.open(&target.parse().unwrap(), Via::Proxy).await.err().unwrap();
    let taken = proxy.dialer.lookup_slots.clone().try_acquire_many_owned(MAX_LOOKUPS as u32).unwrap();
    assert!(matches!(open("inner.test:443").await, ProxyError::Refused(Refusal::TooManyTunnels)));
    drop(taken);
    assert!(matches!(open("inner.test:443").await, ProxyError::Refused(Refusal::PrivateAddress(_))));
    for _ in 0..2 {
        assert!(matches!(open("hangs.test:443").await, ProxyError::Unreachable(_)));
    }
    assert_eq!(*proxy.dialer.owner.looked_up.lock(), ["inner.test", "hangs.test"]);
}

#[tokio::test]
async fn a_plain_request_whose_client_is_gone_releases_its_tunnel_slot() {
    let fixture = Fixture::allowing(&["silent.test"]).await;
    let mut client = TcpStream::connect(fixture.address).await.unwrap();
    client.write_all(b"GET http://silent.test/ HTTP/1.1\r\n\r\n").await.unwrap();
    while fixture.dialled().is_empty() {
        tokio::task::yield_now().await;
    }
    reset_on_close(&client).unwrap();
    drop(client);
    let all = tokio::time::timeout(
        DIAL_TIMEOUT / 2,
        fixture.proxy.dialer.tunnel_slots.acquire_many(MAX_TUNNELS as u32),
    );
    assert!(all.await.is_ok());
}

#[tokio::test]
async fn ask_mode_refuses_at_once_when_too_many_connections_are_waiting() {
    let fixture = Fixture::new(Rules { mode: Mode::Ask, ..Rules::default() }).await;
    let target = "other.test:1".parse().unwrap();
    let waiting = Vec::from_iter(std::iter::from_fn(|| fixture.proxy.dialer.rules.add_waiting(&target)));
    assert_eq!((waiting.len(), fixture.status("public.test:1").await), (64, 403));
}
