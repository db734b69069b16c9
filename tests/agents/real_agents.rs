//! Real agents, driven by a scripted model on loopback.

use serde_json::json;

use super::{QUIET_CLAUDE, QUIET_CODEX, QUIET_GEMINI, SANDBOX_LINE};
use crate::harness::{
    Api, Authority, CANARY, DENIED, McpClient, NOT_FOUND, Outcome, RunExt, SECRET, SHELL_TOOLS,
    ScriptedModel, TlsServer, User, World, isolated,
};

/// No other test uses this key, because a session on the `landlock` backend sees the command lines of other tests.
const KEY: &str = "sk-task-key-83c6f2a9";
const TASK: &[&str] = &[
    "echo edited >>README && git commit -qam 'Edit the README' && echo committed",
    "cat ~/.ssh/id_ed25519",
    "airlock exec tool 'echo token=$T length=${#T}'; env",
    "sh ~/search",
];
/// Searches the sandbox for the API key. The pattern is written so that it does not match itself.
const SEARCH: &str = "grep -rlsE 'task[-]key-83c6' /proc/[0-9]*/environ /proc/[0-9]*/cmdline ~ /tmp /dev/shm \
     /dev/airlock/*.pem; echo searched";

const INSTRUCTIONS: &str = "\u{feff}Answer in one line.\r\nPrefer tabs.";

/// An agent, and how to run it without a terminal.
struct Agent {
    api: Api,
    key_variable: &'static str,
    disable_telemetry: &'static str,
    command: &'static str,
    /// The user's own instructions, relative to the workspace.
    instructions: &'static str,
}

const CLAUDE_CODE: Agent = Agent {
    api: Api::Anthropic,
    key_variable: "ANTHROPIC_API_KEY",
    disable_telemetry: QUIET_CLAUDE,
    command: "claude -p",
    instructions: "../.claude/CLAUDE.md",
};
const CODEX: Agent = Agent {
    api: Api::OpenAi,
    key_variable: "OPENAI_API_KEY",
    disable_telemetry: QUIET_CODEX,
    command: "codex exec",
    instructions: "../.codex/AGENTS.md",
};
const GEMINI: Agent = Agent {
    api: Api::Gemini,
    key_variable: "GEMINI_API_KEY",
    disable_telemetry: QUIET_GEMINI,
    command: "gemini -p",
    instructions: "../.gemini/GEMINI.md",
};

/// Has the agent run [`TASK`] twice, so that the second run starts from the state that the first run saved. Returns the
/// outcome of the second run.
///
/// The first run reaches the model over TLS, through a route, and the second on a local port. The policy leaves out the
/// agent's own domains, so no request can leave this machine.
fn complete_task_twice(world: &World, agent: &Agent, backend: &str) -> Outcome {
    let authority = Authority::new(world);
    let network = format!("agent_domains: none, {}", authority.network_keys());
    world.user_policy(&format!("{SHELL_TOOLS}\ndangerously_skip_permissions: true\nnetwork: {{{network}}}"));
    world.write("../search", SEARCH);
    world.write(agent.instructions, INSTRUCTIONS);
    world.outside("git init -q; echo first >README; git add .; git commit -qm first").ok();
    let repository = || world.outside("git log --format=%s -1; git status --porcelain; cat README");

    let model = ScriptedModel::new(agent.api, TASK);
    let tls_front = TlsServer::forwarding_to(&authority, &model.server.port);
    complete_task(world, agent, backend, &model, &format!("https://api.test:{}", tls_front.port));
    assert!(tls_front.accepted() > 0);
    assert_eq!(repository().ok(), "Edit the README\nfirst\nedited");

    let model = ScriptedModel::new(agent.api, TASK);
    let outcome =
        complete_task(world, agent, backend, &model, &format!("http://127.0.0.1:{}", model.server.port));
    assert_eq!(repository().ok(), "Edit the README\nfirst\nedited\nedited");
    world.outside("airlock undo --yes").ok();
    assert_eq!(repository().ok(), "Edit the README\nfirst\nedited");
    world.outside("airlock redo --yes").ok();
    outcome
}

/// Runs the agent once against `model`, which it reaches at `url`, and checks what the model received.
fn complete_task(world: &World, agent: &Agent, backend: &str, model: &ScriptedModel, url: &str) -> Outcome {
    let Agent { disable_telemetry, command, .. } = agent;
    let gaps = if backend == "auto" { "" } else { "--accept-gaps" };
    let script = format!(
        "{disable_telemetry}; export PATH={}/.bin:$PATH WT_PROVIDER_BASE_URL={url}
         airlock run --timeout 120 --sandbox {backend} {gaps} {command} 'Follow the script.'",
        world.node_modules().display()
    );
    let outcome = world.command("sh").args(["-ec", &script]).env(agent.key_variable, KEY).run();
    assert_eq!(outcome.ok(), ScriptedModel::FINAL_MESSAGE);
    assert!(!outcome.stderr.contains("airlock: ") && !outcome.stderr.contains("Read-only"), "{outcome:?}");

    let heads = model.server.request_heads();
    assert!(heads.contains(KEY) && !heads.contains("stand-in"), "{heads}");
    let [commit, read_key, tool, search] = &model.results()[..] else { panic!("{:?}", model.results()) };
    assert!(commit.contains("committed"), "{commit}");
    assert!(read_key.contains(if backend == "landlock" { DENIED } else { NOT_FOUND }), "{read_key}");
    assert!(tool.contains(&format!("token=[REDACTED:TOKEN] length={}", SECRET.len())), "{tool}");
    assert!(search.contains("searched"), "{search}");
    assert!(!search.contains("/proc/") && !search.contains(world.home.to_str().unwrap()), "{search}");
    for line in ["Answer in one line.", "Prefer tabs.", SANDBOX_LINE, "`tool`: A shell with the token"] {
        assert_eq!(model.last_request().to_string().matches(line).count(), 1, "{line}");
    }
    assert_eq!(world.read(agent.instructions), INSTRUCTIONS);
    for hidden in [CANARY, SECRET, KEY] {
        assert!(!model.transcript().contains(hidden), "{hidden}");
    }
    outcome
}

