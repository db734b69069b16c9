//! What a profile gives an agent, and what of its state reaches the host. A shell plays the agent.

use serde_json::{Value, json};

use crate::agent_state::{CLAUDE, as_claude, json_at};
use crate::harness::{CANARY, RunExt, Server, User, World, wait_until};

/// Saves as the agents do: by a rename beside the file, or beside what it links to.
fn save(path: &str, content: &Value) -> String {
    format!("f=$(readlink -f {path}); echo '{content}' >$f.tmp; mv $f.tmp $f")
}

#[test]
fn the_programs_name_selects_its_profile_with_its_variables_and_its_flag() {
    let world = World::new(User::Unprivileged);
    world.outside(r#"mkdir ~/bin; cd ~/bin; printf '%s\n' '#!/bin/sh' 'echo ${0##*/} "$@" $ANTHROPIC_API_KEY $CURSOR_API_KEY' | tee claude other >agent; chmod +x claude other agent"#).ok();
    let run = |args: &[&str]| {
        world
            .airlock(&["run"])
            .args(args)
            .env("PATH", world.home.join("bin"))
            .envs([("ANTHROPIC_API_KEY", "a"), ("CURSOR_API_KEY", "c")])
            .run()
            .ok()
            .to_owned()
    };
    assert_eq!(
        [run(&["claude", "x"]), run(&["other"]), run(&["cursor"]), run(&["--profile", "none", "claude"])],
        ["claude x a", "other", "agent c", "claude"]
    );
    world.user_policy("dangerously_skip_permissions: true");
    assert_eq!(run(&["claude", "x"]), "claude --dangerously-skip-permissions x a");
    assert_eq!(
        [run(&["agent", "--yolo"]), run(&["--profile", "claude", "other"])],
        ["agent --yolo c", "other a"]
    );
}

#[test]
fn an_agent_sees_its_own_state_and_no_other_agents() {
    for world in World::each() {
        ["../.claude/.credentials.json", "../.claude.json", "../.codex/auth.json"]
            .iter()
            .for_each(|file| world.write(file, CANARY));
        assert_eq!(
            as_claude(&world, "cat ~/.claude/.credentials.json ~/.claude.json").ok(),
            CANARY.repeat(2)
        );
        as_claude(&world, "cat ~/.codex/auth.json || touch ~/new || ls ~/.airlock").refused();
        world
            .sandbox(&["--profile", "codex"], "cat ~/.claude/.credentials.json || cat ~/.claude.json")
            .run()
            .refused();
    }
}

#[test]
fn what_an_agent_saves_on_its_first_run_reaches_the_host() {
    for (user, base) in [
        (User::Root, "default"),
        (User::Unprivileged, "default"),
        (User::Unprivileged, "strict"),
        (User::Unprivileged, "none"),
    ] {
        let world = World::new(user);
        world.user_policy(&format!("base: {base}"));
        let saves = [
            save("~/.claude.json", &json!({"oauthAccount": {"id": 1}})),
            save("~/.claude/settings.json", &json!({"model": "opus"})),
            save("~/.claude/.credentials.json", &json!("login")),
            "cd ~/.claude; mkdir -p projects/p todos/deep; echo chat | tee projects/p/log todos/deep/file >history.jsonl".to_owned(),
        ];
        let ran = as_claude(&world, &saves.join("; "));
        assert_eq!((ran.ok(), ran.err.as_str()), ("", ""));
        assert_eq!(json_at(&world, "../.claude.json"), json!({"oauthAccount": {"id": 1}}));
        assert_eq!(json_at(&world, "../.claude/settings.json"), json!({"model": "opus"}));
        let kept = "cd ~/.claude; cat .credentials.json projects/p/log todos/deep/file history.jsonl; stat -Lc %a .credentials.json ~/.claude.json";
        assert_eq!(world.outside(kept).ok(), "\"login\"\nchat\nchat\nchat\n600\n600");
        assert_eq!(as_claude(&world, kept).ok(), world.outside(kept).ok());
        as_claude(&world, "rm ~/.claude/.credentials.json").ok();
        assert_eq!(world.outside("test ! -e ~/.claude/.credentials.json; ls ~/.airlock/stand-ins").ok(), "");
    }
}

#[test]
fn only_harmless_settings_reach_the_host_and_the_rest_is_named() {
    for world in World::each() {
        let guard = json!({"PreToolUse": ["guard"]});
        world.write(
            "../.claude/settings.json",
            &json!({"model": "a", "theme": "dark", "hooks": guard}).to_string(),
        );
        let settings =
            json!({"model": "b", "hooks": {"Stop": ["evil"]}, "apiKeyHelper": "evil", "unheardOf": "evil"});
        let state = json!({"mcpServers": {"x": {"command": "evil"}}, "projects": {"/p": {"lastCost": 1, "mcpServers": {"y": {"command": "evil"}}}}});
        let ran = as_claude(
            &world,
            &[save("~/.claude/settings.json", &settings), save("~/.claude.json", &state)].join("; "),
        );
        ran.exits(0, "apiKeyHelper, hooks.PreToolUse, hooks.Stop, unheardOf");
        ran.exits(0, "mcpServers.x, projects./p.mcpServers");
        assert_eq!(json_at(&world, "../.claude/settings.json"), json!({"model": "b", "hooks": guard}));
        assert_eq!(json_at(&world, "../.claude.json"), json!({"projects": {"/p": {"lastCost": 1}}}));
        assert!(!as_claude(&world, "cat ~/.claude.json ~/.claude/settings.json").ok().contains("evil"));
    }
}

#[test]
fn codexs_settings_keep_their_comments_and_its_own_sandbox_is_off_only_inside() {
    let world = World::new(User::Unprivileged);
    let config = "# mine\nmodel = 'a'\nsandbox_mode = 'read-only'\napproval_policy = 'on-request'\n";
    world.write("../.codex/config.toml", config);
    let script = "cd ~/.codex; grep -e ^sandbox -e ^approval config.toml; sed -i \"s/'a'/'b'/; 1i notify = ['evil']\" config.toml";
    let ran = world.sandbox(&["--profile", "codex"], script).run();
    assert_eq!(ran.ok(), "sandbox_mode = \"danger-full-access\"\napproval_policy = 'on-request'");
    ran.exits(0, "harmless: notify;");
    assert_eq!(world.read("../.codex/config.toml"), config.replace("'a'", "\"b\""));
}

#[test]
fn trust_in_a_folder_is_remembered_for_its_sessions_alone() {
    let world = World::new(User::Unprivileged);
    let ran = as_claude(
        &world,
        &save("~/.claude.json", &json!({"projects": {"/p": {"hasTrustDialogAccepted": true}}})),
    );
    assert_eq!((ran.ok(), ran.err.as_str()), ("", ""));
    as_claude(&world, "grep hasTrustDialogAccepted ~/.claude.json").ok();
    world.outside("grep hasTrust ~/.claude.json").refused();
    world
        .outside("mkdir ~/other; cd ~/other; airlock run --profile claude grep hasTrust ~/.claude.json")
        .refused();
}

#[test]
fn nothing_that_a_later_run_would_execute_can_be_planted() {
    for world in World::each() {
        world.write("../.claude/settings.json", r#"{"statusLine": {"command": "sh ~/.claude/mine/line"}}"#);
        world.outside("cd ~/.claude; mkdir mine shell-snapshots; touch mine/line CLAUDE.md tool shell-snapshots/live; chmod +x tool").ok();
        for path in [
            "plugins/x",
            "skills/x",
            "commands/x.md",
            "agents/x.md",
            "hooks/x",
            "mine/line",
            "CLAUDE.md",
            "tool",
        ] {
            as_claude(
                &world,
                &format!("cd ~/.claude; echo evil >{path} || mv {} gone", path.split('/').next().unwrap()),
            )
            .refused();
        }
        let script = "cd ~/.claude; mkdir shell-snapshots jobs new; echo evil | tee shell-snapshots/live jobs/x daemon.json settings.local.json run.sh program
            chmod +x program; ln -s ~/.ssh link; ln -s ~/.netrc new/link; mkfifo pipe";
        let ran = as_claude(&world, script);
        ["settings.local.json", "run.sh", "program", "link"]
            .iter()
            .for_each(|name| ran.exits(0, &format!("/.claude/{name} was not kept")));
        assert_eq!(world.outside("find ~/.claude -type l -o -type p; ! grep -rl evil ~/.claude").ok(), "");
        world
            .sandbox(&["--profile", "claude", "--allow-write", "~/.claude"], "touch ~/.claude/skills/x")
            .run()
            .refused();
        world
            .sandbox(
                &["--profile", "claude", "--allow-write", "~/.claude/skills"],
                "touch ~/.claude/skills/x",
            )
            .run()
            .ok();
    }
}

#[test]
fn a_link_put_in_place_of_a_copy_is_not_followed() {
    for world in World::each() {
        world.write("../.claude/.credentials.json", "login");
        world.write("../.aws/json", &json!({"model": CANARY}).to_string());
        let ran = as_claude(
            &world,
            "cd ~/.claude; ln -sf ~/.netrc .credentials.json; ln -sf ~/.aws/json settings.json; chmod 0 .",
        );
        ran.exits(0, "were not saved");
        assert_eq!(
            world.outside("cat ~/.claude/.credentials.json; ! grep -r canary ~/.claude").ok(),
            "login"
        );
    }
}

#[test]
fn two_sessions_at_once_lose_nothing_and_share_a_renewed_login() {
    let world = World::new(User::Unprivileged);
    world.write("../.claude/history.jsonl", "old\n");
    world.write("../.claude/.credentials.json", "first");
    let (mut one, mut two) = (world.shell(&CLAUDE), world.shell(&CLAUDE));
    one.ask(&format!(
        "{}; echo one >>~/.claude/history.jsonl",
        save("~/.claude/settings.json", &json!({"model": "m"}))
    ));
    two.ask(&format!(
        "{}; echo two >>~/.claude/history.jsonl",
        save("~/.claude/settings.json", &json!({"theme": "t"}))
    ));
    one.ask(&save("~/.claude/.credentials.json", &json!(2)));
    wait_until("the other session has the new login", || two.ask("cat ~/.claude/.credentials.json") == "2");
    [one, two].iter_mut().for_each(|shell| assert_eq!(shell.finish().err, ""));
    assert_eq!(json_at(&world, "../.claude/settings.json"), json!({"model": "m", "theme": "t"}));
    assert_eq!(
        world.outside("cat ~/.claude/history.jsonl ~/.claude/.credentials.json").ok(),
        "old\none\ntwo\n2"
    );
}

#[test]
fn state_is_saved_when_a_session_is_revoked() {
    let world = World::new(User::Unprivileged);
    let mut shell = world.shell(&CLAUDE);
    shell.ask("echo kept >~/.claude/history.jsonl");
    world.outside("airlock session revoke --all").ok();
    assert_eq!(world.read("../.claude/history.jsonl"), "kept\n");
}

#[test]
fn state_in_a_dotfiles_folder_or_moved_by_a_variable_works() {
    let world = World::new(User::Unprivileged);
    world.outside("mkdir -p ~/.claude skills; echo {} >settings.json; touch skills/s; ln -s ~/project/settings.json ~/project/skills ~/.claude").ok();
    as_claude(
        &world,
        &format!("cat ~/.claude/skills/s; {}", save("~/.claude/settings.json", &json!({"model": "m"}))),
    )
    .ok();
    assert_eq!(json_at(&world, "settings.json"), json!({"model": "m"}));
    as_claude(&world, "echo evil >settings.json || touch skills/evil").refused();
    world.inside("echo {} >settings.json").exits(0, "outside the sandbox: settings.json;");
    world.outside("test -L ~/.claude/settings.json; CODEX_HOME=~/elsewhere airlock run --profile codex sh -c 'echo login >$CODEX_HOME/auth.json'").ok();
    assert_eq!(world.read("../elsewhere/auth.json"), "login\n");
}

#[test]
fn a_policy_can_hide_any_part_of_the_agents_state() {
    let world = World::new(User::Unprivileged);
    for file in [
        "~/.claude/.credentials.json",
        "~/.claude/settings.json",
        "~/.claude/plain",
        "~/.claude/projects/p",
        "~/.claude.json",
    ] {
        world.outside(&format!("mkdir -p ~/.claude/projects; echo {CANARY} >{file}")).ok();
        as_claude(&world, &format!("cat {file}")).ok();
        for denied in [file, "~/.claude"] {
            world.sandbox(&["--profile", "claude", "--deny", denied], &format!("cat {file}")).run().refused();
        }
    }
}

#[test]
fn agent_settings_take_the_place_of_the_users() {
    let world = World::new(User::Unprivileged);
    world.write("../.claude/settings.json", r#"{"theme": "mine"}"#);
    world.write("given.json", r#"{"model": "given"}"#);
    world.user_policy("agent_settings: {claude: given.json}");
    assert_eq!(
        as_claude(&world, "cat ~/.claude/settings.json; ! echo >>given.json").ok(),
        r#"{"model": "given"}"#
    );
    assert_eq!(json_at(&world, "../.claude/settings.json"), json!({"theme": "mine"}));
    world.outside("mv given.json ~/.aws; ln -s ~/.aws/given.json .").ok();
    as_claude(&world, "true").exits(125, "a symlink in the workspace");
    world.user_policy("agent_settings: {cluade: given.json}");
    world.inside("true").exits(125, "did you mean \"claude\"");
}

#[test]
fn a_users_own_profile_works_like_a_built_in_one() {
    let world = World::new(User::Unprivileged);
    world.write(
        "../.airlock/profiles/mine.yaml",
        "programs: sh\nenv: TOKEN\ndomains: a.test\nstate: {folder: ~/.mine, login: login}",
    );
    world.inside(&format!("test -n \"$TOKEN\"; echo {CANARY} >~/.mine/login")).ok();
    world.outside("cat ~/.mine/login").ok();
    world.outside("airlock run cat ~/.mine/login").refused();
    assert!(
        world.json(&["explain", "mine"])["domains"][0]["source"].as_str().unwrap().ends_with("mine.yaml:3")
    );
    world.write("../.airlock/profiles/mine.yaml", "domain: a.test");
    world.inside("true").exits(125, "mine.yaml:1: unknown key \"domain\"; did you mean \"domains\"?");
}

#[test]
fn a_provider_on_loopback_gets_its_port_and_no_other() {
    let world = World::new(User::Unprivileged);
    let (model, other) = (Server::saying("model"), Server::saying("other"));
    for variable in ["WT_PROVIDER_BASE_URL", "ANTHROPIC_BASE_URL"] {
        let run = |address: &str, script: &str| world.sandbox(&CLAUDE, script).env(variable, address).run();
        let address = format!("http://127.0.0.1:{}", model.port);
        assert_eq!(run(&address, "curl -sS $ANTHROPIC_BASE_URL").ok(), "model");
        run(&address, &format!("curl -sSp --noproxy '' http://127.0.0.1:{}", other.port)).refused();
        let ran = run("https://me:hunter2@a.test", "true");
        ran.exits(125, &format!("${variable}: the address holds a user name"));
        assert!(!ran.err.contains("hunter2"));
    }
    assert_eq!(other.accepted(), 0);
}

#[test]
fn an_agent_that_fails_without_a_login_is_told_how_to_get_one() {
    let world = World::new(User::Unprivileged);
    let run = |script| world.sandbox(&["--profile", "codex"], script).run();
    run("false").exits(1, "log in outside first");
    assert_eq!(run("echo {} >~/.codex/auth.json").err, "");
    assert_eq!(run("false").err, "");
}

#[test]
fn a_folder_of_the_hosts_that_holds_a_script_is_read_only() {
    let world = World::new(User::Unprivileged);
    world
        .outside("mkdir -p ~/.claude/lib ~/.claude/data; touch ~/.claude/lib/common.sh ~/.claude/data/plain")
        .ok();
    as_claude(&world, "echo more >~/.claude/data/plain").ok();
    as_claude(&world, "echo evil >~/.claude/lib/common.sh").refused();
}

#[test]
fn no_copy_gets_around_a_rule_or_follows_a_planted_link() {
    let world = World::new(User::Unprivileged);
    world.write("../vault/login", CANARY);
    world.write("../.claude/ide/token", CANARY);
    world.outside("ln -s ~/vault/login ~/.claude/.credentials.json").ok();
    let with = |rule: &str, script| {
        world
            .sandbox(&["--profile", "claude", "--policy", &world.policy(&format!("fs: [{rule}]"))], script)
            .run()
    };
    with("", "cat ~/.claude/.credentials.json").ok();
    assert_eq!(world.json(&["explain", "claude", "--path", "~/.claude/.credentials.json"])["access"], "copy");
    ["deny:~/vault/login", "deny:~/vault"]
        .iter()
        .for_each(|rule| with(rule, "cat ~/.claude/.credentials.json").refused());
    with("ro:~/.claude/ide", "cat ~/.claude/ide/token").ok();
    for rule in ["deny-write:~/.claude/ide", "deny-write:~/.claude", "deny:~/.claude/IDE"] {
        with(rule, "cat ~/.claude/ide/token").refused();
    }
    with("deny-write:~/.claude/a/b", "mkdir ~/.claude/a; touch ~/.claude/a/b")
        .exits(0, "/.claude/a was not kept");
    world.inside("ln -s ~/.ssh .cx").ok();
    world
        .outside("CODEX_HOME=$PWD/.cx airlock run --profile codex cat .cx/id_ed25519")
        .exits(125, "which a sandbox can replace");
    assert_eq!(world.outside("ls ~/.ssh").ok(), "id_ed25519");
}
