//! The MCP tools of many wings as one server: each takes the wing's name, and `wing_list` gives the names.

use std::sync::Arc;

use airlock_control::label::parse_label;
use airlock_control::protocol::VERSION;
use airlock_daemon::mcp::{INSTRUCTIONS, describe, respond};
use airlock_daemon::operations::tools::TOOLS;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult, PaginatedRequestParams,
    ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Map, Value, json};

use crate::wire::Listing;

const WING: &str = "wing";
const WING_LIST: &str = "wing_list";

/// A way to reach wings. The errors are for the agent.
pub trait Wings: Send + Sync + 'static {
    fn list(&self) -> impl Future<Output = Result<Vec<Listing>, String>> + Send;
    fn call(
        &self,
        wing: &str,
        tool: &str,
        arguments: Value,
    ) -> impl Future<Output = Result<Value, String>> + Send;
}

pub struct Tools<W>(pub W);

impl<W: Wings> Tools<W> {
    async fn answer(&self, tool: &str, mut arguments: Map<String, Value>) -> Result<Value, String> {
        if tool == WING_LIST {
            return Ok(json!({"wings": self.0.list().await?}));
        }
        let Some(Value::String(wing)) = arguments.remove(WING) else {
            return Err(format!("{tool} needs the argument `{WING}`; {WING_LIST} gives the names"));
        };
        self.0.call(&parse_label(&wing)?, tool, arguments.into()).await
    }
}

fn with_wing(mut tool: Tool) -> Tool {
    let schema = Arc::make_mut(&mut tool.input_schema);
    let name = json!({"type": "string", "description": format!("The machine, as {WING_LIST} names it")});
    schema.entry("properties").or_insert(Value::Null)[WING] = name;
    if let Value::Array(required) = schema.entry("required").or_insert(json!([])) {
        required.insert(0, WING.into());
    }
    tool
}

impl<W: Wings> ServerHandler for Tools<W> {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("airlock", VERSION))
            .with_instructions(format!(
                "{INSTRUCTIONS} Each tool acts on one machine, a wing: start with {WING_LIST}, and see what a wing allows you with airlock_capabilities."
            ))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let nothing =
            Map::from_iter([("type".to_owned(), json!("object")), ("properties".to_owned(), json!({}))]);
        let list =
            Tool::new(WING_LIST, "List the machines that you may use, and whether each is online.", nothing)
                .with_annotations(ToolAnnotations::new().read_only(true));
        Ok(ListToolsResult::with_all_items(
            [list].into_iter().chain(TOOLS.iter().map(describe).map(with_wing)).collect(),
        ))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let answer =
            context.ct.run_until_cancelled(self.answer(&call.name, call.arguments.unwrap_or_default())).await;
        Ok(respond(answer.unwrap_or_else(|| Err("the call was cancelled".to_owned()))))
    }
}
