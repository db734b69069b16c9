//! A roost with a thousand wings: what each costs it, and what its relay adds to a key's echo.
//!
//! One wing is real. The others are enrolled, connect and answer heartbeats as a wing does, but have no daemon.

use std::io::{BufRead, BufReader, Lines};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, ChildStdout, Stdio};
use std::time::{Duration, Instant};

use airlock_control::remote_channel::Purpose;
use airlock_remote::channel::{Decryptor, Encryptor, Handshake, Message, StaticKey};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{self, ClientRequestBuilder, WebSocket};

use crate::idle::kibibytes;
use crate::{Bench, Target, medians, report, succeed};

const WINGS: usize = 1000;
/// More than three heartbeats, after which a wing that was lost would be missed.
const HELD: Duration = Duration::from_secs(50);

struct Running(Child, Lines<BufReader<ChildStdout>>);

impl Running {
    fn start(bench: &Bench, args: &[&str]) -> Self {
        let mut child =
            bench.airlock().args(args).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self(child, lines)
    }

    fn last_word(&mut self) -> String {
        self.1.next().unwrap().unwrap().rsplit(' ').next().unwrap().to_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// A browser that has used a server's link.
struct Browser<'a> {
    bench: &'a Bench,
    host: String,
    cookie: String,
    secret: String,
}

impl<'a> Browser<'a> {
    fn enter(bench: &'a Bench, link: &str) -> Self {
        let page = succeed(bench.command("curl").args(["-sfi", link])) + link;
        let between = |start, end| page.split_once(start).unwrap().1.split(end).next().unwrap().to_owned();
        Self {
            bench,
            host: between("http://", '/'),
            cookie: between("set-cookie: ", ';'),
            secret: between("\"secret\" content=\"", '"'),
        }
    }

    fn ask(&self, path: &str, flags: &[&str]) -> String {
        let mut curl = self.bench.command("curl");
        curl.args(["-sf", "--cookie", &self.cookie, "--oauth2-bearer", &self.secret]).args(flags);
        succeed(curl.arg(format!("{}{path}", self.host)))
    }

    fn post(&self, path: &str, body: Value) -> Value {
        serde_json::from_str(&self.ask(path, &["--json", &body.to_string()])).unwrap()
    }

    fn socket(&self, path: &str, token: &str) -> WebSocket<TcpStream> {
        let stream = TcpStream::connect(&self.host).unwrap();
        stream.set_nodelay(true).unwrap();
        let request = ClientRequestBuilder::new(format!("ws://{}{path}", self.host).parse().unwrap())
            .with_header("Origin", format!("http://{}", self.host))
            .with_header("Cookie", &self.cookie)
            .with_header("Authorization", format!("Bearer {token}"));
        tungstenite::client(request, stream).unwrap().0
    }

    fn add_wing(&self, number: usize) {
        let key = "0".repeat(32);
        let issued = self.post("/api/wings", json!({"name": format!("wing-{number}"), "key": key}));
        let mut socket = self.socket("/uplink/connect", issued["token"].as_str().unwrap());
        send(&mut socket, [json!({"protocol": 1, "key": key, "hosted_relay": "allow"}).to_string().into()]);
        receive(&mut socket);
        std::thread::spawn(move || while socket.read().is_ok() && socket.send(b"null"[..].into()).is_ok() {});
    }

    fn await_wings(&self, count: usize) {
        let since = Instant::now();
        while !self.ask("/metrics", &[]).contains(&format!("airlock_roost_wings {count}\n")) {
            assert!(since.elapsed() < Duration::from_secs(5), "{count} wings are not connected");
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

fn send(socket: &mut WebSocket<TcpStream>, frames: impl IntoIterator<Item = Vec<u8>>) {
    frames.into_iter().for_each(|frame| socket.send(frame.into()).unwrap());
}

fn receive(socket: &mut WebSocket<TcpStream>) -> Vec<u8> {
    std::iter::repeat_with(|| socket.read().unwrap())
        .find(|message| !message.is_ping())
        .unwrap()
        .into_data()
        .into()
}

/// A channel to a new session that returns each key.
struct Terminal(WebSocket<TcpStream>, Encryptor, Decryptor);

impl Terminal {
    fn open(browser: &Browser<'_>, path: &str) -> Self {
        let ask = |args: &[&str]| succeed(browser.bench.airlock().args(args)).trim().to_owned();
        let id = ask(&["run", "-d", "sh", "-c", "stty raw -echo; echo ready; exec cat"]);
        ask(&["session", "wait", &id, "--contains", "ready"]);
        let mut socket = browser.socket(&format!("{path}?purpose=terminal&session={id}"), &browser.secret);
        let prologue = Purpose::Terminal(id).prologue(&ask(&["pair"]));
        let mut handshake = Handshake::initiator(&StaticKey::generate().unwrap(), &prologue).unwrap();
        send(&mut socket, [handshake.write_message().unwrap()]);
        handshake.read_message(&receive(&mut socket)).unwrap();
        send(&mut socket, [handshake.write_message().unwrap()]);
        let (mut sealer, opener) = handshake.finish().unwrap();
        let attach = json!({"type": "attach", "seating": "Control", "size": {"cols": 80, "rows": 24}});
        send(&mut socket, sealer.encrypt_json(&attach).unwrap());
        Self(socket, sealer, opener)
    }

    fn echo(&mut self) -> f64 {
        let (Self(socket, sealer, opener), since) = (self, Instant::now());
        send(socket, sealer.encrypt_bytes(b"~").unwrap());
        while !matches!(opener.decrypt::<Value>(&receive(socket)).unwrap(), Some(Message::Bytes(bytes)) if bytes.contains(&b'~'))
        {
        }
        since.elapsed().as_secs_f64() * 1e6
    }
}

pub fn compare(bench: &Bench) -> bool {
    airlock_sandbox::process::raise_own_limits().unwrap();
    let [mut roost, mut portal] = [["roost", "start"], ["serve", "--local"]]
        .map(|command| Running::start(bench, &[&command[..], &["--listen", "127.0.0.1:0"]].concat()));
    let [far, near] = [&mut roost, &mut portal].map(|server| Browser::enter(bench, &server.last_word()));
    let mut login = Running::start(bench, &["login", &format!("http://{}", far.host)]);
    far.post("/api/device", json!({"user_code": login.last_word()}));
    login.last_word();
    succeed(bench.airlock().args(["wing", "enroll", "--name", "real"]));
    far.await_wings(1);

    let process = Path::new("/proc").join(roost.0.id().to_string());
    let with_one = kibibytes(&process);
    (1..WINGS).for_each(|number| far.add_wing(number));
    std::thread::sleep(HELD);
    far.await_wings(WINGS);
    let with_all = kibibytes(&process);

    let [mut relayed, mut local] = [(&far, "/api/wings/real/channel"), (&near, "/api/channel")]
        .map(|(browser, path)| Terminal::open(browser, path));
    let echo = medians(2000, || relayed.echo(), || local.echo());
    let each = (with_all - with_one) / (WINGS - 1) as f64;
    report(
        "a roost's memory with 1,000 wings, beside one",
        "MiB",
        [with_all / 1024.0, with_one / 1024.0],
        Target::None,
    ) & report("its memory for each further wing, beside the first", "KiB", [each, with_one], Target::None)
        & report("a key's echo through that roost, beside the local portal", "µs", echo, Target::None)
}
