//! The proxy against a fake network: whatever address it dials, it reaches an echo server on loopback.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::io::AsyncReadExt;

use super::failure::Failure;
use super::*;
use crate::{Decision, Mode, Redactor, Refusal, Rules, UpstreamProxy, Verdict};

#[derive(Default)]
struct Seen {
    looked_up: Mutex<Vec<String>>,
    dialled: Mutex<Vec<SocketAddr>>,
    decisions: Mutex<Vec<Decision>>,
    log_is_broken: AtomicBool,
}

struct FakeNetwork {
    seen: Arc<Seen>,
    echo: SocketAddr,
}

const PUBLIC: &str = "93.184.216.34";
const SILENT: &str = "93.184.216.99";

impl Network for FakeNetwork {
    async fn resolve(&self, name: &str, _slot: tokio::sync::OwnedSemaphorePermit) -> io::Result<Vec<IpAddr>> {
        self.seen.looked_up.lock().push(name.to_owned());
        let addresses: &[&str] = match name {
            "public.test" => &[PUBLIC],
            "inner.test" => &["10.1.2.3"],
            "metadata.test" => &["::ffff:169.254.169.254"],
            "mixed.test" => &["192.168.0.1", PUBLIC],
            "silent.test" => &[SILENT],
            "slow.test" => &[SILENT, "93.184.216.98", "2606:4700::1"],
            "localhost" => &["127.0.0.1"],
            _ if name.starts_with("hangs") => std::future::pending().await,
            _ => return Err(io::Error::other("no such name")),
        };
        Ok(addresses.iter().map(|address| address.parse().unwrap()).collect())
    }

    async fn dial(&self, address: SocketAddr) -> io::Result<TcpStream> {
        self.seen.dialled.lock().push(address);
        if address.ip().to_string() == SILENT {
            std::future::pending::<()>().await;
        }
        TcpStream::connect(self.echo).await
    }
}

/// These tests have no secrets, and no sandbox.
#[derive(Clone)]
enum Never {}

impl Redactor for Never {
    fn redact(&mut self, _: &[u8], _: bool) -> Vec<u8> {
        match *self {}
    }
}

impl Owner for Arc<Seen> {
    type Redactor = Never;

    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(work);
    }

    async fn socket_inside(&self, _: bool) -> io::Result<OwnedFd> {
        unreachable!()
    }

    async fn secret(&self, _: &str) -> Result<Vec<u8>, String> {
        unreachable!()
    }

    fn redactor(&self) -> io::Result<Never> {
        unreachable!()
    }

    fn redactor_for(&self, _: &str, _: &[u8]) -> io::Result<Never> {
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

struct Rig {
    address: SocketAddr,
    seen: Arc<Seen>,
    proxy: Arc<Proxy<FakeNetwork, Arc<Seen>>>,
}

impl Rig {
    async fn allowing(patterns: &[&str]) -> Self {
        Self::new(Rules {
            allowed: patterns.iter().map(|text| text.parse().unwrap()).collect(),
            ..Rules::default()
        })
        .await
    }

    async fn new(rules: Rules) -> Self {
        Self::behind(None, rules).await
    }

    async fn behind(upstream: Option<UpstreamProxy>, rules: Rules) -> Self {
        let echo = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let seen = Arc::new(Seen::default());
        let network = FakeNetwork { seen: seen.clone(), echo: echo.local_addr().unwrap() };
        let egress = Egress { upstream, ..Egress::default() };
        let proxy = Proxy::new(
            LiveRules::new(rules, None),
            egress,
            Identities::default(),
            network,
            seen.clone(),
            crate::Budget::new(u64::MAX).share(),
        );
        let rig = Self { address: listener.local_addr().unwrap(), seen, proxy: proxy.clone() };
        tokio::spawn(async move {
            loop {
                let (mut stream, _) = echo.accept().await.unwrap();
                tokio::spawn(async move {
                    let (mut reader, mut writer) = stream.split();
                    tokio::io::copy(&mut reader, &mut writer).await?;
                    writer.write_all(b"<end>").await
                });
            }
        });
        tokio::spawn(proxy.serve(listener, None));
        rig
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
        self.seen.dialled.lock().iter().map(ToString::to_string).collect()
    }
}

async fn rest(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).await.unwrap();
    text
}

