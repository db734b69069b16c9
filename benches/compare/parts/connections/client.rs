//! The client process, which opens many short connections and times them.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Instant;

use crate::harness::http_proxy::{open_tunnel, session_proxy_address};
use crate::harness::sampling::median;

/// The first argument of the client process. The next three are the transport, the server's port and the number of
/// threads.
pub const SUBCOMMAND: &str = "connect";
/// The host name that the session's policy maps to loopback.
pub const SERVER_NAME: &str = "server.test";
const TOTAL_CONNECTIONS: usize = 1200;

/// How the client reaches the server.
#[derive(Clone, Copy)]
pub enum Transport {
    /// From a session, with `CONNECT` to the session's proxy.
    SessionProxy,
    /// From a session, by resolving the server's name and connecting to the result.
    IgnoringProxy,
    /// From the host, with `CONNECT` to the proxy at this address.
    OtherProxy(SocketAddr),
    /// From the host, with no proxy.
    Direct,
}

impl Transport {
    pub fn to_arg(self) -> String {
        match self {
            Self::SessionProxy => "proxy".to_owned(),
            Self::IgnoringProxy => "name".to_owned(),
            Self::OtherProxy(address) => address.to_string(),
            Self::Direct => "direct".to_owned(),
        }
    }

    fn from_arg(arg: &str) -> Self {
        match arg {
            "proxy" => Self::SessionProxy,
            "name" => Self::IgnoringProxy,
            "direct" => Self::Direct,
            address => Self::OtherProxy(address.parse().unwrap()),
        }
    }
}

/// With one thread, prints the median latency in microseconds. With several, prints the connections per second.
pub fn run(transport: &str, port: &str, threads: usize) {
    let client = Client::new(Transport::from_arg(transport), port);
    if threads == 1 {
        println!("{}", median(client.latencies_us(TOTAL_CONNECTIONS)));
        return;
    }

    let start = Instant::now();
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| client.latencies_us(TOTAL_CONNECTIONS / threads));
        }
    });
    println!("{}", TOTAL_CONNECTIONS as f64 / start.elapsed().as_secs_f64());
}

struct Client {
    proxy: Option<String>,
    server: String,
}

impl Client {
    fn new(transport: Transport, port: &str) -> Self {
        let loopback = format!("127.0.0.1:{port}");
        match transport {
            Transport::SessionProxy => Self { proxy: Some(session_proxy_address()), server: loopback },
            Transport::IgnoringProxy => Self { proxy: None, server: format!("{SERVER_NAME}:{port}") },
            Transport::OtherProxy(address) => Self { proxy: Some(address.to_string()), server: loopback },
            Transport::Direct => Self { proxy: None, server: loopback },
        }
    }

    fn latencies_us(&self, connections: usize) -> Vec<f64> {
        (0..connections).map(|_| self.latency_us()).collect()
    }

    /// Opens a connection, sends one byte, and returns the time until the server's byte arrives.
    fn latency_us(&self) -> f64 {
        let start = Instant::now();
        let mut stream = match &self.proxy {
            Some(proxy) => open_tunnel(proxy, &self.server),
            None => TcpStream::connect(&self.server).unwrap(),
        };
        stream.write_all(&[0]).unwrap();
        stream.read_exact(&mut [0]).unwrap();
        let latency = start.elapsed();
        assert_eq!(stream.read(&mut [0]).unwrap(), 0, "the server should close the connection");
        latency.as_secs_f64() * 1e6
    }
}
