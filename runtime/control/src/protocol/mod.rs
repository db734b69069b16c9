//! The messages on the control socket.
//!
//! A connection carries, in this order:
//!
//! 1. the client's [`Hello`] and the daemon's [`Welcome`];
//! 2. one [`Request`];
//! 3. one or more [`Reply`] messages. While a session is attached or a remote channel is open, the client also sends
//!    [`ClientMessage`]s.
//!
//! `Hello` and `Welcome` are serialized identically in every version, so that any two versions can detect that they
//! differ, and any client can stop any daemon. Raise [`PROTOCOL`] for each change to the other messages that an older
//! peer would misread, or would ignore and so leave a rule unenforced.

mod handshake;
mod reply;
mod request;

pub use self::handshake::{Hello, Intent, PROTOCOL, VERSION, Welcome};
pub use self::reply::{Reply, Status, expect_done};
pub use self::request::{ClientMessage, McpRequest, Request, Selection, SessionRequest};
