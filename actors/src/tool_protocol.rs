//! All that can be said on the socket inside a session. It is a type of its own, so that nothing of the
//! control protocol is within a sandbox's reach.

use std::ffi::OsString;

use airlock_base::AbsPath;
use serde::{Deserialize, Serialize};

use crate::Outcome;

/// The largest request, in bytes.
pub const MAX_REQUEST: usize = 1 << 20;

/// A client's first message.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToolRequest {
    /// Which tools are there?
    List,
    /// Run one.
    Exec(Call),
}

/// One call of a tool.
#[derive(Debug, Serialize, Deserialize)]
pub struct Call {
    /// The tool's name.
    pub tool: String,
    /// The caller's arguments.
    pub args: Vec<OsString>,
    /// The caller's directory, if it has one.
    pub cwd: Option<AbsPath>,
    /// The caller's standard output and error are one file, so the tool's must keep their order.
    pub merge_output: bool,
}

/// A client's later messages: send this signal to the tool.
#[derive(Debug, Serialize, Deserialize)]
pub struct ForwardSignal(pub i32);

/// A tool, as `tools list` shows it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ToolInfo {
    /// Its name.
    pub name: String,
    /// The policy's description of it.
    pub description: String,
}

/// The daemon's messages.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToolReply {
    /// The answer to [`ToolRequest::List`].
    Tools(Vec<ToolInfo>),
    /// The tool runs. With this come pipes to its input and from its redacted output and, unless that is
    /// merged, its redacted error output.
    Started,
    /// The session is ending, and the exec is recorded only after the session's processes are gone. So a
    /// client that is told to terminate must not wait for [`ToolReply::Ended`].
    SessionEnding,
    /// The last message. The pipes may still hold output.
    Ended(Outcome),
}
