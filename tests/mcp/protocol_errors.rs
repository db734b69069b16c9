//! Every MCP request gets a response, however malformed it is, and the server keeps running.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};

use serde_json::{Value, json};

use crate::harness::{RunExt, TIMEOUT, User, World};

const PARSE_ERROR: i64 = -32700;
const INVALID_REQUEST: i64 = -32600;
const INTERNAL_ERROR: i64 = -32603;

/// A client of `airlock mcp stdio` that can send any bytes.
struct RawClient {
    server: Child,
    lines: Receiver<String>,
}

impl RawClient {
    fn start(world: &World) -> Self {
        world.airlock(&["wing", "start", "--local-only"]).run().ok();
        let mut command = world.airlock(&["mcp", "stdio"]);
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (output, (sender, lines)) = (BufReader::new(server.stdout.take().unwrap()), mpsc::channel());
        std::thread::spawn(move || output.lines().try_for_each(|line| sender.send(line.unwrap())));
        Self { server, lines }
    }

    fn send(&mut self, line: impl AsRef<[u8]>) {
        self.server.stdin.as_mut().unwrap().write_all(&[line.as_ref(), b"\n"].concat()).unwrap();
    }

    #[track_caller]
    fn receive(&mut self) -> Value {
        serde_json::from_str(&self.lines.recv_timeout(TIMEOUT).unwrap()).unwrap()
    }

    #[track_caller]
    fn request(&mut self, line: impl AsRef<[u8]>) -> Value {
        self.send(line);
        self.receive()
    }

    fn initialize(&mut self) {
        let client = json!({"name": "test", "version": "1"});
        let params = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
        let hello = json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params});
        assert_eq!(self.request(hello.to_string())["result"]["serverInfo"]["name"], "airlock");
    }

    /// Asserts that the next line is the response to a new request.
    #[track_caller]
    fn still_serves(&mut self) {
        let pong = self.request(r#"{"jsonrpc":"2.0","id":"next","method":"ping"}"#);
        assert_eq!(pong, json!({"jsonrpc": "2.0", "id": "next", "result": {}}));
    }
}

impl Drop for RawClient {
    fn drop(&mut self) {
        self.server.kill().unwrap();
        self.server.wait().unwrap();
    }
}

