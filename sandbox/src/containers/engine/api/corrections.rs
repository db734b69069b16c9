//! The responses of Podman that would mislead Docker's clients.
//!
//! A client writes the head of a request in one piece, and Podman writes each of these responses in one piece.

use std::io;

use memchr::memmem;
use serde_json::Value;

use super::client;

/// The body with which Podman reports that a container has succeeded.
const SUCCESS: &[u8] = br#"{"StatusCode":0,"Error":null}"#;
const UPGRADED: &str = "HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n";
/// The start of a frame of an attached container's standard error. The frame's length follows.
const STDERR_FRAME: [u8; 4] = [2, 0, 0, 0];

/// A request whose response may need a correction.
#[derive(Debug, PartialEq, Eq)]
pub enum Correction {
    /// Before version 4.6, Podman reports the status 0 to every client that waits for this container's removal. So
    /// `docker run --rm` would succeed even if the container's tests have failed.
    ExitStatus(String),
    /// Podman finds out that a container cannot start when a client attaches, and the client then hides the cause.
    Attach,
}

/// What to do after a piece of a response has been passed on.
#[derive(PartialEq, Eq)]
pub enum Next {
    /// The correction may apply to a later piece.
    KeepWaiting,
    Continue,
    Close,
}

impl Correction {
    pub fn for_request(request: &[u8]) -> Option<Self> {
        let target = request.strip_prefix(b"POST /")?.split(|byte| *byte == b' ').next()?;
        let (path, query) = str::from_utf8(target).ok()?.split_once('?')?;
        match path.rsplit('/').collect::<Vec<_>>()[..] {
            [.., "libpod", _] => None,
            ["wait", container, "containers", ..] if query == "condition=removed" => {
                Some(Self::ExitStatus(container.to_owned()))
            }
            ["attach", _, "containers", ..] => Some(Self::Attach),
            _ => None,
        }
    }

    pub fn apply(&self, response: &mut Vec<u8>) -> io::Result<Next> {
        match self {
            // The head is sent at once, and the body when the container is gone.
            Self::ExitStatus(_) if response.starts_with(b"HTTP/1.1 200") && !has_status(response) => {
                return Ok(Next::KeepWaiting);
            }
            Self::ExitStatus(container) => {
                if let Some(start) = memmem::find(response, SUCCESS)
                    && let Some(status) = last_exit_status(container)?
                {
                    // The length of the body has been sent too, so it must not change.
                    let body = format!("{:1$}", format!(r#"{{"StatusCode":{status}}}"#), SUCCESS.len());
                    response[start..][..SUCCESS.len()].copy_from_slice(body.as_bytes());
                }
            }
            Self::Attach => {
                if let Some(cause) = start_failure(response) {
                    // The client then tries to start the container, which fails as it does with Docker.
                    let length = (cause.len() as u32).to_be_bytes();
                    *response = [UPGRADED.as_bytes(), &STDERR_FRAME, &length, cause.as_bytes()].concat();
                    return Ok(Next::Close);
                }
            }
        }
        Ok(Next::Continue)
    }
}

fn has_status(response: &[u8]) -> bool {
    memmem::find(response, br#"{"StatusCode":"#).is_some()
}

fn last_exit_status(container: &str) -> io::Result<Option<i32>> {
    let events =
        client::events(&[("container", container), ("event", "died")], "stream=false&since=1970-01-02")?;
    let status = |event: Value| event["Actor"]["Attributes"]["containerExitCode"].as_str()?.parse().ok();
    Ok(events.last().transpose()?.and_then(status))
}

/// The message of `response`, as a line, if it says that a container could not be prepared.
fn start_failure(response: &[u8]) -> Option<String> {
    let (head, body) = str::from_utf8(response).ok()?.split_once("\r\n\r\n")?;
    ["HTTP/1.1 409", "HTTP/1.1 500"].iter().find(|status| head.starts_with(**status))?;
    let body: Value = serde_json::from_str(body).ok()?;
    Some(format!("{}\n", body["message"].as_str()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_dockers_requests_to_attach_and_to_await_a_removal_are_corrected() {
        let request =
            |line: &str| Correction::for_request(format!("{line} HTTP/1.1\r\nHost: a\r\n\r\n").as_bytes());
        let exit_status = Some(Correction::ExitStatus("abc".into()));
        assert_eq!(request("POST /v1.41/containers/abc/wait?condition=removed"), exit_status);
        assert_eq!(request("POST /containers/abc/wait?condition=removed"), exit_status);
        assert_eq!(request("POST /v1.41/containers/abc/attach?stream=1"), Some(Correction::Attach));
        assert_eq!(request("POST /v4.3.1/libpod/containers/abc/attach?stream=1"), None);
        assert_eq!(request("POST /v1.41/containers/abc/wait?condition=next-exit"), None);
        assert_eq!(request("text POST /containers/abc/wait?condition=removed"), None);
    }
}
