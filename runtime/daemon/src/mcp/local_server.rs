//! `airlock mcp stdio`. This server reads no policy and decides nothing. It forwards each request to the daemon on a
//! new connection, so it keeps working across a restart of the daemon.

use std::time::Duration;

use airlock_base::StateDir;
use airlock_base::output::print_notice;
use airlock_control::async_client;
use airlock_control::async_runtime::block_on;
use airlock_control::caller::Caller;
use airlock_control::protocol::{McpRequest, Reply, Request, VERSION};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult, PaginatedRequestParams,
    ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, Peer, RoleServer, ServerHandler};
use serde_json::Value;

use super::protocol::{INSTRUCTIONS, describe_tool, serve_stdio, tool_response};
use crate::Error;
use crate::mcp_tools::TOOLS;

/// How long to wait before connecting again to a daemon that could not be reached.
const RECONNECT_DELAY: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
enum ForwardError {
    /// The daemon's own message, received over the control socket.
    #[error("{0}")]
    Rejected(String),
    #[error(transparent)]
    Connection(#[from] airlock_control::Error),
    #[error("cannot read the daemon's answer: {0}")]
    InvalidResult(#[from] serde_json::Error),
    #[error("the daemon gave an unexpected answer")]
    UnexpectedReply,
    #[error("the call was cancelled")]
    Cancelled,
}

/// Runs the server until its client disconnects. `client` is the name that the access policy knows the client by.
pub fn serve(client: Option<String>, is_unsandboxed: bool) -> Result<(), Error> {
    let state = StateDir::locate()?;
    let server = LocalServer { caller: Caller::this_process(&state, client, is_unsandboxed)?, state };
    block_on(server.run())
}

#[derive(Clone)]
struct LocalServer {
    state: StateDir,
    caller: Caller,
}

impl LocalServer {
    async fn run(self) -> Result<(), Error> {
        // The server keeps running for a client that is rejected, because the user can still change the access policy.
        if let Reply::Refused(message) = self.request(McpRequest::ListTools).await? {
            print_notice(message);
        }
        // The task needs no owner, because the process exits when the client disconnects.
        let on_initialized = |client| drop(tokio::spawn(self.clone().notify_tool_changes(client)));
        Ok(serve_stdio(self.clone(), on_initialized).await?)
    }

    /// Sends the client a notification whenever its list of tools changes.
    async fn notify_tool_changes(self, client: Peer<RoleServer>) {
        let mut previous = self.granted_tools().await.ok();
        loop {
            if self
                .request(McpRequest::WaitForToolsChange(previous.clone().unwrap_or_default()))
                .await
                .is_err()
            {
                tokio::time::sleep(RECONNECT_DELAY).await;
            }
            let Ok(current) = self.granted_tools().await else { continue };
            if previous.as_ref() != Some(&current) && client.notify_tool_list_changed().await.is_err() {
                return;
            }
            previous = Some(current);
        }
    }

    /// A client that the access policy rejects has no tools. The error of each of its calls gives the reason.
    async fn granted_tools(&self) -> Result<Vec<String>, airlock_control::Error> {
        match self.request(McpRequest::ListTools).await? {
            Reply::Tools(names) => Ok(names),
            _ => Ok(Vec::new()),
        }
    }

    async fn forward_call(&self, call: CallToolRequestParams) -> Result<Value, ForwardError> {
        let arguments = Value::Object(call.arguments.unwrap_or_default()).to_string();
        match self.request(McpRequest::CallTool { tool: call.name.into(), arguments }).await? {
            Reply::Json(text) => Ok(serde_json::from_str(&text)?),
            Reply::Refused(message) => Err(ForwardError::Rejected(message)),
            _ => Err(ForwardError::UnexpectedReply),
        }
    }

    async fn request(&self, request: McpRequest) -> Result<Reply, airlock_control::Error> {
        async_client::request(&self.state, &Request::Mcp(Box::new(self.caller.clone()), request)).await
    }
}

impl ServerHandler for LocalServer {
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
            self.granted_tools().await.map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        let tools = TOOLS.iter().filter(|tool| granted.iter().any(|name| name == tool.name));
        Ok(ListToolsResult::with_all_items(tools.map(describe_tool).collect()))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let result = context.ct.run_until_cancelled(self.forward_call(call)).await;
        Ok(tool_response(result.unwrap_or(Err(ForwardError::Cancelled))))
    }
}