#[tokio::test]
async fn a_refused_name_is_logged_and_never_looked_up() {
    let rig = Rig::allowing(&["public.test"]).await;
    let (status, stream) = rig.connect("Other.test:443").await;
    assert_eq!(status, 403);
    assert!(rest(stream).await.contains("domains: [\"other.test\"]"));
    assert_eq!(rig.status("PUBLIC.test.:443").await, 200);
    assert_eq!(*rig.seen.looked_up.lock(), ["public.test"]);
    let verdicts: Vec<_> = rig.seen.decisions.lock().iter().map(|made| made.verdict.clone()).collect();
    assert_eq!(verdicts, [Verdict::Deny(Refusal::NotListed), Verdict::Allow(vec![PUBLIC.parse().unwrap()])]);
}

#[tokio::test]
async fn only_checked_public_addresses_are_dialled() {
    let rig = Rig::allowing(&["*", "localhost"]).await;
    for private in
        ["inner.test:80", "metadata.test:80", "localhost:22", "0x7f.1:22", "[::ffff:10.0.0.1]:80", "0:80"]
    {
        assert_eq!(rig.status(private).await, 403, "{private}");
    }
    assert_eq!(rig.status("mixed.test:8443").await, 200);
    assert_eq!(rig.dialled(), [format!("{PUBLIC}:8443")]);
}

#[tokio::test]
async fn listing_or_pinning_an_address_lifts_the_guard_for_it_alone() {
    let rig = Rig::allowing(&["*.test", "10.0.0.0/8"]).await;
    assert_eq!((rig.status("inner.test:80").await, rig.status("metadata.test:80").await), (200, 403));

    let pinned =
        ["api.test", "unlisted.test"].map(|name| (name.to_owned(), "192.168.7.7".parse().unwrap())).into();
    let rig = Rig::new(Rules {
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
        assert_eq!(rig.status(target).await, status, "{target}");
    }
    assert_eq!(rig.dialled(), ["192.168.7.7:80", "127.0.0.1:11434"]);
    assert!(rig.seen.looked_up.lock().is_empty());
}

#[tokio::test]
async fn bytes_behind_connect_arrive_and_half_close_works() {
    let rig = Rig::allowing(&["public.test"]).await;
    let mut stream = TcpStream::connect(rig.address).await.unwrap();
    stream.write_all(b"CONNECT public.test:443 HTTP/1.1\r\n\r\nearly").await.unwrap();
    stream.shutdown().await.unwrap();
    assert!(rest(stream).await.ends_with("\r\n\r\nearly<end>"));
}

#[tokio::test]
async fn a_large_stream_arrives_unchanged() {
    let rig = Rig::allowing(&["public.test"]).await;
    let (mut reader, mut writer) = rig.send("CONNECT public.test:443 HTTP/1.0\r\n\r\n").await.1.into_split();
    let sent: Vec<u8> = (0..8_000_000u32).map(|index| (index % 251) as u8).collect();
    let mut received = Vec::new();
    let send = async { writer.write_all(&sent).await.map(|()| drop(writer)) };
    tokio::try_join!(send, reader.read_to_end(&mut received)).unwrap();
    assert!(received == [&sent[..], b"<end>"].concat());
}

#[tokio::test]
async fn an_idle_tunnel_is_not_cut() {
    let rig = Rig::allowing(&["public.test"]).await;
    let (_, mut stream) = rig.connect("public.test:443").await;
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(24 * 3600)).await;
    tokio::time::resume();
    stream.write_u8(7).await.unwrap();
    assert_eq!(stream.read_u8().await.unwrap(), 7);
}

#[tokio::test]
async fn headers_are_bounded_in_size() {
    let rig = Rig::allowing(&["public.test"]).await;
    for (size, status) in [(15 << 10, 200), (16 << 10, 431)] {
        let request = format!("CONNECT public.test:443 HTTP/1.1\r\nPad: {}\r\n\r\n", "x".repeat(size));
        assert_eq!(rig.send(&request).await.0, status);
    }
}

#[tokio::test]
async fn headers_have_ten_seconds() {
    let rig = Rig::allowing(&[]).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    stream.write_all(b"CONNECT public.test:443 HTTP/1.1\r\n").await.unwrap();
    let (client, _) = listener.accept().await.unwrap();
    client.readable().await.unwrap();
    tokio::time::pause();
    let start = Instant::now();
    assert!(rig.proxy.serve_either(client).await.is_err());
    assert_eq!(start.elapsed().as_secs(), 10);
}

#[tokio::test]
async fn dialling_has_ten_seconds_and_failure_is_502() {
    let rig = Rig::allowing(&["*"]).await;
    assert_eq!(rig.status("absent.test:443").await, 502);
    tokio::time::pause();
    let start = Instant::now();
    let opened = rig.proxy.open(&"silent.test:443".parse().unwrap(), Via::Proxy).await;
    assert!(matches!(opened, Err(Failure::Unreachable(error)) if error.kind() == io::ErrorKind::TimedOut));
    assert_eq!(start.elapsed().as_secs(), 10);
}

