//! What the user or another session has done is neither shown nor undone.

use super::REPOSITORY;
use crate::harness::{User, World};

#[test]
fn changes_of_the_user_and_of_another_session_are_not_shown_or_undone() {
    for world in World::each() {
        world.outside("echo old | tee ours theirs users early").ok();
        let (mut ours, mut theirs) = (world.shell(&["--name", "ours"]), world.shell(&[]));
        world.outside("echo user >early").ok();
        ours.eval("echo ours | tee ours early; mkdir made; touch made/ours");
        theirs.eval("echo theirs | tee theirs made/theirs");
        world.outside("echo user | tee users made/users").ok();
        assert_eq!(world.changes(&["ours"]), ["modified early", "added made/ours", "modified ours"]);
        world.undo("ours").ok();
        let files = world.outside("grep -r . | sort | xargs");
        assert_eq!(
            files.ok(),
            "early:user made/theirs:theirs made/users:user ours:old theirs:theirs users:user"
        );
    }
}

#[test]
fn a_path_that_someone_has_changed_since_is_left_alone_and_named() {
    for world in World::each() {
        world.outside("echo old | tee edited deleted recreated moved resaved plain").ok();
        world
            .inside("echo session | tee edited deleted added resaved plain; rm recreated; mv moved renamed")
            .ok();
        let edits =
            "echo user | tee -a edited added recreated renamed; rm deleted; cp resaved copy; mv copy resaved";
        world.outside(edits).ok();
        let diff = world.outside("airlock diff");
        assert!(diff.ok().contains("+session") && !diff.stdout.contains("user"), "{diff:?}");
        let undo = world.undo("");
        for path in ["added", "deleted", "edited", "recreated", "renamed"] {
            undo.exits_with(1, &format!("{path} is left alone: someone else has changed it since"));
        }
        let files = || world.outside("grep -r . | sort | xargs").ok().to_owned();
        let partly = "added:session added:user edited:session edited:user moved:old plain:old recreated:user \
                      renamed:old renamed:user resaved:old";
        assert_eq!(files(), partly);
        world.undo("--force").ok();
        assert_eq!(files(), "deleted:old edited:old moved:old plain:old recreated:old resaved:old");
        world.outside("airlock redo --yes").ok();
        assert_eq!(files(), partly);
    }
}

#[test]
fn an_edit_between_two_changes_of_the_session_is_not_shown_or_lost() {
    let world = World::new(User::Unprivileged);
    world.write("file", "old\n");
    let mut shell = world.shell(&[]);
    // The checkpoint makes sure that the file is known to be closed.
    shell.eval("echo first >>file; airlock checkpoint");
    world.outside("echo user >>file").ok();
    shell.eval("echo second >>file");
    let diff = world.outside("airlock diff");
    assert!(diff.ok().ends_with(" user\n+second"), "{diff:?}");
    world.undo("").exits_with(1, "file is left alone");
    world.undo("--to 1").ok();
    assert_eq!(world.read("file"), "old\nfirst\nuser\n");
}

#[test]
fn sessions_are_undone_one_after_the_other() {
    let world = World::new(User::Unprivileged);
    world.outside(REPOSITORY).ok();
    let before = world.tree();
    for name in ["first", "second"] {
        let script = format!("echo {name} | tee -a src/main.c notes; git commit -qam {name}");
        world.outside(&format!("airlock run --name {name} -- sh -ec '{script}'")).ok();
    }
    world.undo("first").exits_with(1, "src/main.c is left alone");
    world.undo("second").ok();
    world.undo("first").ok();
    assert_eq!(world.tree(), before);
}

#[test]
fn a_later_commit_keeps_its_branch_and_every_object() {
    for world in World::each() {
        world.outside(REPOSITORY).ok();
        world.inside("echo session >new; git add new; git commit -qm session; git gc -q").ok();
        world.outside("git add notes; git commit -qm user").ok();
        world.undo("").exits_with(1, ".git is left alone: someone else has used this repository since");
        let history = "git fsck --strict; git log --format=%s | xargs; git show HEAD:new";
        assert_eq!(world.outside(history).ok(), "user session two one\nsession");

        world.outside("git branch kept").ok();
        world.undo("--force").ok();
        let history = "git fsck --strict; git log -1 --format=%s; git show kept:new";
        assert_eq!(world.outside(history).ok(), "two\nsession");
    }
}

#[test]
fn a_git_status_of_the_users_does_not_get_in_the_way() {
    let world = World::new(User::Unprivileged);
    world.outside(REPOSITORY).ok();
    world.inside("echo three >>src/main.c; git commit -qam three").ok();
    world
        .outside(
            "cp .git/index ../index; touch -d 2001-01-01 .gitignore; git status; ! cmp .git/index ../index",
        )
        .ok();
    world.undo("").ok();
    assert_eq!(world.outside("git log -1 --format=%s; git status --short").ok(), "two\n?? notes");
}

#[test]
fn a_branch_is_not_restored_to_a_commit_that_git_has_pruned_since() {
    let world = World::new(User::Unprivileged);
    world.outside(&format!("{REPOSITORY}; git config core.logAllRefUpdates false; rm -r .git/logs")).ok();
    world.inside("git update-ref refs/heads/main HEAD~").ok();
    world.outside("git prune --expire=now").ok();
    world.undo("--force").exits_with(1, "git has since removed the object");
    assert_eq!(world.outside("git fsck --strict; git log --format=%s").ok(), "one");
}

#[test]
fn a_branch_or_a_repository_that_the_user_has_taken_over_stays() {
    let world = World::new(User::Unprivileged);
    world.outside(REPOSITORY).ok();
    world.inside("git branch topic; git init -q inner").ok();
    world.outside("git checkout -q topic; cd inner; git commit -q --allow-empty -m user").ok();
    world.undo("").exits_with(1, "inner/.git is left alone");
    assert_eq!(world.outside("git log -1 --format=%s; git -C inner log --format=%s").ok(), "two\nuser");
}
