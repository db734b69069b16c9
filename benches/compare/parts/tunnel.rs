//! Measures the throughput of one download from a loopback server, through a session's proxy and directly.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Instant;

use crate::harness::fixture::Fixture;
use crate::harness::http_proxy::{open_tunnel, session_proxy_address};
use crate::harness::process::run_for_number;
use crate::harness::sampling::alternating_medians;
use crate::harness::table::{Row, Table};

/// The first argument of the client process. The next two are `direct` or `proxy`, and the server's port.
pub const CLIENT_SUBCOMMAND: &str = "download";
const DOWNLOAD_BYTES: usize = 2 << 30;
const CHUNK_BYTES: usize = 128 << 10;

pub fn run(fixture: &Fixture, table: &mut Table) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    std::thread::spawn(move || serve_downloads(&listener));

    let mut proxied = fixture.benchmark_in_session(&["--allow-domain", "127.0.0.1"]);
    proxied.args([CLIENT_SUBCOMMAND, "proxy", port.as_str()]);
    let mut direct = fixture.benchmark_on_host();
    direct.args([CLIENT_SUBCOMMAND, "direct", port.as_str()]);

    let speeds = alternating_medians(9, || run_for_number(&mut proxied), || run_for_number(&mut direct));
    let label = "Throughput of one proxy tunnel";
    table.print(Row::new(label, "A direct connection", speeds, "GB/s").ratio_at_least(0.5));
}

/// On each connection, waits for one byte from the client and then sends `DOWNLOAD_BYTES`.
fn serve_downloads(listener: &TcpListener) {
    let chunk = vec![7; CHUNK_BYTES];
    for mut client in listener.incoming().map(Result::unwrap) {
        client.read_exact(&mut [0]).unwrap();
        for _ in 0..DOWNLOAD_BYTES / CHUNK_BYTES {
            client.write_all(&chunk).unwrap();
        }
    }
}

/// Downloads once and prints the throughput in GB/s.
pub fn run_client(transport: &str, port: &str) {
    let server = format!("127.0.0.1:{port}");
    let mut stream = match transport {
        "proxy" => open_tunnel(&session_proxy_address(), &server),
        "direct" => TcpStream::connect(server).unwrap(),
        _ => panic!("unknown transport {transport:?}: use `proxy` or `direct`"),
    };
    stream.write_all(&[0]).unwrap();

    let mut buffer = vec![0; CHUNK_BYTES];
    let mut received = 0;
    let start = Instant::now();
    loop {
        let length = stream.read(&mut buffer).unwrap();
        if length == 0 {
            break;
        }
        received += length;
    }
    assert_eq!(received, DOWNLOAD_BYTES);
    println!("{}", DOWNLOAD_BYTES as f64 / 1e9 / start.elapsed().as_secs_f64());
}
