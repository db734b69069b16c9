//! The official TypeScript client of MCP, connected to `airlock mcp stdio`.

use std::process::Command;

use serde_json::{Value, json};

use super::{Background, RunExt, World};

pub struct Mcp(Background);

impl Mcp {
    pub fn connect(world: &World, flags: &[&str]) -> Self {
        Self::with(world, flags, |_| {})
    }

    pub fn with(world: &World, flags: &[&str], prepare: impl FnOnce(&mut Command)) -> Self {
        let script = world.clients().join("../mcp-client.mjs");
        if !script.exists() {
            std::fs::write(&script, include_str!("../fixtures/mcp-client.mjs")).unwrap();
        }
        let mut node = world.command("node");
        prepare(node.arg(script).args(["airlock", "mcp", "stdio"]).args(flags));
        Self(node.background())
    }

    /// `tools`, and how many `changes` to those it has heard of.
    pub fn list(&mut self) -> Value {
        self.0.send("null");
        serde_json::from_str(&self.0.line()).unwrap()
    }

    pub fn begin(&mut self, tool: &str, arguments: Value) {
        self.0.send(&json!({"name": tool, "arguments": arguments}).to_string());
    }

    pub fn answer(&mut self) -> Result<Value, String> {
        let answer: Value = serde_json::from_str(&self.0.line()).unwrap();
        let text = answer["content"][0]["text"].as_str().unwrap();
        if answer["isError"] == true {
            return Err(text.to_owned());
        }
        assert_eq!(serde_json::from_str::<Value>(text).unwrap(), answer["structuredContent"]);
        Ok(answer["structuredContent"].clone())
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.begin(tool, arguments);
        let answer = self.answer();
        assert!(answer.is_ok(), "{tool}: {answer:?}");
        answer.unwrap()
    }

    #[track_caller]
    pub fn is_refused(&mut self, tool: &str, arguments: Value, saying: &str) {
        self.begin(tool, arguments.clone());
        let answer = self.answer();
        assert!(
            answer.as_ref().is_err_and(|error| error.contains(saying)),
            "{tool} {arguments}: wanted {saying:?}: {answer:?}"
        );
    }

    /// Waits until a run is over, and returns its result.
    pub fn result(&mut self, run: &Value) -> Value {
        let over =
            (0..4).any(|_| self.call("agent_wait", json!({"run_id": run["run_id"]}))["timed_out"] == false);
        let result = self.call("agent_result", json!({"run_id": run["run_id"]}));
        assert!(over, "{result}");
        result
    }
}
