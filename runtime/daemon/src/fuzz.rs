//! What must hold for any bytes that reach a parser. Each function panics if it does not.

#![allow(clippy::unwrap_used)]

use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use airlock_actors::tool_protocol::{ForwardSignal, MAX_REQUEST, ToolRequest};
use airlock_base::framing::FrameReader;
use airlock_control::protocol::{Hello, Remark, Request};
use airlock_policy::language::{Chain, with_domain};
use airlock_policy::setting::Setting;
use airlock_sandbox::Layer;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Reads `body` as the daemon would. What it takes must mean the same when it is passed on.
fn received<T: Serialize + DeserializeOwned>(mut inbox: FrameReader, body: &[u8]) -> Option<T> {
    let (mut client, daemon) = UnixStream::pair().unwrap();
    client.write_all(&[&(body.len() as u32).to_be_bytes(), body].concat()).unwrap();
    drop(client);
    let (message, _) =
        std::iter::repeat_with(|| inbox.advance::<T>(daemon.as_fd())).find_map(Result::transpose)?.ok()?;
    let written = rmp_serde::to_vec_named(&message).unwrap();
    assert_eq!(rmp_serde::to_vec_named(&rmp_serde::from_slice::<T>(&written).unwrap()).unwrap(), written);
    Some(message)
}

/// A frame on the control socket, of no more than a socket's buffer holds; or the plaintext of one that a channel carries.
pub fn control_frame(body: &[u8]) {
    received::<Hello>(FrameReader::default(), body).as_ref().map(Hello::is_newer);
    received::<Request>(FrameReader::default(), body);
    received::<Remark>(FrameReader::default(), body);
    crate::channel::parse_for_fuzzing(body);
}

/// The same on the socket inside a session. A directory that gets through is absolute, and has no `..`.
pub fn tool_frame(body: &[u8]) {
    if let Some(ToolRequest::Exec(call)) = received(FrameReader::untrusted(MAX_REQUEST), body) {
        assert!(call.cwd.is_none_or(|cwd| cwd.is_absolute() && cwd.iter().all(|name| name != "..")));
    }
    received::<ForwardSignal>(FrameReader::untrusted(MAX_REQUEST), body);
}

/// A policy file. An error names the file, and a policy that loads still does once a host is added.
pub fn policy(bytes: &[u8]) {
    let setting = Setting::example();
    let parse =
        |bytes: &[u8]| Chain::parse(&setting.cwd.join("airlock.yaml"), bytes.into(), Layer::User, &setting);
    match parse(bytes) {
        // A base's path can lead to any file of this machine.
        Err(error) => assert!(
            error.to_string().starts_with("airlock.yaml") || error.to_string().starts_with('/'),
            "{error}"
        ),
        Ok(_) => {
            if let Ok(edited) = with_domain("airlock.yaml", bytes, &"added.test".parse().unwrap()) {
                parse(&edited).unwrap();
            }
        }
    }
}