#[tokio::test]
async fn nothing_is_dialled_that_could_not_be_logged() {
    let rig = Rig::allowing(&["public.test"]).await;
    rig.seen.log_is_broken.store(true, Ordering::SeqCst);
    assert_eq!((rig.status("public.test:443").await, rig.dialled().len()), (503, 0));
    rig.seen.log_is_broken.store(false, Ordering::SeqCst);
    assert_eq!(rig.status("public.test:443").await, 200);
}

#[tokio::test]
async fn other_requests_are_refused_and_logged() {
    let rig = Rig::allowing(&["public.test"]).await;
    for (request, status) in [
        ("GET https://public.test/ HTTP/1.1\r\n\r\n", 501),
        ("GET http://other.test/ HTTP/1.1\r\n\r\n", 403),
        ("GET http://public.test@other.test/ HTTP/1.1\r\nHost: public.test\r\n\r\n", 403),
        ("GET http://public.test:99999/ HTTP/1.1\r\n\r\n", 400),
        ("GET / HTTP/1.1\r\n\r\n", 400),
        ("CONNECT public.test HTTP/1.1\r\n\r\n", 400),
        ("CONNECT x@public.test:443 HTTP/1.1\r\n\r\n", 400),
    ] {
        assert_eq!(rig.send(request).await.0, status, "{request}");
    }
    assert_eq!((rig.seen.decisions.lock().len(), rig.dialled().len()), (7, 0));
}

#[tokio::test]
async fn socks_has_the_same_guard_and_keeps_the_bytes_behind_its_request() {
    let rig = Rig::allowing(&["*"]).await;
    for (command, name, reply) in [
        (1, "public.test", 0),
        (1, "inner.test", 2),
        (1, "0x7f.1", 2),
        (1, "absent.test", 4),
        (3, "public.test", 7),
    ] {
        let mut stream = TcpStream::connect(rig.address).await.unwrap();
        let behind = if reply == 0 { "early" } else { "" };
        let request =
            [&[5, 1, 0, 5, command, 0, 3, name.len() as u8], name.as_bytes(), &[0, 22], behind.as_bytes()];
        stream.write_all(&request.concat()).await.unwrap();
        stream.shutdown().await.unwrap();
        let answer = rest(stream).await;
        assert_eq!((answer.as_bytes()[3], answer.ends_with("early<end>")), (reply, reply == 0), "{name}");
    }
    assert_eq!(rig.dialled(), [format!("{PUBLIC}:22")]);
}

#[tokio::test]
async fn a_tunnel_is_closed_once_its_port_or_its_private_address_is_no_longer_allowed() {
    let allowing = |patterns: &[&str]| Rules {
        allowed: patterns.iter().map(|text| text.parse().unwrap()).collect(),
        ..Rules::default()
    };
    let rig = Rig::allowing(&["*", "10.0.0.0/8"]).await;
    let (inner, mut public) = (rig.connect("inner.test:80").await.1, rig.connect("public.test:80").await.1);
    rig.proxy.rules.replace(allowing(&["*"]));
    assert_eq!(rest(inner).await, "");
    public.write_u8(7).await.unwrap();
    assert_eq!(public.read_u8().await.unwrap(), 7);
    rig.proxy.rules.replace(Rules { ports: [443].into(), ..allowing(&["*"]) });
    assert_eq!(rest(public).await, "");
}

