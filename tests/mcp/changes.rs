//! The MCP tools that show and undo a session's changes.

use serde_json::json;

use crate::harness::{McpClient, User, World, wait_until};

const CLIENTS: &str = "clients:
  reader: {owner: local, grants: [changes.read]}
  undoer: {owner: local, grants: [changes.undo]}
  stranger: {grants: [changes.read, changes.undo]}";

#[test]
fn reading_a_diff_and_undoing_each_need_their_grant_and_no_client_can_review() {
    let world = World::new(User::Unprivileged);
    world.write("../.airlock/clients.yaml", CLIENTS);
    world.outside("echo old | tee file edited; airlock wing start --local-only").ok();
    let script =
        "echo new | tee file edited; echo {} >.mcp.json; airlock checkpoint; touch later; sleep 1000";
    world.outside(&format!("airlock run -d --name work -- sh -c '{script}'")).ok();
    wait_until("the session has made its changes", || world.workspace.join("later").exists());
    world.outside("echo user >>edited").ok();
    let [mut reader, mut undoer, mut stranger] =
        ["reader", "undoer", "stranger"].map(|name| McpClient::connect(&world, &["--client", name]));
    let work = || json!({"session": "work"});

    let diff = reader.call("session_diff", json!({"session": "work", "paths": ["file"]}));
    assert_eq!(
        diff["files"][0]["patch"],
        "diff --git a/file b/file\n--- a/file\n+++ b/file\n@@ -1 +1 @@\n-old\n+new\n"
    );
    assert_eq!(diff["checkpoints"][0]["by"], "session");
    assert_eq!(Vec::from_iter(diff["held"][0].as_object().unwrap().keys()), ["path", "change", "why"]);
    assert_eq!(
        reader.call("session_diff", json!({"session": "work", "since": "1"}))["summary"],
        "1 file added"
    );
    reader.call_fails_with("session_undo", work(), "lacks the grant changes.undo");
    undoer.call_fails_with("session_diff", work(), "lacks the grant changes.read");
    for tool in ["session_diff", "session_undo", "session_redo"] {
        stranger.call_fails_with(tool, work(), "has no session called work");
    }
    let accept = json!({"session": "work", "fingerprint": "", "accept": true});
    McpClient::connect(&world, &[]).call_fails_with("session_review", accept, "session_review");
    undoer.call_fails_with(
        "session_undo",
        json!({"session": "work", "force": true}),
        "unknown field `force`",
    );

    let preview = undoer.call("session_undo", json!({"session": "work", "dry_run": true}));
    assert_eq!(world.read("file"), "new\n");
    let undone = undoer.call("session_undo", work());
    assert_eq!((&undone["steps"], &undone["left_alone"][0]["path"]), (&preview["steps"], &json!("edited")));
    assert_eq!([world.read("file"), world.read("edited")], ["old\n", "new\nuser\n"]);
    undoer.call("session_redo", work());
    assert_eq!(world.read("file"), "new\n");
    assert_eq!(world.held(), ["added .mcp.json"]);
}
