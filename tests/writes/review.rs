//! `airlock review`.

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Tmux, User, World, kill, wait_until};

#[test]
fn changes_are_listed_accepted_and_rejected_with_no_daemon() {
    for world in World::each() {
        world.outside("git init -q; mkdir sub; echo old >.envrc").ok();
        world
            .outside(
                "airlock run --name first sh -c 'echo new >.envrc; mkdir .vscode
            echo new >.vscode/tasks.json'",
            )
            .ok();
        world.outside("airlock run --name second sh -c 'echo new >sub/.mcp.json'").ok();
        assert_eq!(world.events("write.hold").len(), 3);
        world.inside("airlock review --accept-all").fails_with("run this outside it");
        world.outside("airlock daemon stop").ok();

        let why = "an agent can run commands from it";
        let expected = json!([{"path": "sub/.mcp.json", "change": "added", "why": why, "conflict": false}]);
        assert_eq!(world.json(&["review", "second"]), expected);
        let listing = world.outside("cd sub; airlock review");
        assert!(
            listing.ok().contains("modified  .envrc") && listing.stderr.contains("--accept PATH"),
            "{listing:?}"
        );
        world.outside("airlock review --accept absent").exits_with(1, "no change of absent is held");
        world.outside("airlock review --accept-all --reject-all").exits_with(2, "cannot be used with");

        let decide =
            "cd sub; airlock review --accept .mcp.json --accept .envrc; airlock review first --reject-all";
        let outcome = world.outside(&format!("({decide}); cat .envrc sub/.mcp.json; ls -A"));
        assert_eq!((outcome.ok(), outcome.stderr.as_str()), ("new\nnew\n.envrc\n.git\nsub", ""));
        world.outside("airlock review").exits_with(0, "no change is held");
        assert!(!world.is_daemon_running());
    }
}

#[test]
fn accepting_never_overwrites_a_later_edit_unasked() {
    let world = World::new(User::Unprivileged);
    world.outside("echo old | tee .envrc .exrc >.nvimrc").ok();
    world.inside("echo session | tee .envrc .mcp.json >.nvimrc; rm .exrc").ok();
    world.outside("echo mine | tee .envrc .exrc >.mcp.json").ok();
    world
        .outside("airlock review --accept-all")
        .exits_with(1, ".mcp.json is not accepted, because you have edited it");
    assert_eq!(world.outside("cat .envrc .exrc .mcp.json .nvimrc").ok(), "mine\nmine\nmine\nsession");
    assert_eq!(world.outside("airlock review --accept .envrc --force; cat .envrc").ok(), "session");
}

#[test]
fn rejecting_also_unstages_a_change_and_warns_of_a_commit() {
    let world = World::new(User::Unprivileged);
    world.outside("git init -q; echo old >.envrc; git add .; git commit -qm m").ok();
    world.inside("echo new | tee .envrc .mcp.json >plain; git add -A").ok();
    let outcome = world.outside("airlock review --reject-all; git checkout -q .; git status --porcelain");
    assert_eq!((outcome.ok(), outcome.stderr.as_str()), ("A  plain", ""));
    world.inside("echo new >.envrc; git commit -qam m").ok();
    world
        .outside("airlock review --reject-all")
        .exits_with(0, "the current commit has the session's version");
}

#[test]
fn a_running_session_sees_the_decisions() {
    let world = World::new(User::Unprivileged);
    world.outside("echo old >.envrc").ok();
    let mut shell = world.shell(&[]);
    shell.send("exec 7>.mcp.json; echo one >&7");
    assert_eq!(shell.eval("echo new | tee .envrc >.exrc"), "");
    world.outside("airlock review --accept .mcp.json; airlock review --reject-all").ok();
    wait_until("the rejected changes are gone", || {
        shell.eval("cat .envrc .mcp.json; ls -A") == "old one .envrc .mcp.json"
    });
    // The descriptor is still the session's version, and not the file that the host has got.
    assert_eq!(shell.eval("echo two >&7; cat .mcp.json"), "one two");
    assert_eq!(
        (world.read(".mcp.json"), world.held()),
        ("one\n".to_owned(), vec!["modified .mcp.json".to_owned()])
    );
}

#[test]
fn a_terminal_shows_each_diff_as_text_and_accepts_exactly_that() {
    let world = World::new(User::Unprivileged);
    world.outside("printf 'same\\nold\\n' >.envrc").ok();
    let mut shell = world.shell(&[]);
    assert_eq!(shell.eval(r"printf 'same\nevil\033[2K\rnew\n' >.envrc; echo x | tee .exrc >.mcp.json"), "");
    let tmux = Tmux::start(&world);
    tmux.enter("airlock review; echo status $?");
    tmux.expect_prompt("[a/r/s/q]");
    let screen = tmux.screen();
    for line in
        ["[1/3] .envrc: modified; held because a shell can run it", " same", "-old", r"+evil\u001b[2K"]
    {
        assert!(screen.contains(line), "{screen}");
    }
    assert_eq!(shell.eval("echo unseen >>.envrc"), "");
    for (answer, next) in [("a", "[2/3] .exrc"), ("r", "[3/3] .mcp.json"), ("s", "status 0")] {
        tmux.enter(answer);
        tmux.expect(next);
    }
    assert_eq!(world.read(".envrc"), "same\nevil\x1b[2K\rnew\n");
    assert_eq!(world.held(), ["modified .envrc", "added .mcp.json"]);
}

#[test]
fn a_change_that_is_too_large_or_leads_through_a_symlink_can_only_be_rejected() {
    let world = World::new(User::Unprivileged);
    world.inside("truncate -s 65M .envrc; mkdir web; echo x >web/.exrc").ok();
    world.outside("rmdir web; ln -s ~ web").ok();
    let outcome = world.outside("airlock review --accept-all");
    outcome.exits_with(1, "it is over 64 MiB, the limit for a held file; reject it instead");
    outcome.exits_with(1, "a symlink in its place; reject it instead");
    assert_eq!(world.outside("airlock review --reject-all; test ! -e ~/.exrc; ls -A").ok(), "web");
}

#[test]
fn a_damaged_or_newer_list_of_changes_stops_the_launch() {
    let world = World::new(User::Unprivileged);
    world.inside("echo x >.envrc").ok();
    for (text, message) in [("{\"version\": 2}", "upgrade Airlock"), ("{", "it is damaged")] {
        world.outside(&format!("echo '{text}' >$(echo ~/.airlock/held/*.json)")).ok();
        world.inside("true").exits_with(125, message);
        world.outside("airlock review").exits_with(1, message);
    }
}

#[test]
fn git_lists_a_new_file_as_soon_as_it_is_accepted() {
    let world = World::new(User::Unprivileged);
    world.outside("git init -q").ok();
    let (mut shell, daemon) = (world.shell(&[]), world.daemon_pid());
    assert_eq!(shell.eval("echo {} >.mcp.json; echo A=1 >.envrc"), "");
    let status = "git status --porcelain";
    assert_eq!(world.outside(status).ok(), "");
    // The outcome must not depend on the daemon's next refresh. The daemon must not have the lock when it stops.
    let stop = format!("kill -STOP {daemon}; while ps -Lo state= -p {daemon} | grep -qv T; do :; done");
    world.outside(&format!("flock ~/.airlock/held/*/lock sh -c '{stop}'")).ok();
    let listed = world.outside(&format!("airlock review --accept .mcp.json; {status}"));
    kill(daemon, Signal::CONT);
    assert_eq!(listed.ok(), "?? .mcp.json");
    shell.finish().ok();
    assert_eq!(world.outside(status).ok(), "?? .mcp.json");
}
