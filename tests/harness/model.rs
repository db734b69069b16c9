//! A model that has an agent run fixed shell commands, one a turn, and keeps what comes back.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::Server;

pub struct ScriptedModel {
    pub server: Server,
    requests: Arc<Mutex<Vec<Value>>>,
}

impl ScriptedModel {
    pub const LAST_WORDS: &str = "The script is finished.";

    /// Speaks OpenAI's Responses API.
    pub fn new(commands: &'static [&'static str]) -> Self {
        let requests = Arc::<Mutex<Vec<Value>>>::default();
        let seen = requests.clone();
        let server = Server::new(move |head, body| {
            if !head.starts_with("POST /v1/responses") {
                return ("application/json", b"{}".into());
            }
            let request: Value = serde_json::from_slice(body).unwrap();
            let turn = results(&request).len();
            seen.lock().unwrap().push(request);
            ("text/event-stream", respond(turn, commands.get(turn).copied()).into())
        });
        Self { server, requests }
    }

    /// What the agent reported for each command.
    pub fn results(&self) -> Vec<String> {
        results(self.requests.lock().unwrap().last().expect("the agent never called the model"))
    }

    /// All that the agent ever sent.
    pub fn transcript(&self) -> String {
        Value::from(self.requests.lock().unwrap().clone()).to_string()
    }
}

fn results(request: &Value) -> Vec<String> {
    let items = request["input"].as_array().unwrap().iter();
    items
        .filter(|item| item["type"] == "function_call_output")
        .map(|item| item["output"].to_string())
        .collect()
}

fn respond(turn: usize, command: Option<&str>) -> String {
    let item = match command {
        Some(command) => json!({
            "type": "function_call", "call_id": format!("call-{turn}"), "name": "exec_command",
            "arguments": json!({"cmd": command, "yield_time_ms": 30000}).to_string(),
        }),
        None => json!({
            "type": "message", "role": "assistant", "id": "last",
            "content": [{"type": "output_text", "text": ScriptedModel::LAST_WORDS}],
        }),
    };
    let response = json!({"id": format!("response-{turn}")});
    let events = [
        json!({"type": "response.created", "response": response}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": response}),
    ];
    events.map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap())).concat()
}
