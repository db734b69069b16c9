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
            client.read_exact(&mut [0]).unwrap();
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
    report("one tunnel, beside a direct connection", "GB/s", speeds, Target::AtLeast(0.5))
}

/// Prints the gigabytes a second at which the server's bytes arrived.
pub fn client(route: &str, port: &str) {
    let server = format!("127.0.0.1:{port}");
    let mut stream =
        if route == "proxy" { tunnel_to(&own_proxy(), &server) } else { TcpStream::connect(server).unwrap() };
    stream.write_all(&[0]).unwrap();
    let (mut chunk, start) = (vec![0; CHUNK], Instant::now());
    let received: usize =
        std::iter::repeat_with(|| stream.read(&mut chunk).unwrap()).take_while(|size| *size > 0).sum();
    assert_eq!(received, BYTES);
    println!("{}", BYTES as f64 / 1e9 / start.elapsed().as_secs_f64());
}

/// The address of the sandbox's proxy.
pub fn own_proxy() -> String {
    std::env::var("HTTPS_PROXY").unwrap().replace("http://", "")
}

/// Nothing that the server says may follow the proxy's answer before the client has spoken.
pub fn tunnel_to(proxy: &str, server: &str) -> TcpStream {
    let mut stream = TcpStream::connect(proxy).unwrap();
    stream.write_all(format!("CONNECT {server} HTTP/1.1\r\n\r\n").as_bytes()).unwrap();
    let (mut head, mut part) = (Vec::new(), [0; 256]);
    while !head.ends_with(b"\r\n\r\n") {
        let size = stream.read(&mut part).unwrap();
        assert!(size > 0);
        head.extend(&part[..size]);
    }
    assert_eq!(&head[9..12], b"200");
    stream
}
