//! MCP on standard input and output: `airlock mcp stdio`, and the parts that the roost's MCP servers share with it.

mod local_server;
mod protocol;
mod stdio;

pub use self::local_server::serve;
pub use self::protocol::{INSTRUCTIONS, describe_tool, serve_stdio, tool_response};
