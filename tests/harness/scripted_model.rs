//! A fake model API. It tells an agent to run fixed shell commands, one per turn, and records the agent's requests.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{HttpResponse, HttpServer};

#[derive(Clone, Copy)]
pub enum Api {
    OpenAi,
    Anthropic,
    Gemini,
}

impl Api {
    /// Whether a request asks for the model's next turn.
    fn is_turn_request(self, head: &str) -> bool {
        let endpoint = match self {
            Self::OpenAi => "POST /v1/responses ",
            Self::Anthropic => "POST /v1/messages",
            Self::Gemini => ":streamGenerateContent",
        };
        head.contains(endpoint) && !head.contains("count_tokens")
    }

    /// The server-sent events of one turn, which runs `command` or, if there is none, ends the conversation.
    pub fn event_stream(self, turn: usize, command: Option<&str>) -> String {
        let events = match self {
            Self::OpenAi => openai_events(turn, command),
            Self::Anthropic => anthropic_events(turn, command),
            Self::Gemini => gemini_events(command),
        };
        let mut stream = String::new();
        for event in events {
            if let Some(name) = event["type"].as_str() {
                stream += &format!("event: {name}\n");
            }
            stream += &format!("data: {event}\n\n");
        }
        stream
    }
}

pub struct ScriptedModel {
    pub server: HttpServer,
    api: Api,
    requests: Arc<Mutex<Vec<Value>>>,
}

impl ScriptedModel {
    pub const FINAL_MESSAGE: &str = "The script is finished.";

    pub fn new(api: Api, commands: &'static [&'static str]) -> Self {
        let requests = Arc::<Mutex<Vec<Value>>>::default();
        let recorded = requests.clone();
        let server = HttpServer::new(move |head, body| {
            if !api.is_turn_request(head) {
                // Gemini first asks a small model how hard the task is. The other agents ignore this response.
                let rating = json!({"complexity_reasoning": "scripted", "complexity_score": 1});
                return HttpResponse::json(&gemini_candidate(json!({"text": rating.to_string()})));
            }
            let request: Value = serde_json::from_slice(body).unwrap();
            let turn = tool_results(api, &request).len();
            recorded.lock().unwrap().push(request);
            HttpResponse::new("text/event-stream", api.event_stream(turn, commands.get(turn).copied()))
        });
        Self { server, api, requests }
    }

    /// What the agent reported for each command.
    pub fn results(&self) -> Vec<String> {
        tool_results(self.api, &self.last_request())
    }

    pub fn last_request(&self) -> Value {
        self.requests.lock().unwrap().last().expect("the agent never called the model").clone()
    }

    /// The bodies of all the agent's requests, as JSON.
    pub fn transcript(&self) -> String {
        Value::from(self.requests.lock().unwrap().clone()).to_string()
    }
}

/// The results of the commands that the agent has run so far. Every request repeats all of them.
fn tool_results(api: Api, request: &Value) -> Vec<String> {
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default().into_iter();
    let results: Vec<Value> = match api {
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
    results.iter().map(Value::to_string).collect()
}

fn openai_events(turn: usize, command: Option<&str>) -> Vec<Value> {
    let item = match command {
        Some(command) => json!({
            "type": "function_call", "call_id": format!("call-{turn}"), "name": "exec_command",
            "arguments": json!({"cmd": command, "yield_time_ms": 30000}).to_string(),
        }),
        None => json!({
            "type": "message", "role": "assistant", "id": "last",
            "content": [{"type": "output_text", "text": ScriptedModel::FINAL_MESSAGE}],
        }),
    };
    let response = json!({"id": format!("response-{turn}")});
    vec![
        json!({"type": "response.created", "response": response}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": response}),
    ]
}

fn anthropic_events(turn: usize, command: Option<&str>) -> Vec<Value> {
    let (block, delta, reason) = match command {
        Some(command) => (
            json!({"type": "tool_use", "id": format!("toolu_{turn}"), "name": "Bash", "input": {}}),
            json!({"type": "input_json_delta", "partial_json": json!({"command": command}).to_string()}),
            "tool_use",
        ),
        None => (
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": ScriptedModel::FINAL_MESSAGE}),
            "end_turn",
        ),
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let message = json!({
        "id": format!("msg_{turn}"), "type": "message", "role": "assistant", "model": "scripted",
        "content": [], "usage": usage,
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

fn gemini_events(command: Option<&str>) -> Vec<Value> {
    vec![gemini_candidate(match command {
        Some(command) => json!({"functionCall": {"name": "run_shell_command", "args": {"command": command}}}),
        None => json!({"text": ScriptedModel::FINAL_MESSAGE}),
    })]
}

fn gemini_candidate(part: Value) -> Value {
    json!({"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]})
}
