//! MCP's official TypeScript client, connected to `airlock mcp stdio`.

use std::process::Command;

use serde_json::{Value, json};

use super::{Background, RunExt, World, wait_until};

pub struct McpClient(Background);

impl McpClient {
    /// `flags` are passed to `airlock mcp stdio`.
    pub fn connect(world: &World, flags: &[&str]) -> Self {
        Self::connect_with(world, flags, |_| {})
    }

    /// `configure` can change the client's environment, which the server inherits.
    pub fn connect_with(world: &World, flags: &[&str], configure: impl FnOnce(&mut Command)) -> Self {
        let script = world.node_modules().join("../mcp-client.mjs");
        if !script.exists() {
            std::fs::write(&script, include_str!("../fixtures/mcp-client.mjs")).unwrap();
        }
        let mut node = world.command("node");
        configure(node.arg(script).args(["airlock", "mcp", "stdio"]).args(flags));
        Self(node.background())
    }

    /// Returns an object with `tools`, the tool list, and `changes`, the number of `list_changed` notifications so far.
    pub fn list_tools(&mut self) -> Value {
        self.0.send("null");
        serde_json::from_str(&self.0.read_line()).unwrap()
    }

    /// Sends a tool call without waiting for its response.
    pub fn send_call(&mut self, tool: &str, arguments: Value) {
        self.0.send(&json!({"name": tool, "arguments": arguments}).to_string());
    }

    /// Waits for the response to a call, and returns the tool's result or its error message.
    pub fn read_response(&mut self) -> Result<Value, String> {
        let response: Value = serde_json::from_str(&self.0.read_line()).unwrap();
        let text = response["content"][0]["text"].as_str().unwrap();
        if response["isError"] == true {
            return Err(text.to_owned());
        }
        assert_eq!(serde_json::from_str::<Value>(text).unwrap(), response["structuredContent"]);
        Ok(response["structuredContent"].clone())
    }

    /// Calls a tool, asserts success, and returns the result.
    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.send_call(tool, arguments);
        match self.read_response() {
            Ok(result) => result,
            Err(error) => panic!("{tool}: {error}"),
        }
    }

    /// Calls a tool, and asserts that it fails with an error that contains `cause`.
    #[track_caller]
    pub fn call_fails_with(&mut self, tool: &str, arguments: Value, cause: &str) {
        assert!(!cause.is_empty(), "an empty cause matches any failure");
        self.send_call(tool, arguments.clone());
        let response = self.read_response();
        let is_expected = response.as_ref().is_err_and(|error| error.contains(cause));
        assert!(is_expected, "{tool} {arguments}: expected {cause:?}: {response:?}");
    }

    /// Waits until an agent run has ended, and returns its result. `run` is the response to `agent_run`.
    #[track_caller]
    pub fn wait_for_result(&mut self, run: &Value) -> Value {
        let run_id = json!({"run_id": run["run_id"]});
        wait_until("the agent run has ended", || {
            self.call("agent_wait", run_id.clone())["timed_out"] == false
        });
        self.call("agent_result", run_id)
    }
}
