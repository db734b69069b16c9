//! Undo with held files, of which the session sees another version than the host.

use super::REPOSITORY;
use crate::harness::{RunExt, User, World, wait_until};
use crate::writes::BACKENDS;

/// Adds a tracked held file, and a nested repository.
const HELD_FILES: &str = "mkdir app; echo A=1 >app/.envrc; git add app; git commit -qm app
    git init -q lib; git -C lib commit -q --allow-empty -m m; git -C lib remote add origin ~/origin";

#[test]
fn changes_that_reach_the_host_through_the_daemon_or_a_review_are_undone() {
    for world in World::each() {
        let setup = "git checkout -qb other; mkdir .vscode; echo {} >.vscode/tasks.json; git add .vscode
            git commit -qm tasks; git checkout -q main";
        world.outside(&format!("{REPOSITORY}; {setup}")).ok();
        world.assert_reversible(&[], "git config user.name Agent; git checkout -q other");

        let before = world.tree();
        world.inside("echo 'echo hook' >.git/hooks/pre-commit; echo {} >.mcp.json").ok();
        world.outside("airlock review --accept .git/hooks/pre-commit; test -s .git/hooks/pre-commit").ok();
        world.undo("").exits_with(0, "changes are held for you to review: .mcp.json");
        assert_eq!(world.tree(), before);
        world.outside("airlock review --reject-all").ok();
    }
}

#[test]
fn moving_and_removing_folders_with_held_files_is_undone() {
    User::both_in_parallel(|user| {
        let world = World::new(user);
        world.outside(&format!("{REPOSITORY}; {HELD_FILES}")).ok();
        let scripts = [
            "cp -r lib copy; mv copy moved",
            "for n in 1 2 3; do git worktree add -q tree$n; git worktree move tree$n moved$n; done",
            "git init -q new; echo B=2 >new/.envrc; mv new moved",
            "git init -q --template= new; echo B=2 >new/.envrc; mv new moved",
            "mkdir -p new/.vscode; echo {} >new/.vscode/tasks.json; mv new moved; mv moved again",
            "echo B=2 >>app/.envrc; mv app moved",
            "echo B=2 >>app/.envrc; mv app moved; rm -r moved",
            "echo B=2 >src/.envrc; mv src moved",
            "echo B=2 >lib/.envrc; mv lib moved; rm -rf moved",
            "echo B=2 >lib/.envrc; echo '*.o' >>lib/.git/info/exclude; mv lib moved",
            "echo {} >lib/.mcp.json; rm -rf lib/.git lib",
            "echo {} >.mcp.json; echo '*.o' >>.git/info/exclude",
            "cp -r app copy; rm -r app",
            "rm app/.envrc; mv app moved",
            "mv lib moved; echo B=2 >moved/.envrc",
            "rm -rf lib; git init -q lib",
            "mv lib moved; git init -q lib",
            "cp -r lib copy; git -C copy config core.pager held; mv copy moved; git -C moved config user.name A",
        ];
        // The cases are slow, so the users share them.
        for script in scripts.into_iter().skip(user.id() as usize).step_by(2) {
            println!("{script}");
            world.assert_reversible(&[], script);
            world.outside("airlock review --reject-all").ok();
        }
    });
}

#[test]
fn the_lines_that_airlock_adds_for_a_placeholder_are_no_conflict_in_a_running_session() {
    let world = World::new(User::Unprivileged);
    world.outside(&format!("{REPOSITORY}; {HELD_FILES}")).ok();
    let (before, mut shell) = (world.tree(), world.shell(&[]));
    assert_eq!(shell.eval("echo '*.o' >>.git/info/exclude; echo {} >.mcp.json"), "");
    assert_eq!(world.outside("git check-ignore .mcp.json a.o").ok(), ".mcp.json\na.o");
    world.undo("").ok();
    wait_until("git ignores only the placeholder", || {
        world.outside("git check-ignore .mcp.json a.o").stdout == ".mcp.json\n"
    });
    shell.finish().ok();
    assert_eq!(world.tree(), before);
    world.outside("airlock review --reject-all; airlock redo --yes").ok();
    assert_eq!(world.outside("git check-ignore .mcp.json a.o").ok(), "a.o");
}

