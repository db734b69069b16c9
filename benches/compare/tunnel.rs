//! The throughput of one download from loopback, through a sandbox's proxy and directly.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Instant;

use crate::{Bench, Target, medians, report, succeed};

/// Makes this program the client. `direct` or `proxy` follows, then the server's port.
pub const CLIENT_ARGUMENT: &str = "download";
const BYTES: usize = 2 << 30;
const CHUNK: usize = 128 << 10;

pub fn compare(bench: &Bench) -> bool {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    std::thread::spawn(move || {
        let chunk = vec![7; CHUNK];
        for mut client in listener.incoming().map(Result::unwrap) {
            (0..BYTES / CHUNK).for_each(|_| client.write_all(&chunk).unwrap());
        }
    });
    let this = std::env::current_exe().unwrap();
    let (mut through, mut direct) = (bench.airlock(), bench.command(&this));
    through.args(["run", "--allow-domain", "127.0.0.1", "--allow-read"]).args([&this, &this]);
    through.args([CLIENT_ARGUMENT, "proxy", &port]);
    direct.args([CLIENT_ARGUMENT, "direct", &port]);
    let speed = |client: &mut _| succeed(client).trim().parse().unwrap();
    let speeds = medians(9, || speed(&mut through), || speed(&mut direct));
    report("one tunnel, beside a direct connection", "GB/s", speeds, Target::AtLeast(0.4))
}

/// Prints the gigabytes a second at which the server's bytes arrived.
pub fn client(route: &str, port: &str) {
    let server = format!("127.0.0.1:{port}");
    let mut stream = if route == "proxy" { tunnel_to(&server) } else { TcpStream::connect(server).unwrap() };
    let (mut chunk, start) = (vec![0; CHUNK], Instant::now());
    let received: usize =
        std::iter::repeat_with(|| stream.read(&mut chunk).unwrap()).take_while(|size| *size > 0).sum();
    assert_eq!(received, BYTES);
    println!("{}", BYTES as f64 / 1e9 / start.elapsed().as_secs_f64());
}

fn tunnel_to(server: &str) -> TcpStream {
    let proxy = std::env::var("HTTPS_PROXY").unwrap();
    let mut stream = TcpStream::connect(proxy.trim_start_matches("http://")).unwrap();
    write!(stream, "CONNECT {server} HTTP/1.1\r\n\r\n").unwrap();
    let (mut head, mut byte) = (Vec::new(), [0]);
    while !head.ends_with(b"\r\n\r\n") {
        stream.read_exact(&mut byte).unwrap();
        head.extend(byte);
    }
    assert!(head.starts_with(b"HTTP/1.1 200"));
    stream
}