/// A `tools/call` request with id 7. The id comes last, where the official TypeScript client puts it.
fn call(tool: &str, arguments: impl AsRef<[u8]>) -> Vec<u8> {
    let start = format!(r#"{{"method":"tools/call","params":{{"name":"{tool}","arguments":"#);
    [start.as_bytes(), arguments.as_ref(), br#"},"jsonrpc":"2.0","id":7}"#].concat()
}

fn echo(argument: &[u8]) -> Vec<u8> {
    call("terminal_start", [br#"{"command":["echo",""#, argument, br#""]}"#].concat())
}

#[test]
fn a_malformed_request_gets_an_error_response_with_its_id() {
    let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(5000), "]".repeat(5000));
    let cases: [(Vec<u8>, Value, i64); 19] = [
        (echo(br"\ud83d"), json!(7), PARSE_ERROR),
        (echo(br"\ude00 after"), json!(7), PARSE_ERROR),
        (echo(b"\xff\xfe"), json!(7), PARSE_ERROR),
        (call("terminal_list", r#"{"a":1e999}"#), json!(7), PARSE_ERROR),
        (call("terminal_list", deep), json!(7), PARSE_ERROR),
        (r#"{"\ud83d":0,"id":7,"method":"ping"}"#.into(), json!(7), PARSE_ERROR),
        (r#"{"jsonrpc":"2.0","id":7,"method":"ping","params":{"#.into(), json!(7), PARSE_ERROR),
        (r#"{"jsonrpc":"2.0","id":"a""#.into(), json!("a"), PARSE_ERROR),
        (r#"{"jsonrpc":"2.0","id":7,"method":"ping"} more"#.into(), json!(7), PARSE_ERROR),
        // The line ends inside the id, which could have been 71.
        (r#"{"jsonrpc":"2.0","method":"ping","id":7"#.into(), Value::Null, PARSE_ERROR),
        ("hello\0".into(), Value::Null, PARSE_ERROR),
        (r#"{"id":7,"method":"ping"}"#.into(), json!(7), INVALID_REQUEST),
        (r#"{"jsonrpc":"2.0","id":7}"#.into(), json!(7), INVALID_REQUEST),
        (r#"{"jsonrpc":"2.0","id":7,"method":5}"#.into(), json!(7), INVALID_REQUEST),
        (r#"{"jsonrpc":"2.0","id":1.5,"method":"ping"}"#.into(), json!(1.5), INVALID_REQUEST),
        (r#"{"jsonrpc":"2.0","id":null,"method":"ping"}"#.into(), Value::Null, INVALID_REQUEST),
        ("42".into(), Value::Null, INVALID_REQUEST),
        ("[]".into(), Value::Null, INVALID_REQUEST),
        (echo(&vec![b'x'; 17 << 20]), json!(7), INVALID_REQUEST),
    ];
    let world = World::new(User::Unprivileged);
    let mut client = RawClient::start(&world);
    for is_initialized in [false, true] {
        if is_initialized {
            client.initialize();
        }
        for (line, id, code) in &cases {
            let response = client.request(line);
            let start = line[..line.len().min(120)].escape_ascii();
            assert_eq!((&response["id"], &response["error"]["code"]), (id, &json!(code)), "{start}");
            client.still_serves();
        }
    }
    for line in [
        call("terminal_list", "5"),
        r#"{"jsonrpc":"2.0","id":7,"method":"tools/call"}"#.into(),
        r#"{"jsonrpc":"2.0","id":7,"method":"tools/call","params":5}"#.into(),
        r#"{"jsonrpc":"2.0","id":7,"method":"notifications/none"}"#.into(),
        r#"{"jsonrpc":"2.0","id":7,"method":"none"}"#.into(),
    ] {
        let response = client.request(&line);
        assert!(response["id"] == 7 && response["error"]["code"].is_i64(), "{response}");
    }
    let batch = client.request(r#"[{"id":1,"method":"ping"},{"method":"note"},{"id":2,"method":"ping"}]"#);
    assert_eq!(Vec::from_iter(batch.as_array().unwrap().iter().map(|error| &error["id"])), [1, 2]);
    // The longest line that the server reads gets a response too, although it is too long for the daemon.
    let response = client.request(echo(&vec![b'x'; (16 << 20) - 200]));
    assert_eq!((&response["id"], &response["result"]["isError"]), (&json!(7), &json!(true)));

    let whole_pair = client.request(echo(br"\ud83d\ude00"));
    assert!(whole_pair["result"]["structuredContent"]["id"].is_string(), "{whole_pair}");
}

#[test]
fn notifications_responses_and_blank_lines_get_no_response() {
    let world = World::new(User::Unprivileged);
    let mut client = RawClient::start(&world);
    for line in [
        r#"{"jsonrpc":"2.0","id":1,"result":{}}"#,
        r#"{"jsonrpc":"2.0","error":{"code":-32700,"message":"echoed"}}"#,
        r#"{"jsonrpc":"2.0","method":"notifications/message","params":{"data":"\ud83d"}}"#,
        " \r",
    ] {
        client.send(line);
        client.still_serves();
    }
    client.initialize();
}

#[test]
fn a_duplicate_id_and_a_request_pending_at_end_of_input_get_a_response() {
    let world = World::new(User::Unprivileged);
    let mut client = RawClient::start(&world);
    client.initialize();
    client.request(call("terminal_start", r#"{"command":["cat"],"name":"idle"}"#));
    let wait = call("terminal_wait", r#"{"session":"idle","contains":"never","timeout_seconds":300}"#);
    client.send(&wait);
    assert_eq!(client.request(&wait)["error"]["code"], INVALID_REQUEST);

    let mut input = client.server.stdin.take().unwrap();
    input.write_all(br#"{"jsonrpc":"2.0","id":"no line end","method":"ping"}"#).unwrap();
    drop(input);
    assert_eq!(client.receive()["id"], "no line end");
    let abandoned = client.receive();
    assert_eq!((&abandoned["id"], &abandoned["error"]["code"]), (&json!(7), &json!(INTERNAL_ERROR)));
    assert_eq!(client.lines.recv_timeout(TIMEOUT), Err(RecvTimeoutError::Disconnected));
}
