//! An MCP server that offers the tools of several wings. Each tool gets a `wing` argument, and the extra tool
//! `wing_list` returns the wings' names.

use std::sync::Arc;

use airlock_control::protocol::VERSION;
use airlock_control::roost_name::{InvalidRoostName, parse_roost_name};
use airlock_daemon::mcp::{INSTRUCTIONS, describe_tool, tool_response};
use airlock_daemon::mcp_tools::TOOLS;
use futures_util::future::BoxFuture;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult, PaginatedRequestParams,
    ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Map, Value, json};

use crate::wire::WingInfo;

const WING_ARGUMENT: &str = "wing";
const WING_LIST_TOOL: &str = "wing_list";

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Access to one user's wings, directly or through the relay. The message of an error is shown to the agent.
///
/// This is used as a trait object, so that rmcp's large request dispatcher is compiled only once.
pub trait Wings: Send + Sync {
    fn list(&self) -> BoxFuture<'_, Result<Vec<WingInfo>, BoxError>>;

    fn call_tool<'a>(
        &'a self,
        wing: &'a str,
        tool: &'a str,
        arguments: Value,
    ) -> BoxFuture<'a, Result<Value, BoxError>>;
}

#[derive(Debug, thiserror::Error)]
enum CallError {
    #[error("{tool} needs the argument `{WING_ARGUMENT}`; {WING_LIST_TOOL} gives the names")]
    MissingWing { tool: String },
    #[error("{0}")]
    InvalidWingName(InvalidRoostName),
    #[error("the call was cancelled")]
    Cancelled,
    #[error(transparent)]
    Wings(#[from] BoxError),
}

#[derive(Clone)]
pub struct MultiWingServer {
    wings: Arc<dyn Wings>,
}

impl MultiWingServer {
    pub fn new(wings: Arc<dyn Wings>) -> Self {
        Self { wings }
    }

    async fn dispatch(&self, tool: &str, mut arguments: Map<String, Value>) -> Result<Value, CallError> {
        if tool == WING_LIST_TOOL {
            return Ok(json!({"wings": self.wings.list().await?}));
        }
        let Some(Value::String(wing)) = arguments.remove(WING_ARGUMENT) else {
            return Err(CallError::MissingWing { tool: tool.to_owned() });
        };
        let wing = parse_roost_name(&wing).map_err(CallError::InvalidWingName)?;
        Ok(self.wings.call_tool(&wing, tool, arguments.into()).await?)
    }
}

impl ServerHandler for MultiWingServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("airlock", VERSION))
            .with_instructions(format!(
                "{INSTRUCTIONS} Each tool acts on one machine, a wing: start with {WING_LIST_TOOL}, and see \
                 what a wing allows you with airlock_capabilities."
            ))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let mut tools = vec![wing_list_tool()];
        tools.extend(TOOLS.iter().map(describe_tool).map(add_wing_argument));
        Ok(ListToolsResult::with_all_items(tools))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let call = self.dispatch(&request.name, request.arguments.unwrap_or_default());
        let result = context.ct.run_until_cancelled(call).await.unwrap_or(Err(CallError::Cancelled));
        Ok(tool_response(result.map_err(|error| error.to_string())))
    }
}

fn wing_list_tool() -> Tool {
    let no_arguments =
        Map::from_iter([("type".to_owned(), json!("object")), ("properties".to_owned(), json!({}))]);
    Tool::new(WING_LIST_TOOL, "List the machines that you may use, and whether each is online.", no_arguments)
        .with_annotations(ToolAnnotations::new().read_only(true))
}

fn add_wing_argument(mut tool: Tool) -> Tool {
    let schema = Arc::make_mut(&mut tool.input_schema);
    let property =
        json!({"type": "string", "description": format!("The machine, as {WING_LIST_TOOL} names it")});
    schema.entry("properties").or_insert(Value::Null)[WING_ARGUMENT] = property;
    if let Value::Array(required) = schema.entry("required").or_insert(json!([])) {
        required.insert(0, WING_ARGUMENT.into());
    }
    tool
}
