//! The requests that the engine's first process makes to Podman. Podman's responses are not trusted.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use serde_json::Value;

/// Where Podman serves the API. The folder must be read-only in the engine. Otherwise a container could put a symlink
/// there, and have this process connect to a socket that the engine cannot reach.
pub const PODMAN_SOCKET: &str = "/dev/airlock/podman.sock";

/// Returns the body of the response, which must be a success. With HTTP/1.0, the body is simply the rest of the stream.
pub fn get(path: &str) -> io::Result<impl Read + use<>> {
    let mut podman = UnixStream::connect(PODMAN_SOCKET)?;
    podman.write_all(format!("GET /v4.0.0/libpod{path} HTTP/1.0\r\n\r\n").as_bytes())?;
    let mut response = BufReader::new(podman);
    let head = response.by_ref().lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    match head.collect::<io::Result<Vec<String>>>()?.first().and_then(|line| line.split(' ').nth(1)) {
        Some("200") => Ok(response),
        _ => Err(io::Error::other(format!("Podman has rejected the request for {path}"))),
    }
}

/// The events that match every one of `filters`, whose values must need no escapes in a URL.
pub fn events(
    filters: &[(&str, &str)],
    query: &str,
) -> io::Result<impl Iterator<Item = io::Result<Value>> + use<>> {
    let filters =
        Vec::from_iter(filters.iter().map(|(key, value)| format!("%22{key}%22:%5B%22{value}%22%5D")));
    let body = get(&format!("/events?{query}&filters=%7B{}%7D", filters.join(",")))?;
    Ok(serde_json::Deserializer::from_reader(body).into_iter().map(|event| Ok(event?)))
}
