//! Connects to a server through an HTTP proxy.

use std::io::{Read, Write};
use std::net::TcpStream;

/// Returns the `host:port` of the proxy of the session that this process runs in.
pub fn session_proxy_address() -> String {
    std::env::var("HTTPS_PROXY").unwrap().replace("http://", "")
}

/// Opens a `CONNECT` tunnel to `server`.
///
/// The server must wait for the client to send first, because this function could read past the proxy's response.
pub fn open_tunnel(proxy: &str, server: &str) -> TcpStream {
    let mut stream = TcpStream::connect(proxy).unwrap();
    stream.write_all(format!("CONNECT {server} HTTP/1.1\r\n\r\n").as_bytes()).unwrap();
    let mut response: Vec<u8> = Vec::new();
    let mut buffer = [0; 256];
    while !response.ends_with(b"\r\n\r\n") {
        let length = stream.read(&mut buffer).unwrap();
        assert!(length > 0, "the proxy closed the connection before the end of its response");
        response.extend_from_slice(&buffer[..length]);
    }
    let status_code = &response["HTTP/1.1 ".len()..][..3];
    assert_eq!(status_code, b"200");
    stream
}
