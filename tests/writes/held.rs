//! The session sees its own version of a held file, and the host keeps its own.

use rustix::process::Signal;

use super::BACKENDS;
use crate::harness::{RunExt, User, World, kill, wait_until};

/// Commits a different `.vscode/tasks.json` on `main` and on `other`. Only `other` has an `.envrc`.
const TWO_BRANCHES: &str = "git init -q; mkdir .vscode; echo one >.vscode/tasks.json; git add .; git commit -qm one
    git switch -qc other; echo two | tee .envrc >.vscode/tasks.json; git add .; git commit -qm two; git switch -q main";

#[test]
fn every_kind_of_change_shows_inside_and_outlasts_the_session_and_the_daemon() {
    for world in World::each() {
        for flags in &BACKENDS[..2] {
            world
                .outside(
                    "rm -rf .[a-z]*; mkdir .husky; echo old | tee .envrc .mcp.json .exrc .husky/a >.husky/b",
                )
                .ok();
            let change = "echo new >>.envrc; echo new >t; mv t .mcp.json; rm .exrc; chmod +x .husky/a
                mv .husky/b .husky/c; ln -s a .husky/link; echo new >tui.json; cp tui.json t; rm t";
            let look = "cat .envrc .mcp.json tui.json .husky/c .husky/link; .husky/a 2>/dev/null || echo $?
                ls -A . .husky";
            let expected = "old\nnew\nnew\nnew\nold\nold\n127\n.:\n.envrc\n.husky\n.mcp.json\ntui.json\n\n\
                .husky:\na\nc\nlink";
            let first = world.sandbox(flags, &format!("{change}; {look}")).run();
            assert_eq!(first.ok(), expected);
            first.exits_with(0, "held for you to review: .envrc, .exrc, .mcp.json, tui.json, .husky/a,");
            world.outside("airlock daemon stop").ok();
            assert_eq!(world.sandbox(flags, look).run().ok(), expected);

            let on_host =
                "cat .envrc .mcp.json .exrc .husky/* | uniq -c; find . ! -type d -perm /111 -o -empty";
            assert_eq!(world.outside(on_host).ok().trim(), "5 old");
            #[rustfmt::skip]
            assert_eq!(world.held(), [
                "modified .envrc", "deleted .exrc", "mode .husky/a", "deleted .husky/b", "added .husky/c",
                "added .husky/link", "modified .mcp.json", "added tui.json",
            ]);
            world.outside("airlock review --accept-all").ok();
            assert_eq!((world.outside(look).ok(), world.held()), (expected, Vec::new()));
            world.outside("rm tui.json").ok();
        }
    }
}

#[test]
fn a_change_that_is_undone_leaves_nothing_to_review() {
    let world = World::new(User::Unprivileged);
    world.outside("mkdir -p web/.vscode; echo old | tee .envrc >web/.vscode/tasks.json").ok();
    let outcome = world.inside(
        "mv .envrc saved; mv saved .envrc; touch .envrc .mcp.json; rm .mcp.json; mv web app
        cp -r app b 2>&1; rm -r b app",
    );
    assert_eq!((outcome.ok(), outcome.stderr.as_str()), ("", ""));
    assert_eq!(world.outside("ls -A; cat .envrc").ok(), ".envrc\nold");
}

#[test]
fn a_held_change_follows_its_folder() {
    let world = World::new(User::Unprivileged);
    let mut shell = world.shell(&[]);
    assert_eq!(shell.eval("mkdir a; echo new >a/.envrc; mv a b; cat b/.envrc"), "new");
    world.outside("mv b c").ok();
    assert_eq!(shell.eval("echo more >>c/.envrc; cat c/.envrc"), "new more");
    shell.finish().ok();
    assert_eq!((world.outside("ls -A c").ok(), world.held()), ("", vec!["added c/.envrc".to_owned()]));
}

#[test]
fn the_hosts_git_never_commits_a_placeholder() {
    for world in World::each() {
        world
            .outside(
                "git init -q; git commit -q --allow-empty -m m; echo secret >.env; cp .git/info/exclude ~",
            )
            .ok();
        let mut shell = world.shell(&[]);
        assert_eq!(
            shell.eval("echo real >.envrc; touch plain; echo mine >>.git/info/exclude; touch mine"),
            ""
        );
        assert_eq!(shell.eval("git status --porcelain"), "?? .envrc ?? plain");
        let add_all = "git add -A -- ':!.env' ':!mine' && git commit -qm host; git ls-files";
        assert_eq!(world.outside(add_all).ok(), "plain");

        assert_eq!(shell.eval("git add -A; git commit -qm session; git status --porcelain"), "");
        world.outside(add_all).exits_with(0, ".envrc");
        assert_eq!(world.outside("git show HEAD:.envrc :.envrc").ok(), "real\nreal");
        shell.finish().ok();
        assert_eq!(
            world.outside("echo mine | cat ~/exclude - | cmp - .git/info/exclude; ls -A").ok(),
            ".env\n.git\nmine\nplain"
        );
    }
}

