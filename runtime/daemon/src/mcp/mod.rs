//! `airlock mcp stdio`: MCP on standard input and output. It decides nothing, and reads no policy;
//! each request goes to the daemon on a connection of its own, so it outlives a restart of that.

pub mod message;
pub mod stdio;

use std::io;
use std::time::Duration;

use airlock_base::output::print_notice;
use airlock_base::{Context, StateDir};
use airlock_control::caller::Caller;
use airlock_control::channel;
use airlock_control::one_thread::block_on;
use airlock_control::protocol::{Petition, Reply, Request, VERSION};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, Peer, RoleServer, ServerHandler, ServiceExt};
use serde_json::Value;

use self::stdio::Stdio;
use crate::Error;
use crate::operations::tools;
use crate::operations::tools::TOOLS;

pub const INSTRUCTIONS: &str = "Airlock runs commands and coding agents in sandboxes, under a policy that the user sets and you cannot change. \
    For a task, use agent_run, agent_wait and agent_result. For anything interactive, use terminal_start, terminal_send and terminal_wait. \
    Sessions outlive this connection, so stop those that you no longer need.";
/// How long to wait before looking for a daemon again.
const RETRY: Duration = Duration::from_secs(2);

#[derive(Clone)]
struct Server {
    state: StateDir,
    caller: Caller,
}

pub fn serve(client: Option<String>, is_unsandboxed: bool) -> Result<(), Error> {
    let state = StateDir::locate()?;
    let server = Server { caller: Caller::this_process(&state, client, is_unsandboxed)?, state };
    block_on(server.run())
}

/// Serves on standard input and output until the client leaves. `greeted` gets that client once it has said hello.
pub async fn serve_stdio(
    server: impl ServerHandler,
    greeted: impl FnOnce(Peer<RoleServer>),
) -> Result<(), Error> {
    let transport = Stdio::start().context("read standard input")?;
    let service = match server.serve(transport).await {
        Err(ServerInitializeError::ConnectionClosed(_)) => return Ok(()),
        service => service.map_err(io::Error::other).context("greet the MCP client")?,
    };
    greeted(service.peer().clone());
    Ok(service.waiting().await.map(drop).context("serve MCP")?)
}

impl Server {
    async fn run(self) -> Result<(), Error> {
        // The user can still change the policy for a client that is refused now.
        if let Reply::Refused(refusal) = self.ask(Petition::Tools).await? {
            print_notice(refusal);
        }
        serve_stdio(self.clone(), |client| drop(tokio::spawn(self.announce_changes(client)))).await
    }

    async fn announce_changes(self, client: Peer<RoleServer>) {
        let mut known = self.granted().await.ok();
        loop {
            if self.ask(Petition::AwaitOtherTools(known.clone().unwrap_or_default())).await.is_err() {
                tokio::time::sleep(RETRY).await;
            }
            let Ok(now) = self.granted().await else { continue };
            if known.replace(now) != known && client.notify_tool_list_changed().await.is_err() {
                return;
            }
        }
    }

    /// A client that is refused altogether has no tools; its calls say why.
    async fn granted(&self) -> Result<Vec<String>, Error> {
        Ok(if let Reply::Tools(names) = self.ask(Petition::Tools).await? { names } else { Vec::new() })
    }

    async fn ask(&self, petition: Petition) -> Result<Reply, Error> {
        Ok(channel::ask(&self.state, &Request::Petition(Box::new(self.caller.clone()), petition)).await?)
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_tool_list_changed().build())
            .with_server_info(Implementation::new("airlock", VERSION))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let granted =
            self.granted().await.map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        let tools = TOOLS.iter().filter(|tool| granted.iter().any(|name| name == tool.name));
        Ok(ListToolsResult::with_all_items(tools.map(describe).collect()))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = Value::Object(call.arguments.unwrap_or_default()).to_string();
        let asked = context
            .ct
            .run_until_cancelled(self.ask(Petition::Call { tool: call.name.into(), arguments }))
            .await;
        let answer = match asked {
            Some(Ok(Reply::Json(text))) => serde_json::from_str(&text)
                .map_err(|error| format!("cannot read the daemon's answer: {error}")),
            Some(Ok(Reply::Refused(refusal))) => Err(refusal),
            Some(Ok(_)) => Err("the daemon gave an unexpected answer".to_owned()),
            Some(Err(error)) => Err(error.to_string()),
            None => Err("the call was cancelled".to_owned()),
        };
        Ok(respond(answer))
    }
}

pub fn respond(answer: Result<Value, String>) -> CallToolResponse {
    answer
        .map_or_else(
            |refusal| CallToolResult::error(vec![ContentBlock::text(refusal)]),
            CallToolResult::structured,
        )
        .into()
}

pub fn describe(tool: &tools::Tool) -> Tool {
    let mut schema = (tool.schema)();
    let fields = schema.ensure_object();
    fields.retain(|key, _| !["title", "$schema"].contains(&key.as_str()));
    // Some models' APIs refuse an object's schema without this.
    fields.entry("properties").or_insert_with(|| Value::Object(Default::default()));
    let hints = ToolAnnotations::new().read_only(tool.grant.name().ends_with(".read"));
    Tool::new(tool.name, tool.description, std::mem::take(fields)).with_annotations(hints)
}
