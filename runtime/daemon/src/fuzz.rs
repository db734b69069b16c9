//! The entry points of the fuzz targets. Each passes arbitrary bytes to a parser, and panics if an invariant breaks.

#![allow(clippy::unwrap_used)]

use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use airlock_actors::tool_protocol::{ForwardSignal, MAX_REQUEST, ToolRequest};
use airlock_base::framing::FrameReader;
use airlock_control::protocol::{ClientMessage, Hello, Request};
use airlock_policy::context::LaunchContext;
use airlock_policy::edit::with_grant;
use airlock_policy::language::LoadedPolicy;
use airlock_policy::spec::Grant;
use airlock_sandbox::Layer;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Receives `body` as one frame, as the daemon would. A message that is accepted must survive being serialized and
/// parsed again.
fn receive_frame<T: Serialize + DeserializeOwned>(mut reader: FrameReader, body: &[u8]) -> Option<T> {
    let (mut client, daemon) = UnixStream::pair().unwrap();
    client.write_all(&[&(body.len() as u32).to_be_bytes(), body].concat()).unwrap();
    drop(client);
    let (message, _) =
        std::iter::repeat_with(|| reader.advance::<T>(daemon.as_fd())).find_map(Result::transpose)?.ok()?;
    let serialized = rmp_serde::to_vec_named(&message).unwrap();
    assert_eq!(
        rmp_serde::to_vec_named(&rmp_serde::from_slice::<T>(&serialized).unwrap()).unwrap(),
        serialized
    );
    Some(message)
}

/// Parses `body` as a frame on the control socket, and as the plaintext of an encrypted channel's frame. `body` must
/// fit in a socket's buffer.
pub fn control_frame(body: &[u8]) {
    receive_frame::<Hello>(FrameReader::default(), body).as_ref().map(Hello::is_newer);
    receive_frame::<Request>(FrameReader::default(), body);
    receive_frame::<ClientMessage>(FrameReader::default(), body);
    crate::channel_server::parse_as_every_message(body);
}

/// Parses `body` as a frame on the socket inside a session. An accepted working directory must be absolute, and must
/// have no `..`.
pub fn tool_frame(body: &[u8]) {
    if let Some(ToolRequest::Exec(call)) = receive_frame(FrameReader::untrusted(MAX_REQUEST), body) {
        assert!(call.cwd.is_none_or(|cwd| cwd.is_absolute() && cwd.iter().all(|name| name != "..")));
    }
    receive_frame::<ForwardSignal>(FrameReader::untrusted(MAX_REQUEST), body);
}

/// Parses `bytes` as a policy file. An error must name the file, and a valid policy must stay valid when a host is
/// added.
pub fn policy(bytes: &[u8]) {
    let launch_context = LaunchContext::example();
    let parse = |bytes: &[u8]| {
        LoadedPolicy::parse(
            &launch_context.cwd.join("airlock.yaml"),
            bytes.into(),
            Layer::User,
            &launch_context,
        )
    };
    match parse(bytes) {
        // The error may be in a `base`, which can be any file on this machine.
        Err(error) => assert!(
            error.to_string().starts_with("airlock.yaml") || error.to_string().starts_with('/'),
            "{error}"
        ),
        Ok(_) => {
            let home = airlock_base::AbsPath::from_root("/home/user");
            let host = Grant::Host("added.test".parse().unwrap());
            for grant in [host, Grant::Read(home.join("added")), Grant::LocalPort(5432)] {
                if let Ok(edited) = with_grant("airlock.yaml", bytes, &grant, &home.join("project"), &home) {
                    parse(&edited).unwrap();
                }
            }
        }
    }
}
