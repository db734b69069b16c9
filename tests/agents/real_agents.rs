//! Real agents, driven by a scripted model on loopback.

use serde_json::json;

use super::{KEY, QUIET_CLAUDE, QUIET_CODEX, QUIET_GEMINI};
use crate::harness::{
    Api, Authority, CANARY, McpClient, Outcome, RunExt, SECRET, SHELL_TOOLS, ScriptedModel, TlsServer, User,
    World, isolated,
};

const TASK: &[&str] = &[
    "echo edited >>README && git commit -qam 'Edit the README' && echo committed",
    "cat ~/.ssh/id_ed25519",
    "airlock exec tool 'echo token=$T length=${#T}'; env",
    "sh ~/search",
];
/// The pattern is written so that it does not match itself.
const SEARCH: &str = "grep -rlsE 'real[-]key-5d1e' /proc/[0-9]*/environ /proc/[0-9]*/cmdline ~ /tmp /dev/shm /dev/airlock/*.pem; echo searched";

/// Runs the agent twice, so that the second run starts from what the first one saved. The model is behind TLS and a
/// route the first time, and on a local port the second. `telemetry_off` is a script.
/// With the agent's own domains left out, nothing that it tries can leave this machine.
fn follows_the_script(world: &World, api: Api, key: &str, telemetry_off: &str, command: &str) -> Outcome {
    let clients = world.node_modules().join(".bin");
    let authority = Authority::new(world);
    world.user_policy(&format!(
        "{SHELL_TOOLS}\ndangerously_skip_permissions: true\nnetwork: {{agent_domains: none, {}}}",
        authority.network_keys()
    ));
    world.write("../search", SEARCH);
    world.outside("git init -q; echo first >README; git add .; git commit -qm first").ok();
    let [_, last] = [("first\nedited", true), ("first\nedited\nedited", false)].map(|(readme, has_tls)| {
        let model = ScriptedModel::new(api, TASK);
        let front = TlsServer::forwarding_to(&authority, &model.server.port);
        let address = if has_tls { format!("https://api.test:{}", front.port) } else { format!("http://127.0.0.1:{}", model.server.port) };
        let provider = format!("WT_PROVIDER_BASE_URL={address}");
        let script = format!("{telemetry_off}\nPATH={}:$PATH {provider} airlock run --timeout 120 {command} 'Follow the script.'", clients.display());
        let outcome = world.command("sh").args(["-ec", &script]).env(key, KEY).run();
        assert_eq!(outcome.ok(), ScriptedModel::FINAL_MESSAGE);
        assert!(!outcome.stderr.contains("airlock: ") && !outcome.stderr.contains("Read-only"), "{}", outcome.stderr);
        let (results, redacted) = (model.results(), format!("token=[REDACTED:TOKEN] length={}", SECRET.len()));
        assert_eq!((results.len(), front.accepted() > 0), (4, has_tls));
        assert!(model.server.request_heads().contains(KEY) && !model.server.request_heads().contains("stand-in"), "{}", model.server.request_heads());
        assert!(!results[3].contains("/proc/") && !results[3].contains(world.home.to_str().unwrap()), "{}", results[3]);
        for (result, expected) in results.iter().zip(["committed", if command.contains("landlock") { "Permission denied" } else { "No such file" }, &redacted, "searched"]) {
            assert!(result.contains(expected), "{expected}: {result}");
        }
        assert_eq!(world.outside("git log --format=%s -1; git status --porcelain; cat README").ok(), format!("Edit the README\n{readme}"));
        assert!([CANARY, SECRET, KEY].iter().all(|hidden| !model.transcript().contains(hidden)));
        outcome
    });
    last
}

#[test]
fn agents_finish_the_task_on_the_other_backends_too() {
    for backend in ["bwrap", "landlock"] {
        let flags = format!("--sandbox {backend} --accept-gaps");
        let (claude, codex) = (World::new(User::Unprivileged), World::new(User::Unprivileged));
        follows_the_script(
            &claude,
            Api::Anthropic,
            "ANTHROPIC_API_KEY",
            QUIET_CLAUDE,
            &format!("{flags} claude -p"),
        );
        assert_eq!(claude.outside("grep -c userID ~/.claude.json").ok(), "1");
        follows_the_script(
            &codex,
            Api::OpenAi,
            "OPENAI_API_KEY",
            QUIET_CODEX,
            &format!("{flags} codex exec"),
        );
    }
}

#[test]
fn claude_code_commits_cannot_read_a_key_and_sees_a_secret_only_redacted() {
    for world in World::each() {
        follows_the_script(&world, Api::Anthropic, "ANTHROPIC_API_KEY", QUIET_CLAUDE, "claude -p");
        assert_eq!(
            world.outside("grep -c userID ~/.claude.json; ls ~/.claude/projects/*/*.jsonl | wc -l").ok(),
            "1\n2"
        );
    }
}

#[test]
fn codex_commits_cannot_read_a_key_and_sees_a_secret_only_redacted() {
    for world in World::each() {
        let outcome = follows_the_script(&world, Api::OpenAi, "OPENAI_API_KEY", QUIET_CODEX, "codex exec");
        assert!(outcome.stderr.contains("approval: never"), "{}", outcome.stderr);
        assert_eq!(
            world.outside("cat ~/.codex/config.toml; find ~/.codex/sessions -type f | wc -l").ok(),
            "analytics.enabled = false\n2"
        );
    }
}

