//! What `diff`, `undo`, `redo` and `checkpoint` print, and which session they choose.

use serde_json::json;

use super::REPOSITORY;
use crate::harness::{RunExt, Tmux, User, World};

#[test]
fn git_applies_the_patch_to_the_old_tree_and_gets_the_new_one() {
    let setup = r#"seq 30 >edited; seq 9 >moved; seq 9 >both; echo x >gone; echo x >script; echo x >becomes-link
        printf 'a\r\nb\rc\r\n' >crlf; printf 'no newline' >'with space'; head -c 999 /bin/sh >binary
        printf 'caf\351\n' >latin1; : >empty; cp -a . ../copy"#;
    let changes = r#"sed -i 's/^2$/two/; $d' edited; mkdir new; mv moved new/moved; mv both both2; echo 10 >>both2
        rm gone empty; chmod +x script; ln -sf edited becomes-link; printf 'a\r\nB\rc\r\n' >crlf; : >new/empty
        printf ' still' >>'with space'; head -c 5000 /bin/ls >binary; printf 'th\351\n' >>latin1
        echo odd >"$(printf 'q"\\\033[1m\n\377')"; echo é >é"#;
    for world in World::each() {
        world.outside(setup).ok();
        world.inside(changes).ok();
        world.outside("airlock daemon stop; airlock diff >../patch; cd ../copy; git apply ../patch").ok();
        world.outside("diff -r --no-dereference . ../copy; test -x ../copy/script").ok();
        assert!(!world.is_daemon_running());
    }
}

#[test]
fn diff_lists_each_kind_of_change_and_sums_up_ignored_files_and_git() {
    let world = World::new(User::Unprivileged);
    world.outside(&format!("{REPOSITORY}; echo x >run; echo x >forced.log; git add -f forced.log")).ok();
    let script = "echo three >>src/main.c; git commit -qam three; git branch topic; mv notes todo; chmod +x run
        rm build.log .gitignore; echo '*.log' >.gitignore; echo new >new; echo y >forced.log; touch tmp; rm tmp";
    world.inside(script).ok();
    let expected = json!([
        {"path": "build.log", "change": "deleted", "ignored": true},
        {"path": "forced.log", "change": "modified"},
        {"path": "new", "change": "added"},
        {"path": "run", "change": "mode"},
        {"path": "src/main.c", "change": "modified"},
        {"path": "todo", "change": "renamed", "from": "notes"},
    ]);
    assert_eq!(world.json(&["diff"]), expected);
    let patch = world.outside("airlock diff");
    assert!(!patch.ok().contains("build.log") && !patch.stdout.contains(".git/"), "{patch:?}");
    for note in
        ["1 ignored file deleted: build.log", "git: 1 commit made", "refs/heads/main moved", "topic created"]
    {
        patch.exits_with(0, note);
    }
    let stat = world.outside("cd src; airlock diff --stat -- main.c ../new");
    assert_eq!(stat.ok(), "added     new         +1 -0\nmodified  src/main.c  +1 -0\n2 files, +2 -0");
}

#[test]
fn undo_takes_only_the_named_paths_and_each_undo_can_be_reversed_in_turn() {
    let world = World::new(User::Unprivileged);
    world.outside("mkdir -p a/deep b; echo 1 | tee a/deep/x a/y b/z").ok();
    world.inside("rm -r a; echo 2 >b/z; echo 2 >c").ok();
    let files = || world.outside("grep -r . | sort | xargs").ok().to_owned();
    assert_eq!(world.undo("-- a/deep/x").ok(), "restore  a/\nrestore  a/deep/\nrestore  a/deep/x");
    assert_eq!(files(), "a/deep/x:1 b/z:2 c:2");
    world.undo("-- b c").ok();
    assert_eq!(files(), "a/deep/x:1 b/z:1");
    assert_eq!(world.changes(&[]), ["deleted a/y"]);
    for expected in ["a/deep/x:1 b/z:2 c:2", "b/z:2 c:2"] {
        world.outside("airlock redo --yes").ok();
        assert_eq!(files(), expected);
    }
    world.outside("airlock redo --yes").exits_with(1, "has no undo to reverse");
    world.undo("-- other").exits_with(0, "no change of the session is recorded at other");
    world.inside("mv b renamed").ok();
    world.undo("-- renamed").ok();
    assert_eq!(files(), "b/z:2 c:2");
}

#[test]
fn undo_shows_what_it_would_do_and_asks() {
    let world = World::new(User::Unprivileged);
    world.inside(r"printf '\033[31mred\n' >file").ok();
    assert_eq!(world.outside("airlock undo --dry-run").ok(), "remove  file");
    world.outside("airlock undo").exits_with(1, "pass --yes");
    let tmux = Tmux::start(&world);
    tmux.enter("airlock diff");
    tmux.expect(r"+\u001b[31mred");
    for (answer, remains) in [("n", true), ("y", false)] {
        tmux.enter("clear; airlock undo; echo status-$?");
        tmux.expect("Undo 1 path of session");
        tmux.enter(answer);
        tmux.expect(if remains { "status-1" } else { "status-0" });
        assert_eq!(world.workspace.join("file").exists(), remains);
    }
}

#[test]
fn the_default_session_is_the_running_one_of_this_workspace_or_else_its_latest() {
    let world = World::new(User::Unprivileged);
    world.outside("airlock diff").exits_with(1, "no session has run in this folder");
    let mut running = world.shell(&["--name", "first"]);
    running.eval("touch one");
    world.inside("touch two").ok();
    world.outside("mkdir ../other; cd ../other; airlock run touch three").ok();
    assert_eq!(world.changes(&[]), ["added one"]);
    let mut second = world.shell(&["--name", "second"]);
    world.undo("").exits_with(1, "several sessions are running here");
    world.undo("").exits_with(1, "(second)");
    assert_eq!(world.changes(&["first"]), ["added one"]);
    running.finish().ok();
    second.finish().ok();
    world.undo("").exits_with(0, "has changed nothing; to use the latest session here that has, pass its id");
    world.outside("test -e one; test -e two").ok();
    world.outside("airlock diff absent").exits_with(1, "absent");
}

#[test]
fn a_workspace_that_has_been_moved_is_still_undone() {
    let world = World::new(User::Unprivileged);
    world.write("file", "old");
    let mut shell = world.shell(&[]);
    shell.eval("echo new >file");
    world.outside("mv ~/project ~/during; mkdir ~/project").ok();
    shell.eval("echo later >other");
    shell.finish().ok();
    let undo = world.outside("mv ~/during ~/after; cd ~/after; airlock undo --yes >&2; ls; cat file");
    assert_eq!(undo.ok(), "file\nold");
}

#[test]
fn inside_a_session_only_diff_and_checkpoint_work() {
    for world in World::each() {
        let script =
            "echo 1 >first; airlock checkpoint --name mine; echo 2 >second; airlock diff --since mine --json
            airlock checkpoint --list --json | grep -o '.by.*'";
        let expected = "[{\"path\":\"second\",\"change\":\"added\"}]\n\"by\":\"session\"}]";
        assert_eq!(world.inside(script).ok(), expected);
        for command in ["undo --yes", "redo --yes", "clean --all"] {
            world.inside(&format!("airlock {command}")).fails_with("run this outside it");
        }
        let other = world.events("session.start")[0]["session"].as_str().unwrap().to_owned();
        world.inside(&format!("airlock diff {other}")).fails_with("only its own journal");
        world.inside("airlock diff --since 9").fails_with("has no checkpoint \"9\"");
    }
}

#[test]
fn a_session_cannot_take_over_the_name_of_the_users_checkpoint() {
    let world = World::new(User::Unprivileged);
    let mut shell = world.shell(&[]);
    shell.eval("touch before");
    assert_eq!(world.json(&["checkpoint", "--name", "good"])["number"], 1);
    shell.eval("touch harm; airlock checkpoint --name good; touch after");
    for checkpoint in ["good", "last", "1"] {
        assert_eq!(world.changes(&["--since", checkpoint]), ["added after", "added harm"]);
    }
    for name in ["7", "last", "", "a\u{1b}b"] {
        world.airlock(&["checkpoint", "--name", name]).run().exits_with(2, "cannot name a checkpoint");
    }
}

#[test]
fn without_a_write_broker_undo_says_that_it_is_not_available() {
    let world = World::new(User::Unprivileged);
    world.sandbox(&["--sandbox", "none", "--accept-gaps"], "touch file").run().ok();
    for command in ["diff", "undo --yes", "checkpoint"] {
        world.outside(&format!("airlock {command}")).exits_with(1, "undo is not available for session");
    }
    world.undo("").exits_with(1, "its backend `none` has no write broker");
}