#[tokio::test]
async fn observing_lets_through_what_is_not_listed_and_keeps_the_guard() {
    let rig = Rig::new(Rules {
        mode: Mode::Observe,
        by_hand: vec![("mixed.test".parse().unwrap(), false)],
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
        assert_eq!(rig.status(refused).await, 403, "{refused}");
    }
    assert_eq!((rig.status("public.test:80").await, rig.dialled()), (200, vec![format!("{PUBLIC}:80")]));
    let last = rig.seen.decisions.lock().pop().unwrap().verdict;
    assert_eq!(last, Verdict::Observe(vec![PUBLIC.parse().unwrap()], Refusal::NotListed));
}

#[tokio::test]
async fn a_question_that_nobody_answers_is_a_refusal_after_a_minute_and_no_lookup() {
    let rig = Rig::new(Rules { mode: Mode::Ask, ..Rules::default() }).await;
    tokio::time::pause();
    let (start, target) = (Instant::now(), "public.test:443".parse().unwrap());
    let (first, second) =
        tokio::join!(rig.proxy.open(&target, Via::Proxy), rig.proxy.open(&target, Via::Proxy));
    assert!([first, second].iter().all(|opened| matches!(opened, Err(Failure::Refused(Refusal::NotListed)))));
    assert_eq!((start.elapsed().as_secs(), rig.proxy.rules.waiting()), (60, vec![]));
    let asked = rig.seen.decisions.lock().iter().filter(|made| made.verdict == Verdict::Ask).count();
    assert_eq!((asked, rig.seen.looked_up.lock().len()), (1, 0));
}

#[tokio::test]
async fn an_address_that_is_denied_by_hand_is_not_reached_under_a_name() {
    let allowed = vec!["*".parse().unwrap(), "10.0.0.0/8".parse().unwrap()];
    let by_hand = [PUBLIC, "10.1.0.0/16"].map(|pattern| (pattern.parse().unwrap(), false)).into();
    let rig = Rig::new(Rules { allowed, by_hand, ..Rules::default() }).await;
    assert_eq!(
        [
            rig.status("public.test:80").await,
            rig.status("inner.test:80").await,
            rig.status("10.2.0.1:80").await
        ],
        [403, 403, 200]
    );
}

#[tokio::test]
async fn a_silent_address_only_delays_the_next_which_is_of_the_other_family() {
    let rig = Rig::allowing(&["*"]).await;
    assert_eq!(rig.status("slow.test:443").await, 200);
    assert_eq!(rig.dialled()[..2], [format!("{SILENT}:443"), "[2606:4700::1]:443".to_owned()]);
}

#[tokio::test]
async fn behind_an_upstream_proxy_the_guard_takes_what_is_known_here() {
    let upstream = UpstreamProxy::parse("10.9.9.9:3128").unwrap().bypassing("public.test");
    let rig =
        Rig::behind(Some(upstream), Rules { allowed: vec!["*".parse().unwrap()], ..Rules::default() }).await;
    for private in ["inner.test:80", "mixed.test:80", "metadata.test:80", "10.9.9.9:3128", "localhost:22"] {
        assert_eq!(rig.status(private).await, 403, "{private}");
    }
    // The echo server is no proxy.
    assert_eq!((rig.status("absent.test:443").await, rig.status("public.test:443").await), (502, 200));
    assert_eq!(rig.dialled(), ["10.9.9.9:3128".to_owned(), format!("{PUBLIC}:443")]);
}

#[tokio::test(start_paused = true)]
async fn behind_an_upstream_proxy_lookups_that_hang_do_not_lift_the_guard() {
    let rules = Rules { allowed: vec!["*".parse().unwrap()], ..Rules::default() };
    let Rig { proxy, .. } = Rig::behind(UpstreamProxy::parse(&format!("{SILENT}:3128")).ok(), rules).await;
    let open = async |target: &str| proxy.open(&target.parse().unwrap(), Via::Proxy).await.err().unwrap();
    let taken = proxy.lookups.clone().try_acquire_many_owned(MAX_LOOKUPS as u32).unwrap();
    assert!(matches!(open("inner.test:443").await, Failure::Refused(Refusal::TooManyTunnels)));
    drop(taken);
    assert!(matches!(open("inner.test:443").await, Failure::Refused(Refusal::PrivateAddress(_))));
    for _ in 0..2 {
        assert!(matches!(open("hangs.test:443").await, Failure::Unreachable(_)));
    }
    assert_eq!(*proxy.owner.looked_up.lock(), ["inner.test", "hangs.test"]);
}

#[tokio::test]
async fn a_plain_request_whose_client_is_gone_gives_its_place_back() {
    let rig = Rig::allowing(&["silent.test"]).await;
    let mut client = TcpStream::connect(rig.address).await.unwrap();
    client.write_all(b"GET http://silent.test/ HTTP/1.1\r\n\r\n").await.unwrap();
    while rig.dialled().is_empty() {
        tokio::task::yield_now().await;
    }
    reset(&client).unwrap();
    drop(client);
    let all = tokio::time::timeout(DIAL_TIME / 2, rig.proxy.tunnels.acquire_many(MAX_TUNNELS as u32));
    assert!(all.await.is_ok());
}

#[tokio::test]
async fn questions_beyond_a_few_dozen_are_refused_at_once() {
    let rig = Rig::new(Rules { mode: Mode::Ask, ..Rules::default() }).await;
    let target = "other.test:1".parse().unwrap();
    let waiting = Vec::from_iter(std::iter::from_fn(|| rig.proxy.rules.wait_for(&target)));
    assert_eq!((waiting.len(), rig.status("public.test:1").await), (64, 403));
}
