//! The panel, `session restart` and the resume command, with real agents in a real terminal.

use super::panel::open_panel;
use crate::agents::{QUIET_CLAUDE, QUIET_CODEX, QUIET_GEMINI};
use crate::harness::{Api, HttpServer, ScriptedModel, Tmux, User, World, isolated, wait_until};

/// The second command does not wait, so its request is still open when the agent is idle.
const COMMANDS: &[&str] = &["curl -s http://a.test:8099", "curl -s -m 1 http://b.test:8099; true"];
const PROMPT: &str = "Follow the script.";

/// The modes, the cursor and each row with its colours. tmux tells an erased cell from a space at the end of a row,
/// which a user cannot, so each row is captured alone and without what follows its last character.
fn appearance(tmux: &Tmux<'_>) -> Vec<String> {
    let captures = (0..40).map(|row| format!("capture-pane -p -e -S {row} -E {row} ;"));
    let command = Vec::from_iter(captures).join(" ") + " display -p #{cursor_x},#{cursor_y}";
    let trim = |mut row: &str| {
        while let Some((start, style)) = row.rsplit_once("\x1b[")
            && style.split_once('m').is_some_and(|(_, text)| text.trim().is_empty())
        {
            row = start;
        }
        row.trim_end().to_owned()
    };
    tmux.command(&Vec::from_iter(command.split(' '))).lines().map(trim).chain([tmux.modes()]).collect()
}

/// `resume` is the agent's command for a conversation, without the id.
fn answer_and_restart(command: &str, resume: &str, api: Api, setup: &str) {
    isolated("", || {
        let world = World::new(User::Unprivileged);
        let (_server, model) =
            (HttpServer::replying_at("127.0.0.1:8099", "the-body"), ScriptedModel::new(api, COMMANDS));
        world.user_policy(
            "dangerously_skip_permissions: true\nnetwork: {agent_domains: none, hosts: {a.test: 127.0.0.1}}",
        );
        let (programs, port) = (world.node_modules().join(".bin"), &model.server.port);
        let exports =
            format!("export PATH={}:$PATH WT_PROVIDER_BASE_URL=http://127.0.0.1:{port}", programs.display());
        world.write("../setup", &format!("git init -q; {setup}\n{exports}"));
        let tmux = Tmux::start(&world);
        let expect =
            |text: &str| wait_until(&format!("the screen shows {text:?}"), || tmux.screen().contains(text));
        tmux.enter(&format!(". ~/setup; airlock run --deny private {command} '{PROMPT}'"));
        open_panel(&tmux, "a.test");
        tmux.key("s");
        expect(ScriptedModel::FINAL_MESSAGE);
        assert!(model.transcript().contains("the-body"));

        open_panel(&tmux, "b.test");
        tmux.key("Escape");
        wait_until("the terminal shows the agent's whole screen", || {
            let words = |text: &str| String::from_iter(text.split_whitespace());
            words(&tmux.screen()).ends_with(&words(world.outside("airlock session read --screen").ok()))
        });
        world.outside("airlock session wait --idle 1s --timeout 30").ok();
        let before = appearance(&tmux);
        tmux.key("C-]");
        tmux.expect("  n  Deny");
        tmux.key("n");
        wait_until("the screen is as before", || appearance(&tmux) == before);

        let session = || world.json(&["ls"])[0].clone();
        let first = session()["id"].clone();
        world.outside("airlock session restart").ok();
        wait_until("the new session runs", || session()["terminal"].is_object() && session()["id"] != first);
        let arguments: Vec<String> = serde_json::from_value(session()["command"].clone()).unwrap();
        let conversation = arguments.last().unwrap();
        assert!(!arguments.iter().any(|argument| argument == PROMPT), "{arguments:?}");
        world
            .outside(&format!(
                "airlock session wait --contains '{}' --idle 1s --timeout 50",
                ScriptedModel::FINAL_MESSAGE
            ))
            .ok();

        let ours = format!("airlock run --deny private {resume} {conversation}");
        wait_until("the agent has exited", || {
            tmux.key("C-c");
            std::thread::sleep(std::time::Duration::from_millis(300));
            session().is_null()
        });
        expect(&ours);
        let history = tmux.command(&["capture-pane", "-p", "-J", "-S", "-"]);
        let mut commands = history
            .lines()
            .filter(|line| line.contains(conversation) && line.contains(resume.split(' ').next().unwrap()));
        assert!(commands.all(|line| line.contains(&ours)), "{history}");
    });
}

#[test]
fn claude_code_gets_a_host_from_the_panel_and_resumes_after_a_restart() {
    let settings = r#"{\"hasCompletedOnboarding\": true, \"bypassPermissionsModeAccepted\": true,
        \"projects\": {\"$PWD\": {\"hasTrustDialogAccepted\": true}}}"#;
    let setup = format!(
        "{QUIET_CLAUDE}; export ANTHROPIC_AUTH_TOKEN=a-long-key; echo \"{settings}\" >~/.claude.json"
    );
    answer_and_restart("claude --model sonnet", "claude --model sonnet --resume", Api::Anthropic, &setup);
}

#[test]
fn codex_gets_a_host_from_the_panel_and_resumes_after_a_restart() {
    let trust = r#"printf '[projects."%s"]\ntrust_level = "trusted"\n' $PWD >>~/.codex/config.toml"#;
    let setup = format!("{QUIET_CODEX}; export OPENAI_API_KEY=a-long-key; {trust}");
    answer_and_restart("codex", "codex resume", Api::OpenAi, &setup);
}

#[test]
fn gemini_gets_a_host_from_the_panel_and_resumes_after_a_restart() {
    let setup = format!("{QUIET_GEMINI}; export GEMINI_API_KEY=a-long-key");
    answer_and_restart("gemini -i", "gemini --resume", Api::Gemini, &setup);
}