#[test]
fn codexs_own_sandbox_is_off_inside_whatever_its_settings_choose() {
    for (file, flags) in [("config.toml", ""), ("strict.config.toml", "-p strict")] {
        let world = World::new(User::Unprivileged);
        let model = ScriptedModel::new(Api::OpenAi, &["echo edited >README"]);
        world.user_policy("network: {agent_domains: none}");
        let script = format!(
            "{QUIET_CODEX}; echo 'default_permissions = \":read-only\"' >>~/.codex/{file}
             PATH={}/.bin:$PATH WT_PROVIDER_BASE_URL=http://127.0.0.1:{} airlock run codex exec {flags} --skip-git-repo-check hello",
            world.node_modules().display(),
            model.server.port
        );
        world.command("sh").args(["-ec", &script]).env("OPENAI_API_KEY", KEY).run().ok();
        assert!(world.workspace.join("README").exists(), "{file}: {:?}", model.results());
        assert!(world.read(&format!("../.codex/{file}")).contains(":read-only"));
    }
}

#[test]
fn gemini_commits_cannot_read_a_key_and_sees_a_secret_only_redacted() {
    for world in World::each() {
        follows_the_script(&world, Api::Gemini, "GEMINI_API_KEY", QUIET_GEMINI, "gemini -p");
        assert!(world.read("../.gemini/projects.json").contains("/project"));
    }
}

#[test]
fn an_mcp_client_runs_and_steers_each_agent_from_prompt_to_result() {
    for (agent, api, key, user) in [
        ("claude", Api::Anthropic, "ANTHROPIC_API_KEY", User::Unprivileged),
        ("codex", Api::OpenAi, "OPENAI_API_KEY", User::Root),
        ("gemini", Api::Gemini, "GEMINI_API_KEY", User::Unprivileged),
    ] {
        let (world, model) =
            (World::new(user), ScriptedModel::new(api, &["echo edited >README; cat ~/.ssh/id_ed25519"]));
        world.user_policy("dangerously_skip_permissions: true\nnetwork: {agent_domains: none}");
        world.outside(&format!("{QUIET_CODEX}; {QUIET_GEMINI}; airlock wing start --local-only")).ok();
        let mut client = McpClient::connect_with(&world, &[], |node| {
            let path = format!(
                "{}/.bin:{}/bin:/usr/local/bin:/usr/bin:/bin",
                world.node_modules().display(),
                world.root.display()
            );
            node.env("PATH", path).env(key, KEY).env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
            node.env("WT_PROVIDER_BASE_URL", format!("http://127.0.0.1:{}", model.server.port));
        });
        let run = client
            .call("agent_run", json!({"agent": agent, "prompt": "--first-prompt", "model": "the-model"}));
        let result = client.wait_for_result(&run);
        assert_eq!(
            json!([result["state"], result["result"]]),
            json!(["completed", ScriptedModel::FINAL_MESSAGE]),
            "{result}"
        );
        assert_eq!(world.read("README"), "edited\n");
        assert!(model.results()[0].contains("No such file") && !model.transcript().contains(CANARY));

        client.call("agent_steer", json!({"run_id": run["run_id"], "prompt": "second-prompt"}));
        let result = client.wait_for_result(&run);
        assert_eq!(
            json!([result["state"], result["turns"], result["result"]]),
            json!(["completed", 2, ScriptedModel::FINAL_MESSAGE]),
            "{result}"
        );
        let last = model.last_request().to_string();
        assert!(
            last.contains("--first-prompt") && last.contains("second-prompt") && model.results().len() == 1,
            "{last}"
        );
        assert!(last.contains("the-model") || model.server.request_heads().contains("the-model"));
        assert!(
            client.call("agent_events", json!({"run_id": run["run_id"]}))["events"]
                .to_string()
                .contains("echo edited")
        );
        world.outside("grep -r -e first-prompt -e real-key ~/.airlock").finds_nothing();
    }
}

#[test]
fn the_manuals_lines_register_the_server_in_claude_code_and_codex() {
    isolated("", || {
        let world = World::new(User::Unprivileged);
        let lines = include_str!("../../docs/mcp.md").lines().filter(|line| line.contains(" mcp add "));
        let start = format!(
            "{QUIET_CLAUDE}; {QUIET_CODEX}; PATH={}/.bin:$PATH; airlock wing start --local-only",
            world.node_modules().display()
        );
        let model = ScriptedModel::new(Api::Anthropic, &[]);
        let ask = format!(
            "ANTHROPIC_API_KEY=k ANTHROPIC_BASE_URL=http://127.0.0.1:{} claude -p hello",
            model.server.port
        );
        world.outside(&format!("{start}\n{}\n{ask}", lines.collect::<Vec<_>>().join("\n"))).ok();
        assert!(model.transcript().contains("mcp__airlock__agent_run"));
        let model = ScriptedModel::new(Api::OpenAi, &[]);
        world.outside(&format!(
            "PATH={}/.bin:$PATH; codex exec --skip-git-repo-check -c model_provider=m -c features.plugins=false -c mcp_servers.airlock.required=true \\
            -c 'model_providers.m={{name=\"m\",base_url=\"http://127.0.0.1:{}/v1\"}}' -m the-model hello",
            world.node_modules().display(), model.server.port
        ))
        .ok();
        assert!(model.transcript().contains("terminal_start"));
    });
}
