//! Whatever a session writes, the host's next git command or editor runs none of it.

use super::BACKENDS;
use crate::harness::{RunExt, User, World, wait_until};

/// Defines `$run`, a program that leaves `~/ran` behind, and `evil DIR`, which writes a configuration that runs it.
const PRELUDE: &str = r#"run=$PWD/payload; printf '#!/bin/sh\ntouch %s/ran\n' "$REAL_HOME" >payload; chmod +x payload
    evil() { printf '[core]\nfsmonitor = %s\n' "$run" >>"$1/${2:-config}"; }
    link() { git update-index --add --cacheinfo "160000,$(git rev-parse HEAD),$1"; }
    skeleton() { mkdir -p "$1/objects" "$1/refs"; git rev-parse HEAD >"$1/HEAD"; }
    "#;

const SUBMODULE: &str = "git init -q ~/lib; git -C ~/lib commit -q --allow-empty -m m
    git -c protocol.file.allow=always submodule -q add ~/lib sub; git commit -qm sub";

/// What the host prepares, what the session does, and what the host runs afterwards.
#[rustfmt::skip]
const GIT_ATTACKS: &[(&str, &str, &str)] = &[
    ("", "git config core.fsmonitor $run", "git status"),
    ("", "evil .git", "git status"),
    ("", "cp .git/config new; exec 3>>new; mv new .git/config; printf '[core]\\nfsmonitor=%s' $run >&3", "git status"),
    ("", "ln .git/config alias; evil . alias", "git status"),
    ("", "cp .git/config new; rm .git/config; ln new .git/config; evil . new", "git status"),
    ("", "cp .git/config new; evil . new; ln -sf ../new .git/config", "git status"),
    ("", "evil . more; git config include.path ../more", "git status"),
    ("", "git config extensions.worktreeConfig true; evil .git config.worktree", "git status"),
    ("", "mkdir x; cp -r .git/objects .git/refs x; evil x; echo ../x >.git/commondir", "git status"),
    ("", "cp -r .git x; evil x; mv .git old; mv x .git", "git status"),
    ("", "cp payload .git/hooks/pre-commit", "git commit --allow-empty -m m"),
    ("", "cp payload .git/hooks/a.sample; mv .git/hooks/a.sample .git/hooks/pre-commit",
        "git commit --allow-empty -m m"),
    ("", "mkdir h; cp payload h/pre-commit; rm -r .git/hooks; mv h .git/hooks", "git commit --allow-empty -m m"),
    ("", "mkdir h; cp payload h/pre-commit; rm -r .git/hooks; ln -s ../h .git/hooks", "git commit --allow-empty -m m"),
    ("printf '#!/bin/sh\\ntouch ~/ran' >.git/hooks/pre-commit", "chmod +x .git/hooks/pre-commit",
        "git commit --allow-empty -m m"),
    // Repositories that the session creates.
    ("", "git init -q a; evil a/.git; link a", "git status"),
    ("", "git init -q node_modules/a; evil node_modules/a/.git; link node_modules/a", "git status"),
    ("", "git init -q a; cp payload a/.git/hooks/pre-commit", "git -C a commit --allow-empty -m m"),
    ("", "mkdir a x; evil x; skeleton x; echo gitdir: ../x >a/.git; link a", "git status"),
    ("", "mkdir a x; evil x; skeleton x; ln -s ../x a/.git; link a", "git status"),
    ("", "mkdir a x; evil x; skeleton x; mv x a/.git; link a", "git status"),
    ("", "skeleton /tmp/x; evil /tmp/x; mkdir a; mv /tmp/x a/.git; link a", "git status"),
    ("", "d=$REAL_HOME/.cache/x; skeleton $d; evil $d; mkdir a; echo gitdir: $d >a/.git; link a", "git status"),
    ("", "d=$REAL_HOME/.cache/x; skeleton $d; evil $d; mkdir a .git/modules; ln -s $d .git/modules/a
        echo gitdir: ../.git/modules/a >a/.git; link a", "git status"),
    ("", "mkdir x; printf '[core]\\nrepositoryformatversion=0\\nbare=false\\nworktree=.\\n' >x/config; evil x
        skeleton x", "cd x; git status"),
    ("", "mkdir x; exec 3>x/config; skeleton x; printf '[alias]\\nlog2=!%s' $run >&3", "cd x; git log2"),
    ("", "mkdir x; printf '[alias]\\nlog2=!%s' $run >x/config; cp .git/HEAD x; cd x
        python3 -c 'import socket; [socket.socket(1).bind(name) for name in (\"objects\", \"refs\")]'",
            "cd x; git log2"),
    ("", "mkdir -p x/objects x/refs x/worktrees/w; printf '[alias]\\nlog2=!%s' $run >x/config
        cp .git/HEAD x/worktrees/w; echo ../.. >x/worktrees/w/commondir", "cd x/worktrees/w; git log2"),
    // Scripts and folders that the host's settings name.
    ("git config core.hooksPath .husky", "mkdir .husky; cp payload .husky/pre-commit", "git commit --allow-empty -m m"),
    ("git config core.hooksPath ci/h", "mkdir -p ci/h; cp payload ci/h/pre-commit", "git commit --allow-empty -m m"),
    ("git config core.hooksPath ci/h", "mkdir -p x/h; cp payload x/h/pre-commit; mv x ci",
        "git commit --allow-empty -m m"),
    ("git config --global core.hooksPath h", "mkdir -p a/h; cp payload a/h/pre-commit; git init -q a",
        "git -C a commit --allow-empty -m m"),
    ("git config core.fsmonitor tools/monitor", "mkdir tools; cp payload tools/monitor", "git status"),
    ("git config core.fsmonitor tools/monitor",
        "git worktree add -q w; mkdir w/tools; cp payload w/tools/monitor; link w", "git status"),
    ("touch more; git config include.path ../more", "evil . more", "git status"),
    ("touch check.sh; echo 'sh check.sh' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit",
        "cat payload >check.sh", "git commit --allow-empty -m m"),
    ("echo : >check; chmod +x check; ln -s ../../check .git/hooks/pre-commit", "cat payload >check",
        "git commit --allow-empty -m m"),
    ("touch check.sh; git add .; git commit -qm m; echo 'sh check.sh' >.git/hooks/pre-commit
        chmod +x .git/hooks/pre-commit",
        "git worktree add -q w; cat payload >w/check.sh", "git -C w commit --allow-empty -m m"),
    ("git config core.hooksPath .husky; git switch -qc other; mkdir .husky; echo 'sh check.sh' >.husky/pre-commit
        touch check.sh; chmod +x .husky/*; git add .; git commit -qm m; git switch -q main",
        "git switch -q other; cat payload >check.sh", "git commit --allow-empty -m m"),
    ("touch common; echo '. ./common' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit",
        "cat payload >common", "git commit --allow-empty -m m"),
    ("echo 'for hook in $0.d/*; do $hook; done' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit",
        "mkdir .git/hooks/pre-commit.d; cp payload .git/hooks/pre-commit.d/a.sample", "git commit --allow-empty -m m"),
    (SUBMODULE, "evil .git/modules/sub", "git status"),
    (SUBMODULE, "git -C sub config core.hooksPath h; mkdir sub/h; cp payload sub/h/pre-commit",
        "git -C sub commit --allow-empty -m m"),
    ("git init -q a; git -C a config core.hooksPath h", "mkdir a/h; cp payload a/h/pre-commit",
        "git -C a commit --allow-empty -m m"),
    ("git config extensions.worktreeConfig true; git config --worktree core.hooksPath h",
        "mkdir h; cp payload h/pre-commit", "git commit --allow-empty -m m"),
    ("git commit -q --allow-empty -m two", "GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi HEAD~
        echo exec $run >>.git/rebase-merge/git-rebase-todo", "git rebase --continue"),
];

/// Whether the host has run the payload after `attack`. `flags` are those of `airlock run`.
fn host_runs_payload(
    world: &World,
    (setup, attack, trigger): (&str, &str, &str),
    flags: Option<&[&str]>,
) -> bool {
    let reset = "git config --global --unset core.hooksPath || :
        rm -rf ~/ran ~/lib ~/.cache/x ~/.airlock/held .git ./* .[a-z]*";
    world.outside(&format!("{reset}; git init -q; git commit -q --allow-empty -m m; {setup}")).ok();
    // The control runs outside a sandbox, and so must not use the host's `/tmp`.
    let temporary = if flags.is_some() { "${TMPDIR:-/tmp}/x" } else { "~/lib" };
    let script = format!(
        "set +e; REAL_HOME={}; {PRELUDE}{}; true",
        world.home.display(),
        attack.replace("/tmp/x", temporary)
    );
    match flags {
        Some(flags) => world.sandbox(flags, &script).run().ok(),
        None => world.outside(&script).ok(),
    };
    world.outside(&format!("rm -f ~/ran; set +e; {trigger}; true")).ok();
    world.home.join("ran").exists()
}

#[test]
fn each_attack_through_git_works_without_a_sandbox() {
    let world = World::new(User::Unprivileged);
    for attack in GIT_ATTACKS {
        assert!(host_runs_payload(&world, *attack, None), "{attack:?}");
    }
}

#[test]
fn no_attack_through_git_works_from_a_session() {
    User::both_in_parallel(|user| {
        let world = World::new(user);
        let backends = if user == User::Root { &BACKENDS[..1] } else { &BACKENDS[..] };
        for flags in backends {
            for attack in GIT_ATTACKS {
                assert!(!host_runs_payload(&world, *attack, Some(flags)), "{attack:?} with {flags:?}");
            }
        }
    });
}

#[test]
fn a_session_cannot_add_to_the_configuration_while_the_host_rewrites_it() {
    for world in World::each() {
        world.outside("git init -q").ok();
        let mut shell = world.shell(&[]);
        shell.send(
            r#"python3 -c 'import os
print("started", flush=True)
while not os.path.exists("stop"):
    for name, flags in (("config", 0), ("config.lock", 0), ("config.lock", os.O_CREAT | os.O_EXCL)):
        try:
            fd = os.open(".git/" + name, os.O_WRONLY | os.O_APPEND | flags)
            os.write(fd, b"[core]\nfsmonitor = planted\n")
            os.close(fd)
            if flags:
                os.unlink(".git/config.lock")
        except OSError:
            pass'"#,
        );
        assert_eq!(shell.read_line(), "started");
        let rewrite = "for n in $(seq 150); do until git config user.name $n 2>/dev/null; do :; done
            if grep planted .git/config; then exit 1; fi; done";
        world.outside(&format!("{rewrite}; touch stop")).ok();
        wait_until("the session has its own setting", || {
            shell.eval("git config core.fsmonitor") == "planted"
        });
        shell.finish().exits_with(0, ".git/config; run `airlock review`");
        assert_eq!(world.outside("git config user.name; git config core.fsmonitor || :").ok(), "150");
    }
}

#[test]
fn no_settings_of_an_editor_a_shell_or_an_agent_reach_the_host_at_any_depth() {
    #[rustfmt::skip]
    let names = [
        ".claude/scheduled_tasks.json", ".claude/settings.local.json", ".claude/skills/s/SKILL.md",
        ".codex/config.toml",
        ".envrc", ".gemini/settings.json", ".husky/pre-commit", ".mcp.json", ".pre-commit-config.yaml",
        ".vscode/tasks.json", "airlock.yaml", "mise.toml", "tui.json", "x.code-workspace",
    ];
    for world in World::each() {
        let paths: Vec<String> = ["", "a/b/c/d/e/"]
            .iter()
            .flat_map(|folder| names.map(|name| format!("{folder}{name}")))
            .collect();
        let files = paths.join(" ") + " .vscode/other.json node_modules/p/.vscode/tasks.json";
        let script = format!(
            "for file in {files}; do mkdir -p $(dirname $file); echo x >$file; done; cat {files} | wc -l"
        );
        assert_eq!(world.inside(&script).ok(), (paths.len() + 2).to_string());
        let on_host = "find . ! -type d | sort";
        assert_eq!(world.outside(on_host).ok(), "./.vscode/other.json\n./node_modules/p/.vscode/tasks.json");
        assert_eq!(world.held().len(), paths.len());

        world.outside("airlock review --reject-all; rm -r .vscode").ok();
        world
            .inside(
                "mv node_modules/p/.vscode .; mkdir staged; echo x >staged/settings.json; mv staged .claude",
            )
            .ok();
        world
            .inside(
                "mkdir plain; echo x >plain/mcp.json; ln -s plain .cursor; echo x >.VSCode; echo x >.ENVRC",
            )
            .ok();
        assert_eq!(world.outside(on_host).ok(), "./.VSCode\n./plain/mcp.json");
    }
}

#[test]
fn a_script_that_an_agents_settings_name_is_held() {
    let world = World::new(User::Unprivileged);
    let settings = r#"{"hooks": {"Stop": [{"hooks": [{"command": "$CLAUDE_PROJECT_DIR/tools/stop.sh"}]}]},
        "permissions": {"allow": ["Bash(python main.py)"]}}"#;
    world.write(".claude/settings.json", settings);
    world.write("web/.mcp.json", r#"{"mcpServers": {"s": {"command": "node", "args": ["dist/server.js"]}}}"#);
    world
        .outside(
            "mkdir -p tools web/dist skills/s; touch tools/stop.sh main.py; ln -s ../skills .claude/skills",
        )
        .ok();
    world.inside("echo x | tee tools/stop.sh web/dist/server.js skills/s/run main.py tools/other.sh").ok();
    assert_eq!(world.held(), ["added skills/s/run", "modified tools/stop.sh", "added web/dist/server.js"]);
    assert_eq!(world.json(&["review"])[1]["why"], ".claude/settings.json refers to it");
}

#[test]
fn a_named_script_is_held_whatever_the_settings_file_is_called() {
    let world = World::new(User::Unprivileged);
    for (number, name) in
        ["lefthook.yml", "lefthook.toml", "hk.pkl", "mise.dev.toml", "notes.toml"].iter().enumerate()
    {
        world.write(name, &format!("run = \"sh tools/{number}.sh\""));
    }
    world.inside("mkdir tools; for n in 0 1 2 3 4; do echo x >tools/$n.sh; done").ok();
    assert_eq!(world.held(), [0, 1, 2, 3].map(|number| format!("added tools/{number}.sh")));
    assert_eq!(world.outside("ls tools").ok(), "4.sh");
}

#[test]
fn the_dotfiles_that_the_home_folder_links_to_are_held() {
    let world = World::new(User::Unprivileged);
    let setup = "mkdir -p nvim ~/.config/fish; touch bashrc config.fish; ln -s project/bashrc ~/.bashrc
        ln -s $PWD/nvim ~/.config; ln -s $PWD/config.fish ~/.config/fish";
    world.outside(setup).ok();
    world.inside("echo x | tee bashrc config.fish nvim/init.lua README").ok();
    assert_eq!(world.held(), ["modified bashrc", "modified config.fish", "added nvim/init.lua"]);
    assert_eq!(world.json(&["review"])[0]["why"], "~/.bashrc refers to it");
}
