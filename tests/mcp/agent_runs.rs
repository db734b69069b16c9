//! Agent runs without a terminal. The agent is a fake that runs its prompt as a shell script.

use serde_json::{Value, json};

use super::{set_clients, start_wing};
use crate::harness::{McpClient, User, processes_in, wait_until};

const UNTIL_GO: &str = "until [ -e go ]; do sleep 0.02; done";

fn run(client: &mut McpClient, script: &str) -> Value {
    client.call("agent_run", json!({"agent": "scripted", "prompt": script}))
}

fn steer(client: &mut McpClient, run: &Value, script: &str) -> Value {
    client.call("agent_steer", json!({"run_id": run["run_id"], "prompt": script}))
}

#[test]
fn queued_prompts_run_in_order_even_after_the_client_disconnects() {
    let world = start_wing(
        User::Unprivileged,
        "clients: {c: {grants: [agent.run, agent.read, terminal.read], bounds: {max_sessions: 1}}}",
    );
    let mut client = McpClient::connect(&world, &["--client", "c"]);
    let first = run(&mut client, &format!(r#"{UNTIL_GO}; echo one >order; echo '{{"say": "early"}}'"#));
    steer(&mut client, &first, "echo two >>order");
    let third = r#"echo three >>order; touch .envrc; echo "{\"say\": \"in $0\"}""#;
    assert_eq!(steer(&mut client, &first, third)["waiting_prompts"], 2);
    assert_eq!(client.call("agent_result", json!({"run_id": first["run_id"]}))["result"], Value::Null);
    assert_eq!(
        client.call("agent_wait", json!({"run_id": first["run_id"], "timeout_seconds": 0.05}))["timed_out"],
        true
    );
    client.call_fails_with("terminal_read", json!({"session": first["session"]}), "this client has no");
    drop(client);
    world.write("go", "");
    let mut client = McpClient::connect(&world, &["--client", "c"]);
    let result = client.wait_for_result(&first);
    assert_eq!(json!([result["state"], result["turns"], result["result"]]), json!(["completed", 3, "in c1"]));
    assert!(result["notes"].to_string().contains(".envrc") && world.read("order") == "one\ntwo\nthree\n");
    let page = client.call("agent_events", json!({"run_id": first["run_id"], "after": 1, "limit": 3}));
    let kinds: Value = page["events"].as_array().unwrap().iter().map(|event| event["kind"].clone()).collect();
    assert_eq!(
        json!([kinds, page["events"][1]["data"], page["next"], page["more"]]),
        json!([["output", "output", "end"], {"say": "early"}, 4, true])
    );
}

#[test]
fn no_queued_prompt_runs_after_a_stop_a_revocation_a_failure_or_a_lost_grant() {
    let world = start_wing(User::Unprivileged, "clients: {c: {grants: [agent.run, agent.read, agent.stop]}}");
    let mut client = McpClient::connect(&world, &["--client", "c"]);
    let ends = [
        ("", "stopped"),
        ("airlock session revoke --all --keep-running; touch go", "stopped"),
        ("touch fail go", "failed"),
        ("airlock daemon panic AgentRun", "failed"),
        (
            "echo 'clients: {c: {grants: agent.read}}' >~/.airlock/clients.yaml; airlock wing reload; \
             touch go",
            "failed",
        ),
    ];
    for (script, state) in ends {
        let first = run(&mut client, &format!("{UNTIL_GO}; [ ! -e fail ] || {{ echo why >&2; exit 3; }}"));
        steer(&mut client, &first, "touch followed");
        if script.is_empty() {
            assert_eq!(client.call("agent_stop", json!({"run_id": first["run_id"]}))["state"], "stopped");
        }
        world.outside(script).ok();
        let result = client.wait_for_result(&first);
        assert_eq!(result["state"], state, "{script}: {result}");
        assert_eq!(result["stderr"] == "why\n", script.contains("fail"));
        wait_until("the run's session has ended", || world.json(&["session", "list"]) == json!([]));
        assert_eq!(world.outside("rm -f go fail; ls").ok(), "");
    }
    drop(client);
    wait_until("no process is left", || processes_in(&world.workspace).is_empty());
}

#[test]
fn an_agents_output_is_bounded_and_cannot_inject_arguments() {
    let world = start_wing(User::Unprivileged, "");
    let mut client = McpClient::connect(&world, &[]);
    let flood =
        run(&mut client, r#"seq 20000; echo '{"id": "--evil"}'; printf '{"say": "%0300000d"}\n\377' 1"#);
    let result = client.wait_for_result(&flood);
    assert_eq!(
        json!([result["result"].as_str().unwrap().len(), result["truncated"]]),
        json!([256 << 10, true])
    );
    let page = client.call("agent_events", json!({"run_id": flood["run_id"], "limit": 100_000}));
    assert!(page["missed"].as_u64().unwrap() > 10_000 && page.to_string().len() < 100_000);
    steer(&mut client, &flood, r#"echo "{\"say\": \"$0\"}""#);
    assert_eq!(client.wait_for_result(&flood)["result"], "c1");

    let timed =
        client.call("agent_run", json!({"agent": "scripted", "prompt": "sleep 100", "timeout_seconds": 0.1}));
    assert_eq!(client.wait_for_result(&timed)["status"], 124);
    client.call_fails_with(
        "agent_run",
        json!({"agent": "claude", "prompt": "x", "model": "--yolo"}),
        "not a valid model name",
    );
    client.call_fails_with("agent_run", json!({"agent": "ollama", "prompt": "x"}), "use agent_start");
    client.call_fails_with("agent_run", json!({"agent": "cluade", "prompt": "x"}), "did you mean");
}

#[test]
fn a_pending_wait_fails_when_its_grant_is_removed() {
    let world = start_wing(User::Unprivileged, "clients: {c: {grants: [agent.run, agent.read]}}");
    let mut client = McpClient::connect(&world, &["--client", "c"]);
    let first = run(&mut client, UNTIL_GO);
    client.send_call("agent_wait", json!({"run_id": first["run_id"], "timeout_seconds": 50}));
    wait_until("the call has started", || super::calls(&world).len() == 2);
    set_clients(&world, "clients: {c: {grants: [agent.run]}}");
    assert!(client.read_response().unwrap_err().contains("lacks the grant agent.read"));
}
