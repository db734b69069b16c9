//! A session's copy of an agent's settings has no secrets, and never changes the host's.

use serde_json::{Value, json};

use super::{as_claude, json_at};
use crate::harness::{CANARY, RunExt, User, World};

#[test]
fn mcp_settings_are_shown_without_their_secrets_which_the_host_keeps() {
    let world = World::new(User::Unprivileged);
    let servers = json!({
        "local": {
            "command": "kept-command", "args": ["--api-key", CANARY, format!("--token={CANARY}"), "kept-argument"],
            "env": {"SERVICE_TOKEN": CANARY, "LEVEL": "kept-variable"},
        },
        "remote": {
            "url": format!("https://me:{CANARY}@kept.test/mcp?api_key={CANARY}"),
            "headers": {"Authorization": format!("Bearer {CANARY}"), "X-Api-Key": CANARY},
        },
    });
    let json = |key: &str| format!("{:#}", json!({"model": "old-model", key: servers}));
    let toml = format!(
        r#"model = "old-model"
        [mcp_servers.local]
        command = "kept-command"
        args = ["--api-key", "{CANARY}", "kept-argument"]
        env = {{SERVICE_TOKEN = "{CANARY}", LEVEL = "kept-variable"}}
        [mcp_servers.remote]
        url = "https://kept.test/mcp?api_key={CANARY}"
        http_headers = {{Authorization = "Bearer {CANARY}"}}
        "#
    );
    for (agent, path, content) in [
        ("claude", "../.claude.json", json("mcpServers")),
        ("claude", "../.claude/settings.json", json("mcpServers")),
        ("codex", "../.codex/config.toml", toml),
        (
            "gemini",
            "../.gemini/settings.json",
            json("mcpServers").replace("\"old-model\"", r#"{"name": "old-model"}"#),
        ),
        ("opencode", "../.config/opencode/opencode.json", json("mcp")),
    ] {
        world.write(path, &content);
        let script = format!("cat {path}; sed -i --follow-symlinks s/old-model/new-model/ {path}");
        let outcome = world.sandbox(&["--profile", agent], &script).run();
        let copy = outcome.ok();
        assert!(
            !copy.contains(CANARY) && !copy.contains("SERVICE_TOKEN") && outcome.stderr.is_empty(),
            "{outcome:#?}"
        );
        assert_eq!(copy.matches("kept").count(), 4, "{copy}");
        assert!(agent == "codex" || serde_json::from_str::<Value>(copy).is_ok(), "{copy}");
        assert_eq!(world.read(path), content.replace("old-model", "new-model"));
    }
}

#[test]
fn a_harmless_setting_that_holds_a_secret_is_not_replaced_with_the_sessions() {
    let world = World::new(User::Unprivileged);
    let history = |first: &str| json!({"history": [first, "old-prompt"]});
    let mut settings =
        json!({"projects": {"/a": history(&format!("use API_TOKEN={CANARY}")), "/b": history("hello")}});
    world.write("../.claude.json", &settings.to_string());
    let outcome =
        as_claude(&world, "cat ~/.claude.json; sed -i s/old-prompt/new-prompt/g ~/.claude/.claude.json");
    outcome.exits_with(0, "projects./a.history");
    assert!(!outcome.stdout.contains(CANARY));
    settings["projects"]["/b"]["history"][1] = "new-prompt".into();
    assert_eq!(json_at(&world, "../.claude.json"), settings);
}