#[test]
fn an_undo_of_a_running_session_leaves_its_placeholders_ignored() {
    let world = World::new(User::Unprivileged);
    world.outside("git init -q --template=").ok();
    let mut shell = world.shell(&[]);
    assert_eq!(shell.eval("echo {} >.mcp.json; touch new"), "");
    world.undo("").ok();
    wait_until("git ignores the placeholder", || world.outside("git status --porcelain").ok().is_empty());
    shell.finish().ok();
}

#[test]
fn a_moved_held_file_is_saved_like_any_other() {
    let world = World::new(User::Unprivileged);
    world.outside(&format!("{REPOSITORY}; {HELD_FILES}")).ok();
    let before = world.tree();
    for (later, flags) in [("touch -d 2001-01-01 moved/.envrc", ""), ("rm moved/.envrc", "--force")] {
        world.inside("echo B=2 >>app/.envrc; mv app moved").ok();
        world.outside(&format!("airlock review --reject-all; {later}")).ok();
        world.undo(flags).ok();
        assert_eq!(world.tree(), before, "{later}");
    }
}

#[test]
fn a_file_that_only_looks_like_a_placeholder_moves_like_any_other() {
    let world = World::new(User::Unprivileged);
    world
        .outside("mkdir -p old/closed; touch old/file old/closed/file; chmod +t old/file old/closed/file")
        .ok();
    let before = world.tree();
    world.inside("chmod 600 old/closed; mv old new; chmod 755 new/closed").ok();
    world.undo("").ok();
    assert_eq!(world.tree(), before);
}

/// The daemon passes a copied configuration on to the host a moment later, which can be the moment of the move.
#[test]
fn repositories_that_are_copied_and_moved_at_once_arrive_whole_and_are_undone() {
    let world = World::new(User::Unprivileged);
    world.outside(&format!("{REPOSITORY}; {HELD_FILES}")).ok();
    let before = world.tree();
    for flags in BACKENDS {
        let script = "for n in $(seq 20); do cp -r lib copy$n; mv copy$n moved$n; done";
        let outcome = world.sandbox(&flags, script).run();
        assert_eq!((outcome.ok(), outcome.stderr.as_str()), ("", ""), "{flags:?}");
        assert_eq!(world.outside("for tree in moved*; do git -C $tree remote; done | wc -l").ok(), "20");
        world.undo("").ok();
        assert_eq!(world.tree(), before, "{flags:?}");
    }
}

/// A shell command that changes folders, repositories or held files. Many of them fail.
fn random_command(random: &mut fastrand::Rng) -> String {
    let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
    let folders = ["app", "lib", "src", "new", "other", "app/new", "new/lib"];
    let (from, to) = (pick(&folders), pick(&folders));
    let held = pick(&[".envrc", ".envrc", ".mcp.json", ".vscode/tasks.json"]);
    let command = pick(&[
        "mv -T FROM TO",
        "mv -T FROM TO",
        "cp -rT FROM TO",
        "rm -rf FROM",
        "mkdir -p FROM/.vscode",
        "date +%N >>FROM/HELD",
        "date +%N >>FROM/HELD",
        "date +%N >FROM/plain",
        "rm FROM/HELD",
        "mv FROM/HELD TO/plain",
        "mv FROM/plain TO/HELD",
        "git init -q FROM",
        "git -C FROM config user.name $(date +%N)",
        "git -C FROM config core.pager held",
    ]);
    command.replace("FROM", from).replace("TO", to).replace("HELD", held)
}

#[test]
fn random_changes_of_folders_with_held_files_are_undone() {
    let count = std::env::var("AIRLOCK_TEST_SEEDS").map_or(6, |count| count.parse().unwrap());
    User::both_in_parallel(|user| {
        for index in 0..count {
            let world = World::new(user);
            world.outside(&format!("{REPOSITORY}; {HELD_FILES}")).ok();
            let mut random = fastrand::Rng::with_seed(2 * index + u64::from(user.id()));
            let script = Vec::from_iter((0..25).map(|_| random_command(&mut random) + " || :")).join("\n");
            println!("{script}");
            let before = world.tree();
            world.inside(&script).ok();
            world.undo("").ok();
            assert_eq!(world.tree(), before);
        }
    });
}
