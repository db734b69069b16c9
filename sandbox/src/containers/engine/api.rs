//! Relays Docker's API between the session and Podman. The relay corrects one response, and restricts nothing.
//!
//! Before version 4.6, Podman reports the status 0 for every container that a client waits for until it is removed. So
//! `docker run --rm` would succeed even if the container's tests have failed. The relay then takes the status from
//! Podman's events.

use std::convert::Infallible;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc;
use std::time::Duration;

use super::client::{self, PODMAN_SOCKET};

/// The body with which Podman reports success. It is written in one piece.
const SUCCESS: &[u8] = br#"{"StatusCode":0,"Error":null}"#;
const BUFFER_SIZE: usize = 64 << 10;
/// The pause after `accept` fails, which happens when the process is out of descriptors.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// Clients stay in the backlog until Podman has started. If Podman fails instead, the daemon tells them why.
pub fn serve(listener: &UnixListener) -> io::Result<Infallible> {
    listener.set_nonblocking(false)?;
    client::get("/_ping")?;
    loop {
        let start = |(client, _)| std::thread::Builder::new().spawn(move || relay(&client));
        // A failure concerns only one client, which sees its connection close.
        if listener.accept().and_then(start).is_err() {
            std::thread::sleep(ACCEPT_RETRY_DELAY);
        }
    }
}

fn relay(client: &UnixStream) -> io::Result<()> {
    let podman = &UnixStream::connect(PODMAN_SOCKET)?;
    let (awaited, next_awaited) = mpsc::sync_channel(1);
    std::thread::scope(|scope| {
        let send_requests = move || {
            copy(client, podman, |request| {
                // The queue is full only if the client has not waited for its previous response.
                awaited_container(request).map(|container| awaited.try_send(container));
                Ok(())
            })
        };
        std::thread::Builder::new().spawn_scoped(scope, send_requests)?;
        let copied = copy(podman, client, |response| {
            if memchr::memmem::find(response, br#"{"StatusCode":"#).is_some()
                && let Ok(container) = next_awaited.try_recv()
                && let Some(start) = memchr::memmem::find(response, SUCCESS)
                && let Some(status) = last_exit_status(&container)?
            {
                // The length of the body has been sent already, so it must not change.
                let body = format!("{:1$}", format!(r#"{{"StatusCode":{status}}}"#), SUCCESS.len());
                response[start..][..SUCCESS.len()].copy_from_slice(body.as_bytes());
            }
            Ok(())
        });
        // Podman has closed the connection, so the other thread must not wait for the client.
        client.shutdown(Shutdown::Both).and(copied)
    })
}

/// Copies until the end of `from`, and passes that end on. `inspect` can change each piece.
fn copy(
    mut from: &UnixStream,
    mut to: &UnixStream,
    mut inspect: impl FnMut(&mut [u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_SIZE];
    let mut copy_all = || loop {
        let size = from.read(&mut buffer)?;
        if size == 0 {
            return Ok(());
        }
        inspect(&mut buffer[..size])?;
        to.write_all(&buffer[..size])?;
    };
    let copied = copy_all();
    to.shutdown(Shutdown::Write).and(copied)
}

/// The container for whose removal `request` waits. A client writes the head of a request in one piece.
fn awaited_container(request: &[u8]) -> Option<String> {
    let path = request.strip_prefix(b"POST /")?.split(|byte| *byte == b' ').next()?;
    let (_, container) =
        str::from_utf8(path).ok()?.strip_suffix("/wait?condition=removed")?.rsplit_once('/')?;
    Some(container.to_owned())
}

fn last_exit_status(container: &str) -> io::Result<Option<i32>> {
    let events =
        client::events(&[("container", container), ("event", "died")], "stream=false&since=1970-01-02")?;
    let status =
        |event: serde_json::Value| event["Actor"]["Attributes"]["containerExitCode"].as_str()?.parse().ok();
    Ok(events.last().transpose()?.and_then(status))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_wait_for_a_removal_is_recognized() {
        let request =
            |line: &str| awaited_container(format!("{line} HTTP/1.1\r\nHost: a\r\n\r\n").as_bytes());
        assert_eq!(request("POST /v1.41/containers/abc/wait?condition=removed").as_deref(), Some("abc"));
        assert_eq!(request("POST /containers/abc/wait?condition=removed").as_deref(), Some("abc"));
        assert_eq!(request("POST /v1.41/containers/abc/wait?condition=next-exit"), None);
        assert_eq!(request("text POST /containers/abc/wait?condition=removed"), None);
    }
}