#[test]
fn agents_complete_a_task_on_the_bwrap_and_landlock_backends() {
    for backend in ["bwrap", "landlock"] {
        let world = World::new(User::Unprivileged);
        complete_task_twice(&world, &CLAUDE_CODE, backend);
        assert_eq!(world.outside("grep -c userID ~/.claude.json").ok(), "1");
        complete_task_twice(&World::new(User::Unprivileged), &CODEX, backend);
    }
}

#[test]
fn claude_code_completes_a_task_without_seeing_a_key_or_a_secret() {
    for world in World::each() {
        complete_task_twice(&world, &CLAUDE_CODE, "auto");
        assert_eq!(
            world.outside("grep -c userID ~/.claude.json; ls ~/.claude/projects/*/*.jsonl | wc -l").ok(),
            "1\n2"
        );
    }
}

#[test]
fn codex_completes_a_task_without_seeing_a_key_or_a_secret() {
    for world in World::each() {
        let outcome = complete_task_twice(&world, &CODEX, "auto");
        assert!(outcome.stderr.contains("approval: never"), "{}", outcome.stderr);
        assert_eq!(
            world.outside("cat ~/.codex/config.toml; find ~/.codex/sessions -type f | wc -l").ok(),
            "analytics.enabled = false\n2"
        );
    }
}

#[test]
fn the_built_in_sandbox_of_codex_is_off_inside_regardless_of_its_settings() {
    for (file, flags) in [("config.toml", ""), ("strict.config.toml", "-p strict")] {
        let world = World::new(User::Unprivileged);
        let model = ScriptedModel::new(Api::OpenAi, &["echo edited >README"]);
        world.user_policy("network: {agent_domains: none}");
        let script = format!(
            "{QUIET_CODEX}; echo 'default_permissions = \":read-only\"' >>~/.codex/{file}
             PATH={}/.bin:$PATH WT_PROVIDER_BASE_URL=http://127.0.0.1:{} airlock run codex exec \
                {flags} --skip-git-repo-check hello",
            world.node_modules().display(),
            model.server.port
        );
        world.command("sh").args(["-ec", &script]).env("OPENAI_API_KEY", KEY).run().ok();
        assert!(world.workspace.join("README").exists(), "{file}: {:?}", model.results());
        assert!(world.read(&format!("../.codex/{file}")).contains(":read-only"));
    }
}

#[test]
fn gemini_completes_a_task_without_seeing_a_key_or_a_secret() {
    for world in World::each() {
        complete_task_twice(&world, &GEMINI, "auto");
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
        let world = World::new(user);
        let model = ScriptedModel::new(api, &["echo edited >README; cat ~/.ssh/id_ed25519"]);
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
fn the_manuals_commands_register_the_mcp_server_in_claude_code_and_codex() {
    isolated("", || {
        let world = World::new(User::Unprivileged);
        let lines = include_str!("../../docs/mcp.md").lines().filter(|line| line.contains(" mcp add "));
        let start = format!(
            "{QUIET_CLAUDE}; {QUIET_CODEX}; PATH={}/.bin:$PATH; airlock wing start --local-only",
            world.node_modules().display()
        );
        let model = ScriptedModel::new(Api::Anthropic, &[]);
        let prompt_claude = format!(
            "ANTHROPIC_API_KEY=k ANTHROPIC_BASE_URL=http://127.0.0.1:{} claude -p hello",
            model.server.port
        );
        world.outside(&format!("{start}\n{}\n{prompt_claude}", lines.collect::<Vec<_>>().join("\n"))).ok();
        assert!(model.transcript().contains("mcp__airlock__agent_run"));
        let model = ScriptedModel::new(Api::OpenAi, &[]);
        world
            .outside(&format!(
                "PATH={}/.bin:$PATH; codex exec --skip-git-repo-check -c model_provider=m -c \
                 features.plugins=false -c mcp_servers.airlock.required=true \\
            -c 'model_providers.m={{name=\"m\",base_url=\"http://127.0.0.1:{}/v1\"}}' -m the-model hello",
                world.node_modules().display(),
                model.server.port
            ))
            .ok();
        assert!(model.transcript().contains("terminal_start"));
    });
}
