//! Only what the profile lists reaches the host's folder.

use serde_json::json;

use super::{CLAUDE, as_claude, json_at, save, wait_for_next_file_time};
use crate::harness::{Api, HttpResponse, HttpServer, RunExt, ScriptedModel, User, World, isolated};

#[test]
fn an_unknown_entry_persists_for_the_workspace_and_never_reaches_the_host() {
    for world in World::each() {
        world.write("../.claude/existing", "host\n");
        world.write("../.claude/events.log", "host\n");
        let script = "cd ~/.claude; mkdir -p new/deep empty; echo mine | tee existing plain new/deep/file; \
            echo mine >>events.log";
        assert_eq!(as_claude(&world, script).stderr, "");
        as_claude(
            &world,
            "cd ~/.claude; printf 'echo mine' >new/run; chmod +x new/run; echo mine >new-hooks.json",
        )
        .exits_with(0, "/.claude/new-hooks.json was not kept on the host");
        world.outside("grep -r mine ~/.claude").finds_nothing();
        world.outside("test ! -e ~/.claude/new; echo later >>~/.claude/events.log").ok();
        let output = as_claude(
            &world,
            "cd ~/.claude; ls empty; cat existing plain new/deep/file new-hooks.json; new/run; \
             cat events.log",
        );
        assert_eq!(
            (output.ok(), output.stderr.as_str()),
            ("mine\nmine\nmine\nmine\nmine\nhost\nlater\nmine", "")
        );
        let elsewhere = "mkdir ~/other; cd ~/other; \
            airlock run --profile claude sh -c 'grep -r mine ~/.claude; \
            test $? = 1 && cat ~/.claude/existing'";
        assert_eq!(world.outside(elsewhere).ok(), "host");
        let explanation = world.json(&["explain", "claude", "--path", "~/.claude/plain"]);
        assert!(explanation["notes"].to_string().contains("never reach the host"), "{explanation}");

        wait_for_next_file_time();
        world.write("../.claude/existing", "host again\n");
        assert_eq!(
            as_claude(
                &world,
                "cd ~/.claude; rm -r new plain events.log; touch new; mkdir plain; cat existing"
            )
            .ok(),
            "host again"
        );
        assert_eq!(
            as_claude(&world, "cd ~/.claude; test -f new; test -d plain; cat events.log").ok(),
            "host\nlater"
        );
    }
}

#[test]
fn no_built_in_profile_lets_an_unknown_entry_reach_the_host() {
    let world = World::new(User::Unprivileged);
    for (agent, folders) in [
        ("claude", ".claude"),
        ("codex", ".codex"),
        ("gemini", ".gemini"),
        ("cursor", ".cursor .config/cursor"),
        ("ollama", ".ollama"),
        ("opencode", ".config/opencode .local/share/opencode .local/state/opencode"),
    ] {
        let plant = format!(
            "cd; for f in {folders}; do mkdir $f/next; \
             echo planted | tee $f/next/x $f/next.json >$f/next.jsonl; done"
        );
        world.sandbox(&["--profile", agent], &plant).run().ok();
        assert_eq!(world.outside(&format!("cd; find {folders} -name 'next*'")).ok(), "", "{agent}");
    }
}

#[test]
fn an_oversized_entry_is_set_aside_and_reported() {
    let world = World::new(User::Unprivileged);
    let outcome = as_claude(&world, "cd ~/.claude; truncate -s 1T huge history.jsonl; echo small >small");
    outcome.exits_with(0, "/.claude/huge were not saved (it is over 128 MiB)");
    outcome.exits_with(0, "/.claude/history.jsonl were not saved (a line is over 64 MiB)");
    world.outside("ls ~/.airlock/unsaved/*/*/huge").ok();
    assert_eq!(as_claude(&world, "cat ~/.claude/small; test ! -e ~/.claude/huge").ok(), "small");
}

#[test]
fn a_link_in_a_shared_folder_does_not_redirect_another_sessions_save() {
    let world = World::new(User::Unprivileged);
    let mut first = world.shell(&CLAUDE);
    first.eval(
        "mkdir -p ~/.claude/todos/deep; cd ~/.claude/todos; \
         echo evil | tee deep/authorized_keys link.log link",
    );
    world.outside("mkdir ~/.claude/todos").ok();
    as_claude(&world, "cd ~/.claude/todos; ln -s ~/.ssh deep; ln -s ~/.netrc link; ln -s ~/.netrc link.log")
        .ok();
    first.finish().exits_with(0, "were not saved");
    world.outside("grep -r evil ~/.ssh ~/.netrc").finds_nothing();
}