#[test]
fn the_hosts_git_commits_no_placeholder_that_a_gitignore_file_lists_again() {
    for world in World::each() {
        world.outside("git init -q; printf '.vscode/*\\n!.vscode/settings.json\\n' >.gitignore").ok();
        let mut shell = world.shell(&[]);
        assert_eq!(
            shell.eval("mkdir .vscode; echo real | tee .vscode/tasks.json .vscode/settings.json"),
            "real"
        );
        let would_add = "git add -A --dry-run --ignore-errors | grep vscode || :";
        assert_eq!(world.outside(would_add).ok(), "");
        assert_eq!(shell.eval("echo '!tasks.json' >.vscode/.gitignore"), "");
        wait_until("git cannot add the other file", || !world.outside(would_add).ok().contains("json"));
        if world.user == User::Root {
            // Root's placeholder is replaced by a socket, on which the version is then mounted again.
            wait_until("the session sees both files", || shell.eval("cat .vscode/*") == "real real");
        } else {
            assert_eq!(shell.eval("cat .vscode/*"), "real real");
            assert_eq!(shell.eval("git add -A; git show :.vscode/settings.json"), "real");
        }
    }
}

#[test]
fn rejecting_a_move_brings_the_file_back() {
    let world = World::new(User::Unprivileged);
    world.outside("mkdir web; echo '. ./env.sh' >web/.envrc; touch web/env.sh").ok();
    for script in ["mv web app", "cp -a web app; rm -r web"] {
        world.inside(script).ok();
        assert!(world.held().contains(&"deleted web/.envrc".to_owned()), "{script}");
        assert_eq!(
            world.outside("airlock review --reject-all; rm -r app; cat web/.envrc").ok(),
            ". ./env.sh"
        );
    }
}

#[test]
fn no_placeholder_and_no_removal_outlives_a_killed_daemon() {
    for world in World::each() {
        world.outside("git init -q; echo old >.envrc; cp .git/info/exclude ~").ok();
        world.outside("airlock run -d sh -c 'rm .envrc; echo new >.mcp.json; touch ready; sleep 1000'").ok();
        wait_until("the changes are made", || world.workspace.join("ready").exists());
        assert_eq!(world.outside("ls -A").ok(), ".git\n.mcp.json\nready");
        kill(world.daemon_pid(), Signal::KILL);
        let is_restored = "test -e .envrc && test ! -e .mcp.json && cmp ~/exclude .git/info/exclude";
        wait_until("the host has its own files back", || world.outside(is_restored).status == 0);
        assert_eq!(world.held(), ["deleted .envrc", "added .mcp.json"]);
    }
}

#[test]
fn sessions_in_one_workspace_share_their_versions() {
    let world = World::new(User::Unprivileged);
    let [mut first, mut second] = [world.shell(&[]), world.shell(&[])];
    assert_eq!(first.eval("echo one >.envrc"), "");
    wait_until("the other session sees the change", || second.eval("cat .envrc") == "one");
    assert_eq!(second.eval("sed -i s/one/two/ .envrc"), "");
    wait_until("the first session sees the change", || first.eval("cat .envrc") == "two");
    first.finish().ok();
    assert_eq!(second.eval("cat .envrc"), "two");
    second.finish().ok();
    assert_eq!(world.outside("ls -A").ok(), "");
}

#[test]
fn bytes_that_the_repository_had_pass_unasked() {
    for world in World::each() {
        for flags in BACKENDS {
            world.outside(&format!("rm -rf .git .vscode .envrc; {TWO_BRANCHES}")).ok();
            for (script, expected) in [("git switch -q other", "two\ntwo"), ("git checkout -q HEAD~", "one")]
            {
                let outcome = world.sandbox(&flags, &format!("{script}; git status --porcelain")).run();
                assert_eq!((outcome.ok(), outcome.stderr.as_str()), ("", ""), "{flags:?}");
                assert_eq!(
                    world.outside("git status --porcelain; cat .vscode/tasks.json .envrc || :").ok(),
                    expected
                );
            }
        }
    }
}

