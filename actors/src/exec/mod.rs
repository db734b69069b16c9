//! Calls of a session's tools: the protocol, the actor for one call, and the redactors of its output.

mod actor;
mod redactor;
mod tool;
pub mod tool_protocol;

pub(crate) use self::actor::{Exec, ExecContext};
pub(crate) use self::tool::{RunnableTool, ToolError, Tools};