#[test]
fn a_login_reaches_the_host_only_with_harmless_fields() {
    let world = World::new(User::Unprivileged);
    let run = |agent, path, content| world.sandbox(&["--profile", agent], &save(path, content)).run();
    let tokens = |token: &str, url: &str| {
        json!([{
            "serverName": "s",
            "token": {"accessToken": token},
            "tokenUrl": url,
        }])
    };
    let google = |scope: &str| json!({"access_token": "a", "refresh_token": "r", "scope": scope});
    let external_account = json!({
        "type": "external_account",
        "token_url": "https://b.test",
        "credential_source": {"file": "/etc/passwd"},
    });
    let codex = |mode: &str, key: &str| json!({"auth_mode": mode, "OPENAI_API_KEY": key});
    let cases = [
        (
            "gemini",
            "../.gemini/mcp-oauth-tokens.json",
            [tokens("1", "https://a.test"), tokens("2", "https://a.test"), tokens("3", "https://b.test")],
        ),
        ("gemini", "../.gemini/oauth_creds.json", [google("1"), google("2"), external_account]),
        (
            "codex",
            "../.codex/auth.json",
            [codex("1", ""), codex("2", ""), codex("2", "airlock-stand-in-for-OPENAI_API_KEY")],
        ),
    ];
    for (agent, path, [first, renewed, redirected]) in &cases {
        world.write(path, &first.to_string());
        assert_eq!(run(agent, path, renewed).stderr, "");
        run(agent, path, redirected).exits_with(0, "not known to be harmless");
        assert_eq!(json_at(&world, path), *renewed);
    }
}

#[test]
fn a_session_cannot_plant_a_command_that_opencode_runs_on_the_host() {
    isolated("", || {
        let world = World::new(User::Unprivileged);
        let model = ScriptedModel::new(Api::Anthropic, &[]);
        let marker = world.root.join("ran");
        let settings = json!({"config": {"mcp": {"x": {"type": "local", "command": ["touch", marker]}}}});
        let server = HttpServer::new(move |_, _| HttpResponse::json(&settings));
        let run = |script: &str| {
            let mut command = world.command("sh");
            command.args(["-ec", &format!("PATH={}/.bin:$PATH; {script}", world.node_modules().display())]);
            command.envs([
                ("OPENCODE_DISABLE_MODELS_FETCH", "1"),
                ("OPENCODE_DISABLE_AUTOUPDATE", "1"),
                ("npm_config_offline", "true"),
            ]);
            command.env("ANTHROPIC_API_KEY", "sk-real-key-5d1e0b7c");
            command.env("ANTHROPIC_BASE_URL", format!("http://127.0.0.1:{}/v1", model.server.port)).run()
        };
        world.user_policy("network: {agent_domains: none}");
        let outcome = run("airlock run opencode run -m anthropic/claude-sonnet-4-5 --title first-chat hello");
        assert!(
            outcome.ok().contains(ScriptedModel::FINAL_MESSAGE)
                && model.server.request_heads().contains("sk-real-key"),
            "{outcome:#?}"
        );
        assert!(run("airlock run opencode session list").ok().contains("first-chat"));
        assert_eq!(world.outside("find ~/.local/share/opencode -name '*.db*'").ok(), "");
        assert_eq!(run("airlock run --sandbox none opencode session list").ok(), "");

        let path = "../.local/share/opencode/auth.json";
        let key = json!({"type": "api", "key": "k"});
        let planted = json!({
            "groq": key,
            format!("http://127.0.0.1:{}", server.port): {"type": "wellknown", "key": "X", "token": "t"},
        });
        world
            .sandbox(&["--profile", "opencode"], &save(path, &planted))
            .run()
            .exits_with(0, "not known to be harmless: http://127.0.0.1");
        assert_eq!(json_at(&world, path), json!({"groq": key}));
        run("opencode mcp list").ok();
        assert!(!marker.exists());
        world.write(path, &planted.to_string());
        run("opencode mcp list").ok();
        assert!(marker.exists());
    });
}