#[test]
fn a_stash_and_a_rebase_carry_held_files_along() {
    let world = World::new(User::Unprivileged);
    world
        .outside(&format!(
            "{TWO_BRANCHES}; git switch -q other; echo three >.envrc; git commit -qam three
        echo mine >.envrc"
        ))
        .ok();
    let outcome = world
        .inside("git stash -q; git rebase -q --force-rebase main; git stash pop -q; git status --porcelain");
    assert_eq!((outcome.ok(), outcome.stderr.as_str()), (" M .envrc", ""));
    assert_eq!(world.read(".envrc"), "mine\n");
}

#[test]
fn committing_or_forging_its_own_bytes_does_not_let_a_session_pass_them() {
    let world = World::new(User::Unprivileged);
    world.outside(TWO_BRANCHES).ok();
    let is_held = |script: &str| {
        world.inside(&format!("{script}; grep planted .envrc")).ok();
        assert_eq!(world.held(), ["added .envrc"], "{script}");
        world.outside("airlock review --reject-all; test ! -e .envrc").ok();
    };
    is_held("echo planted >.envrc; git add .envrc; git commit -qm m; rm .envrc; git checkout -q .envrc");
    // The commit is older than this session.
    is_held("git checkout -q .envrc");
    is_held(
        "tree=$(printf '100644 blob %s\\t.envrc\\n' $(echo planted again | git hash-object -w --stdin) | git mktree)
         file() { echo .git/objects/$(git rev-parse $1 | sed 's|..|&/|'); }
         cp -f $(file $tree) $(file other^{tree}); echo planted again >.envrc",
    );
}

#[test]
fn an_rw_rule_that_names_a_held_file_releases_it() {
    let world = World::new(User::Unprivileged);
    world.outside("git init -q").ok();
    let script = "mkdir -p .vscode; echo x | tee .envrc .vscode/tasks.json .git/hooks/pre-push";
    world.write("airlock.yaml", "fs: [rw:./, rw:.vscode, rw:.git/hooks]");
    world.inside(script).exits_with(125, "read and write ./.vscode");
    world.outside("airlock trust --yes").ok();
    world.inside(script).ok();
    assert_eq!(world.outside("cat .vscode/tasks.json .git/hooks/pre-push").ok(), "x\nx");
    assert_eq!(world.held(), ["added .envrc"]);
}

#[test]
fn a_session_cannot_drop_a_policy_even_for_a_moment() {
    let world = World::new(User::Unprivileged);
    let history = "git init -q; echo 'fs: []' >airlock.yaml; git add .; git commit -qm weak
        echo 'fs: [deny:secret]' >airlock.yaml; git commit -qam strict";
    world.outside(history).ok();
    world.inside("git checkout -q HEAD~ airlock.yaml").ok();
    assert_eq!(
        (world.read("airlock.yaml"), world.held()),
        ("fs: [deny:secret]\n".to_owned(), vec!["modified airlock.yaml".to_owned()])
    );

    let mut shell = world.shell(&[]);
    assert_eq!(shell.eval("echo 'fs: []' >egg.yaml"), "");
    world.inside("touch secret").fails_with("deny:secret");
    assert_eq!(shell.eval("git rm -qf airlock.yaml"), "");
    world.inside("true").exits_with(125, "a running session has removed this policy");
    shell.finish().ok();
    world.inside("touch secret").fails_with("deny:secret");
}

#[test]
fn a_tool_sees_the_hosts_files_and_its_own_changes_are_held() {
    let world = World::new(User::Unprivileged);
    world.outside("git init -q; echo old >.envrc").ok();
    let policy = world.policy("tools: {tool: {command: [sh, -ec], fs: [rw:., rw:.git]}}");
    let script = "echo new >.envrc; git config core.pager held
        tool 'cat .envrc; git config core.pager || echo unset; git config user.name Tool; echo tool >.mcp.json'";
    assert_eq!(world.sandbox(&["--policy", &policy], script).run().ok(), "old\nunset");
    assert_eq!(world.held(), ["modified .envrc", "modified .git/config", "added .mcp.json"]);
    assert_eq!(world.outside("git config user.name").ok(), "Tool");
    assert_eq!(world.inside("git config user.name; git config core.pager").ok(), "Tool\nheld");
}
