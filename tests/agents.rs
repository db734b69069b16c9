//! Real agents, driven by a scripted model on loopback.

use crate::exec::TOOLS;
use crate::harness::{Api, Authority, CANARY, Ran, RunExt, SECRET, ScriptedModel, TlsServer, User, World};

const KEY: &str = "sk-real-key-5d1e0b7c";

const QUIET_CLAUDE: &str = "export CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1";
const QUIET_CODEX: &str = "mkdir -p ~/.codex; echo 'analytics.enabled = false' >~/.codex/config.toml";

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
fn follows_the_script(world: &World, api: Api, key: &str, telemetry_off: &str, command: &str) -> Ran {
    let installed =
        std::env::var_os("AIRLOCK_TEST_CLIENTS").expect("scripts/test installs the agents; run that");
    let clients = world.import(installed.as_ref(), "clients").join("node_modules/.bin");
    let authority = Authority::new(world);
    world.user_policy(&format!(
        "{TOOLS}\ndangerously_skip_permissions: true\nnetwork: {{agent_domains: none, {}}}",
        authority.policy()
    ));
    world.write("../search", SEARCH);
    world.outside("git init -q; echo first >README; git add .; git commit -qm first").ok();
    let [_, last] = [("first\nedited", true), ("first\nedited\nedited", false)].map(|(readme, has_tls)| {
        let model = ScriptedModel::new(api, TASK);
        let front = TlsServer::in_front_of(&authority, &model.server.port);
        let address = if has_tls { format!("https://api.test:{}", front.port) } else { format!("http://127.0.0.1:{}", model.server.port) };
        let provider = format!("WT_PROVIDER_BASE_URL={address}");
        let script = format!("{telemetry_off}\nPATH={}:$PATH {provider} airlock run --timeout 120 {command} 'Follow the script.'", clients.display());
        let ran = world.command("sh").args(["-ec", &script]).env(key, KEY).run();
        assert_eq!(ran.ok(), ScriptedModel::LAST_WORDS);
        assert!(!ran.err.contains("airlock: ") && !ran.err.contains("Read-only"), "{}", ran.err);
        let (results, redacted) = (model.results(), format!("token=[REDACTED:TOKEN] length={}", SECRET.len()));
        assert_eq!((results.len(), front.accepted() > 0), (4, has_tls));
        assert!(model.server.heads().contains(KEY) && !model.server.heads().contains("stand-in"), "{}", model.server.heads());
        assert!(!results[3].contains("/proc/") && !results[3].contains(world.home.to_str().unwrap()), "{}", results[3]);
        for (result, expected) in results.iter().zip(["committed", if command.contains("landlock") { "Permission denied" } else { "No such file" }, &redacted, "searched"]) {
            assert!(result.contains(expected), "{expected}: {result}");
        }
        assert_eq!(world.outside("git log --format=%s -1; git status --porcelain; cat README").ok(), format!("Edit the README\n{readme}"));
        assert!([CANARY, SECRET, KEY].iter().all(|hidden| !model.transcript().contains(hidden)));
        ran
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
        let ran = follows_the_script(&world, Api::OpenAi, "OPENAI_API_KEY", QUIET_CODEX, "codex exec");
        assert!(ran.err.contains("approval: never"), "{}", ran.err);
        assert_eq!(
            world.outside("cat ~/.codex/config.toml; find ~/.codex/sessions -type f | wc -l").ok(),
            "analytics.enabled = false\n2"
        );
    }
}

#[test]
fn gemini_commits_cannot_read_a_key_and_sees_a_secret_only_redacted() {
    for world in World::each() {
        let telemetry_off = r#"mkdir -p ~/.gemini; echo '{"privacy": {"usageStatisticsEnabled": false}}' >~/.gemini/settings.json"#;
        follows_the_script(&world, Api::Gemini, "GEMINI_API_KEY", telemetry_off, "gemini -p");
        assert!(world.read("../.gemini/projects.json").contains("/project"));
    }
}
