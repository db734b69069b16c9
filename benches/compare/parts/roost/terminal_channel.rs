//! Times a keystroke's echo over an encrypted channel.

use std::time::Instant;

use airlock_control::remote_channel::Purpose;
use airlock_remote::channel::{Decryptor, Encryptor, Handshake, Message, StaticKey};
use serde_json::{Value, json};

use super::browser::Browser;
use super::websocket::{Socket, receive, send};
use crate::harness::fixture::Fixture;
use crate::harness::process::run_checked;

/// An encrypted channel to the terminal of a session that echoes each key.
pub struct TerminalChannel {
    socket: Socket,
    encryptor: Encryptor,
    decryptor: Decryptor,
}

impl TerminalChannel {
    /// Starts a new session and attaches to it through the channel endpoint at `path`.
    pub fn open(fixture: &Fixture, browser: &Browser<'_>, path: &str) -> Self {
        let airlock = |args: &[&str]| run_checked(fixture.airlock().args(args)).trim().to_owned();
        let session_id = airlock(&["run", "-d", "sh", "-c", "stty raw -echo; echo ready; exec cat"]);
        airlock(&["session", "wait", &session_id, "--contains", "ready"]);

        let path_and_query = format!("{path}?purpose=terminal&session={session_id}");
        let mut socket = browser.open_websocket(&path_and_query, &browser.page_secret);
        let prologue = Purpose::Terminal(session_id).prologue(&airlock(&["pair"]));
        let mut handshake = Handshake::initiator(&StaticKey::generate().unwrap(), &prologue).unwrap();
        send(&mut socket, [handshake.write_message().unwrap()]);
        handshake.read_message(&receive(&mut socket)).unwrap();
        send(&mut socket, [handshake.write_message().unwrap()]);
        let (mut encryptor, decryptor) = handshake.finish().unwrap();

        let attach = json!({"type": "attach", "seating": "Control", "size": {"cols": 80, "rows": 24}});
        send(&mut socket, encryptor.encrypt_json(&attach).unwrap());
        Self { socket, encryptor, decryptor }
    }

    /// Sends one key and returns the microseconds until its echo arrives.
    pub fn echo_us(&mut self) -> f64 {
        let start = Instant::now();
        send(&mut self.socket, self.encryptor.encrypt_bytes(b"~").unwrap());
        loop {
            let frame = receive(&mut self.socket);
            if let Some(Message::Bytes(output)) = self.decryptor.decrypt::<Value>(&frame).unwrap()
                && output.contains(&b'~')
            {
                return start.elapsed().as_secs_f64() * 1e6;
            }
        }
    }
}
