//! A model that has an agent run fixed shell commands, one a turn, and keeps what comes back.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::Server;

#[derive(Clone, Copy)]
pub enum Api {
    OpenAi,
    Anthropic,
    Gemini,
}

/// The events that answer one turn, given its command.
type Respond = fn(usize, Option<&str>) -> Vec<Value>;

pub struct ScriptedModel {
    pub server: Server,
    api: Api,
    requests: Arc<Mutex<Vec<Value>>>,
}

impl ScriptedModel {
    pub const LAST_WORDS: &str = "The script is finished.";

    pub fn new(api: Api, commands: &'static [&'static str]) -> Self {
        let requests = Arc::<Mutex<Vec<Value>>>::default();
        let seen = requests.clone();
        let server = Server::new(move |head, body| {
            let (path, respond): (_, Respond) = match api {
                Api::OpenAi => ("POST /v1/responses ", openai),
                Api::Anthropic => ("POST /v1/messages", anthropic),
                Api::Gemini => (":streamGenerateContent", gemini),
            };
            if !head.contains(path) || head.contains("count_tokens") {
                // Gemini first asks a small model how hard the task is.
                let rating = json!({"complexity_reasoning": "scripted", "complexity_score": 1});
                return (
                    "application/json",
                    candidate(json!({"text": rating.to_string()})).to_string().into(),
                );
            }
            let request: Value = serde_json::from_slice(body).unwrap();
            let turn = results(api, &request).len();
            seen.lock().unwrap().push(request);
            let event = |event: &Value| {
                let name = event["type"].as_str().map(|name| format!("event: {name}\n"));
                format!("{}data: {event}\n\n", name.unwrap_or_default())
            };
            (
                "text/event-stream",
                respond(turn, commands.get(turn).copied()).iter().map(event).collect::<String>().into(),
            )
        });
        Self { server, api, requests }
    }

    /// What the agent reported for each command.
    pub fn results(&self) -> Vec<String> {
        results(self.api, &self.last_request())
    }

    pub fn last_request(&self) -> Value {
        self.requests.lock().unwrap().last().expect("the agent never called the model").clone()
    }

    /// All that the agent ever sent.
    pub fn transcript(&self) -> String {
        Value::from(self.requests.lock().unwrap().clone()).to_string()
    }
}

fn results(api: Api, request: &Value) -> Vec<String> {
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default().into_iter();
    let found: Vec<Value> = match api {
        Api::OpenAi => {
            items(&request["input"]).filter(|item| item["type"] == "function_call_output").collect()
        }
        Api::Anthropic => items(&request["messages"])
            .flat_map(|message| items(&message["content"]))
            .filter(|part| part["type"] == "tool_result")
            .collect(),
        Api::Gemini => items(&request["contents"])
            .flat_map(|message| items(&message["parts"]))
            .filter(|part| part["functionResponse"].is_object())
            .collect(),
    };
    found.iter().map(Value::to_string).collect()
}

fn openai(turn: usize, command: Option<&str>) -> Vec<Value> {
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
    vec![
        json!({"type": "response.created", "response": response}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": response}),
    ]
}

fn anthropic(turn: usize, command: Option<&str>) -> Vec<Value> {
    let (block, delta, reason) = match command {
        Some(command) => (
            json!({"type": "tool_use", "id": format!("toolu_{turn}"), "name": "Bash", "input": {}}),
            json!({"type": "input_json_delta", "partial_json": json!({"command": command}).to_string()}),
            "tool_use",
        ),
        None => (
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": ScriptedModel::LAST_WORDS}),
            "end_turn",
        ),
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let message = json!({
        "id": format!("msg_{turn}"), "type": "message", "role": "assistant", "model": "scripted", "content": [], "usage": usage,
    });
    vec![
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}),
        json!({"type": "message_stop"}),
    ]
}

fn gemini(_: usize, command: Option<&str>) -> Vec<Value> {
    vec![candidate(match command {
        Some(command) => json!({"functionCall": {"name": "run_shell_command", "args": {"command": command}}}),
        None => json!({"text": ScriptedModel::LAST_WORDS}),
    })]
}

fn candidate(part: Value) -> Value {
    json!({"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]})
}
