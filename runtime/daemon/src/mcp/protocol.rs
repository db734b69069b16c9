//! What all of Airlock's MCP servers have in common.

use std::fmt::Display;
use std::io;

use airlock_base::{Context, IoError};
use rmcp::model::{CallToolResponse, CallToolResult, ContentBlock, ToolAnnotations};
use rmcp::service::ServerInitializeError;
use rmcp::{Peer, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Map, Value};

use super::stdio::StdioTransport;
use crate::mcp_tools::McpTool;

/// The instructions that a server gives its client's model.
pub const INSTRUCTIONS: &str = "Airlock runs commands and coding agents in sandboxes, under a policy that the user \
    sets and you cannot change. For a task, use agent_run, agent_wait and agent_result. For anything interactive, use \
    terminal_start, terminal_send and terminal_wait. Sessions outlive this connection, so stop those that you no \
    longer need.";

/// Serves MCP on standard input and output until the client disconnects. `on_initialized` is called with the client
/// once it has sent `initialize`.
pub async fn serve_stdio(
    server: impl ServerHandler,
    on_initialized: impl FnOnce(Peer<RoleServer>),
) -> Result<(), IoError> {
    let transport = StdioTransport::start().context("read standard input")?;
    let service = match server.serve(transport).await {
        Err(ServerInitializeError::ConnectionClosed(_)) => return Ok(()),
        result => result.map_err(io::Error::other).context("greet the MCP client")?,
    };
    on_initialized(service.peer().clone());
    service.waiting().await.map(drop).context("serve MCP")
}

/// Converts the result of a tool call to MCP's response.
pub fn tool_response(result: Result<Value, impl Display>) -> CallToolResponse {
    match result {
        Ok(value) => CallToolResult::structured(value).into(),
        Err(error) => CallToolResult::error(vec![ContentBlock::text(error.to_string())]).into(),
    }
}

/// Converts a tool's definition to its entry in MCP's `tools/list`.
pub fn describe_tool(tool: &McpTool) -> rmcp::model::Tool {
    let mut schema = std::mem::take((tool.schema)().ensure_object());
    schema.retain(|key, _| !["title", "$schema"].contains(&key.as_str()));
    // The APIs of some models reject an object's schema that has no `properties`.
    schema.entry("properties").or_insert_with(|| Value::Object(Map::new()));
    let annotations = ToolAnnotations::new().read_only(tool.grant.is_read_only());
    rmcp::model::Tool::new(tool.name, tool.description, schema).with_annotations(annotations)
}
