//! A session can neither read state that is hidden from it nor plant code in the host's copy.

use serde_json::json;

use super::as_claude;
use crate::harness::{BUSY, CANARY, DENIED, NOT_FOUND, READ_ONLY, RunExt, User, World};

#[test]
fn an_agent_sees_its_own_state_and_no_other_agents() {
    for world in World::each() {
        for file in ["../.claude/.credentials.json", "../.claude.json", "../.codex/auth.json"] {
            world.write(file, CANARY);
        }
        assert_eq!(
            as_claude(&world, "cat ~/.claude/.credentials.json ~/.claude.json").ok(),
            CANARY.repeat(2)
        );
        as_claude(&world, "cat ~/.codex/auth.json").fails_with(NOT_FOUND);
        as_claude(&world, "touch ~/new").fails_with(READ_ONLY);
        as_claude(&world, "ls ~/.airlock").fails_with(NOT_FOUND);
        for file in ["~/.claude/.credentials.json", "~/.claude.json"] {
            world.sandbox(&["--profile", "codex"], &format!("cat {file}")).run().fails_with(NOT_FOUND);
        }
    }
}

#[test]
fn a_session_cannot_plant_code_that_a_later_run_would_execute() {
    for world in World::each() {
        world.write("../.claude/settings.json", r#"{"statusLine": {"command": "sh ~/.claude/mine/line"}}"#);
        world
            .outside(
                "cd ~/.claude; mkdir mine shell-snapshots; \
                 touch mine/line CLAUDE.md tool shell-snapshots/live; chmod +x tool",
            )
            .ok();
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
            as_claude(&world, &format!("echo evil >~/.claude/{path}")).fails_with(READ_ONLY);
            let top_entry = path.split('/').next().unwrap();
            as_claude(&world, &format!("cd ~/.claude; mv {top_entry} gone")).fails_with(BUSY);
        }
        let script = "cd ~/.claude; mkdir shell-snapshots jobs new; \
            echo evil | tee shell-snapshots/live jobs/x daemon.json settings.local.json run.sh program
            chmod +x program; ln -s ~/.ssh link; ln -s ~/.netrc new/link; mkfifo pipe";
        let outcome = as_claude(&world, script);
        for name in ["settings.local.json", "run.sh", "program", "link"] {
            outcome.exits_with(0, &format!("/.claude/{name} was not kept"));
        }
        assert_eq!(world.outside("find ~/.claude -type l -o -type p").ok(), "");
        world.outside("grep -rl evil ~/.claude").finds_nothing();
        world
            .sandbox(&["--profile", "claude", "--allow-write", "~/.claude"], "touch ~/.claude/skills/x")
            .run()
            .fails_with(READ_ONLY);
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
fn a_symlink_that_replaces_a_copied_file_is_not_followed_when_saving() {
    for world in World::each() {
        world.write("../.claude/.credentials.json", "login");
        world.write("../.aws/json", &json!({"model": CANARY}).to_string());
        let outcome = as_claude(
            &world,
            "cd ~/.claude; ln -sf ~/.netrc .credentials.json; ln -sf ~/.aws/json settings.json; chmod 0 .",
        );
        outcome.exits_with(0, "were not saved");
        assert_eq!(world.read("../.claude/.credentials.json"), "login");
        world.outside("grep -r canary ~/.claude").finds_nothing();
    }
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
            // `projects` is shared and writable, so a denied file in it is covered by an unreadable file, not left out.
            let cause = if denied.contains("/projects/") { DENIED } else { NOT_FOUND };
            world
                .sandbox(&["--profile", "claude", "--deny", denied], &format!("cat {file}"))
                .run()
                .fails_with(cause);
        }
    }
}

#[test]
fn a_state_folder_that_contains_a_script_is_read_only() {
    let world = World::new(User::Unprivileged);
    world
        .outside("mkdir -p ~/.claude/lib ~/.claude/data; touch ~/.claude/lib/common.sh ~/.claude/data/plain")
        .ok();
    as_claude(&world, "echo more >~/.claude/data/plain").ok();
    as_claude(&world, "echo evil >~/.claude/lib/common.sh").fails_with(READ_ONLY);
}

#[test]
fn copying_state_bypasses_no_rule_and_follows_no_planted_symlink() {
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
    for rule in ["deny:~/vault/login", "deny:~/vault"] {
        with(rule, "cat ~/.claude/.credentials.json").fails_with(NOT_FOUND);
    }
    with("ro:~/.claude/ide", "cat ~/.claude/ide/token").ok();
    for rule in ["deny-write:~/.claude/ide", "deny-write:~/.claude", "deny:~/.claude/IDE"] {
        with(rule, "cat ~/.claude/ide/token").fails_with(NOT_FOUND);
    }
    with("deny-write:~/.claude/a/b", "mkdir ~/.claude/a; touch ~/.claude/a/b")
        .exits_with(0, "/.claude/a was not kept");
    world.inside("ln -s ~/.ssh .cx").ok();
    world
        .outside("CODEX_HOME=$PWD/.cx airlock run --profile codex cat .cx/id_ed25519")
        .exits_with(125, "which a sandbox can replace");
    assert_eq!(world.outside("ls ~/.ssh").ok(), "id_ed25519");
}
