//! What a new connection costs: through a sandbox's proxy, through tinyproxy, and directly.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use crate::tunnel::{own_proxy, tunnel_to};
use crate::{Bench, Target, median, report, succeed};

/// Makes this program the client. The way follows, then the server's port and the number of clients.
pub const CLIENT_ARGUMENT: &str = "connect";
const CONNECTIONS: usize = 1200;
const AT_ONCE: usize = 8;
const ROUNDS: usize = 31;
const NAME: &str = "server.test";

struct Tinyproxy {
    process: Child,
    _folder: tempfile::TempDir,
}

impl Drop for Tinyproxy {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

pub fn compare(bench: &Bench) -> bool {
    let (this, policy) = (std::env::current_exe().unwrap(), bench.home.path().join("connections.yaml"));
    std::fs::write(
        &policy,
        format!("network: {{domains: [127.0.0.1, {NAME}], hosts: {{{NAME}: 127.0.0.1}}}}"),
    )
    .unwrap();
    let sample = |way: &str, clients: usize| {
        let mut command = bench.command(&this);
        if ["proxy", "name"].contains(&way) {
            command = bench.airlock();
            command.args(["run", "--policy"]).arg(&policy).arg("--allow-read").args([&this, &this]);
        }
        // Closed connections linger, and would slow the search for a free port if they all led to the same one.
        let printed = succeed(command.args([CLIENT_ARGUMENT, way, &echo_server(), &clients.to_string()]));
        printed.trim().parse::<f64>().unwrap()
    };
    let measure = |clients: usize| {
        let round = |_| {
            let [(_filtering, peer), (_bare, bare)] = [true, false].map(start_tinyproxy);
            ["proxy", "name", &peer, &bare, "direct"].map(|way| sample(way, clients))
        };
        let rounds: Vec<[f64; 5]> = (0..ROUNDS).map(round).collect();
        [0, 1, 2, 3, 4].map(|way| median(rounds.iter().map(|round| round[way]).collect()))
    };
    let ([proxy, name, peer, bare, direct], [times @ .., direct_time]) = (measure(AT_ONCE), measure(1));
    let [proxy_time, name_time, peer_time, bare_time] = times.map(|time| time - direct_time);
    let met = [
        report("new connections, beside tinyproxy", "a second", [proxy, peer], Target::AtLeast(1.0)),
        report("the same, beside tinyproxy with no list and no log", "a second", [proxy, bare], Target::None),
        report("the same, beside direct ones", "a second", [proxy, direct], Target::None),
        report("the same by a client that knows no proxy", "a second", [name, direct], Target::None),
        report(
            "latency added to a new connection, beside tinyproxy",
            "µs",
            [proxy_time, peer_time],
            Target::AtMost(1.0),
        ),
        report(
            "the same, beside tinyproxy with no list and no log",
            "µs",
            [proxy_time, bare_time],
            Target::None,
        ),
        report("the same for a client that knows no proxy", "µs", [name_time, bare_time], Target::None),
    ];
    !met.contains(&false)
}

/// Sends back one byte on each connection, and closes it. Returns the port.
fn echo_server() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    for listener in (0..AT_ONCE).map(|_| listener.try_clone().unwrap()) {
        std::thread::spawn(move || {
            for mut client in listener.incoming().map(Result::unwrap) {
                client.read_exact(&mut [0]).and_then(|()| client.write_all(&[0])).unwrap();
            }
        });
    }
    listener.local_addr().unwrap().port().to_string()
}

/// With `has_same_job` it keeps to a list of hosts and logs each connection, as Airlock always does.
fn start_tinyproxy(has_same_job: bool) -> (Tinyproxy, String) {
    // In memory, because it syncs its log after each line, and Airlock does not.
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let job = match has_same_job {
        true => "Filter \"hosts\"\nFilterDefaultDeny Yes\nLogFile \"log\"\nLogLevel Connect",
        false => "LogLevel Critical",
    };
    let config = format!("Listen 127.0.0.1\nPort {}\nMaxClients 256\n{job}\n", address.port());
    for (name, text) in [("config", &*config), ("hosts", "127.0.0.1\n")] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let process = Command::new("tinyproxy").args(["-d", "-c", "config"]).current_dir(&folder).spawn();
    let running = Tinyproxy { process: process.expect("install tinyproxy"), _folder: folder };
    let is_up = |_| {
        TcpStream::connect(address).inspect_err(|_| std::thread::sleep(Duration::from_millis(10))).is_ok()
    };
    assert!((0..500).any(is_up));
    (running, address.to_string())
}

/// With several `clients`, prints the connections a second. With one, the median microseconds until the first byte is back.
pub fn client(way: &str, port: &str, clients: usize) {
    let (server, proxy) =
        (format!("127.0.0.1:{port}"), if way == "proxy" { own_proxy() } else { way.to_owned() });
    let exchange = |_| {
        let start = Instant::now();
        let mut stream = match way {
            "direct" => TcpStream::connect(&server).unwrap(),
            "name" => TcpStream::connect(format!("{NAME}:{port}")).unwrap(),
            _ => tunnel_to(&proxy, &server),
        };
        stream.write_all(&[0]).and_then(|()| stream.read_exact(&mut [0])).unwrap();
        let time = start.elapsed().as_secs_f64() * 1e6;
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
        time
    };
    let (run, start) = (|| (0..CONNECTIONS / clients).map(exchange).collect::<Vec<f64>>(), Instant::now());
    if clients == 1 {
        return println!("{}", median(run()));
    }
    std::thread::scope(|scope| (0..clients).for_each(|_| drop(scope.spawn(run))));
    println!("{}", CONNECTIONS as f64 / start.elapsed().as_secs_f64());
}
