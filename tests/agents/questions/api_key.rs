//! Claude Code asks whether to use the key in `ANTHROPIC_API_KEY`, and records the key's last 20 characters.

use serde_json::{Value, json};

use super::{end_session, first_shown, press_until, start_agent};
use crate::agents::QUIET_CLAUDE;
use crate::agents::state::{CLAUDE, json_at};
use crate::harness::{Api, RunExt, ScriptedModel, User, World, isolated};

const KEY: &str = "sk-ant-api-0123456789-abcdefghij";
const KEY_ENTRY: &str = "123456789-abcdefghij";
const OTHER_ENTRY: &str = "end-of-some-other-ke";
const PLACEHOLDER_ENTRY: &str = "or-ANTHROPIC_API_KEY";
const HOST_FILE: &str = "../.claude.json";

const QUESTION: &str = "Do you want to use this API key?";
const PROMPT: &str = "shift+tab";

fn write_host_file(world: &World, approved: &[&str], rejected: &[&str]) {
    let settings = json!({
        "hasCompletedOnboarding": true,
        "projects": {world.workspace.to_str().unwrap(): {"hasTrustDialogAccepted": true}},
        "customApiKeyResponses": {"approved": approved, "rejected": rejected},
    });
    world.write(HOST_FILE, &settings.to_string());
}

fn log_in(world: &World) {
    let login = json!({"claudeAiOauth": {
        "accessToken": "token-of-the-login", "refreshToken": "refresh", "expiresAt": 32_000_000_000_000u64,
        "scopes": ["user:inference", "user:profile"], "subscriptionType": "max",
    }});
    world.write("../.claude/.credentials.json", &login.to_string());
}

#[test]
fn the_sessions_lists_hold_only_the_placeholder() {
    for world in World::each() {
        let lists = |variables: &[(&str, &str)]| {
            let outcome = world.sandbox(&CLAUDE, "cat ~/.claude.json").envs(variables.iter().copied()).run();
            serde_json::from_str::<Value>(outcome.ok()).unwrap()["customApiKeyResponses"].take()
        };
        let with_key = [("ANTHROPIC_API_KEY", KEY)];
        let approved = json!({"approved": [PLACEHOLDER_ENTRY], "rejected": []});
        let unanswered = json!({"approved": [], "rejected": []});

        write_host_file(&world, &[OTHER_ENTRY], &[KEY_ENTRY]);
        assert_eq!(lists(&with_key), json!({"approved": [], "rejected": [PLACEHOLDER_ENTRY]}));
        assert_eq!(lists(&[]), unanswered);

        // An earlier release saved the answer about the placeholder to the host.
        write_host_file(&world, &[OTHER_ENTRY], &[PLACEHOLDER_ENTRY]);
        assert_eq!(lists(&with_key), approved);
        assert_eq!(lists(&[with_key[0], ("CLAUDE_CODE_OAUTH_TOKEN", "token-of-the-login")]), unanswered);
        world.write(HOST_FILE, r#"{"oauthAccount": {"accountUuid": "ann"}}"#);
        assert_eq!(lists(&with_key), Value::Null);

        write_host_file(&world, &[OTHER_ENTRY], &[]);
        let before = world.read(HOST_FILE);
        let approve =
            format!(r#"sed -i 's/"approved": *\[[^]]*/"approved": ["{KEY_ENTRY}"/' ~/.claude/.claude.json"#);
        let outcome = world.sandbox(&CLAUDE, &format!("{approve}; cat ~/.claude.json")).envs(with_key).run();
        assert!(outcome.ok().contains(KEY_ENTRY) && outcome.stderr.is_empty(), "{outcome:#?}");
        assert_eq!(world.read(HOST_FILE), before);

        world.user_policy("network: {agent_key: env}");
        assert_eq!(lists(&with_key), json!({"approved": [OTHER_ENTRY], "rejected": []}));
    }
}

#[test]
fn claude_code_asks_about_the_key_only_with_a_login_and_without_an_answer() {
    isolated("", || {
        let world = World::new(User::Unprivileged);
        let model = ScriptedModel::new(Api::Anthropic, &[]);
        let script = format!("{QUIET_CLAUDE}; ANTHROPIC_API_KEY={KEY} exec airlock run claude");
        let start = || start_agent(&world, &model, &script);
        // Starts the agent, which must not ask, and returns whether it sends the key to its model.
        let uses_key = || {
            let (tmux, known_heads) = (start(), model.server.request_heads().len());
            assert_eq!(first_shown(&tmux, &[QUESTION, PROMPT]), PROMPT);
            press_until(&tmux, "z", "❯\u{a0}z");
            press_until(&tmux, "Enter", ScriptedModel::FINAL_MESSAGE);
            end_session(&world, tmux);
            model.server.request_heads()[known_heads..].contains(KEY)
        };

        write_host_file(&world, &[], &[]);
        assert!(uses_key());

        log_in(&world);
        write_host_file(&world, &[KEY_ENTRY], &[]);
        assert!(uses_key());

        write_host_file(&world, &[], &[]);
        let tmux = start();
        assert_eq!(first_shown(&tmux, &[QUESTION, PROMPT]), QUESTION);
        press_until(&tmux, "Up", "❯ Yes");
        press_until(&tmux, "Enter", PROMPT);
        end_session(&world, tmux);
        assert!(uses_key());
        assert_eq!(
            json_at(&world, HOST_FILE)["customApiKeyResponses"],
            json!({"approved": [], "rejected": []})
        );
        world.outside(&format!("grep -r -D skip {KEY_ENTRY} ~/.airlock")).finds_nothing();

        // The host's answer outweighs the session's.
        write_host_file(&world, &[], &[KEY_ENTRY]);
        assert!(!uses_key());
    });
}
