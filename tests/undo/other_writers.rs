//! What the user or another session has done is neither shown nor undone.

use super::REPOSITORY;
use crate::harness::{CANARY, RunExt, User, World};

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
    let added =
        Vec::from_iter(diff.ok().lines().filter(|line| line.starts_with('+') && !line.starts_with("+++")));
    assert_eq!(added, ["+first", "+second"]);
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
fn a_file_that_the_undo_of_a_later_session_has_brought_back_is_recognised() {
    let world = World::new(User::Unprivileged);
    world.outside("mkdir src; echo 1 | tee src/small src/other script; seq 100000 >src/large").ok();
    let before = world.tree();
    let first = "mv src lib; chmod +x script; seq 2000000 >huge; git init -q new; git -C new commit -q --allow-empty -m 1";
    world.sandbox(&["--name", "first"], first).run().ok();
    world.inside("echo 2 | tee -a lib/small lib/large script huge; rm -rf lib/other new").ok();
    world.undo("").ok();
    world.undo("first").ok();
    assert_eq!(world.tree(), before);
}

#[test]
fn moved_files_come_back_whatever_has_happened_to_them_since() {
    let world = World::new(User::Unprivileged);
    world.outside("mkdir src; echo 1 | tee src/removed src/resaved; seq 100000 >src/large").ok();
    let before = world.tree();
    world.inside("mv src lib").ok();
    world.outside("cd lib; rm removed; for name in resaved large; do cp $name new; mv new $name; done").ok();
    world.undo("").exits_with(1, "lib/large is left alone");
    world.undo("--force").ok();
    assert_eq!(world.tree(), before);
}

#[test]
fn a_moved_repository_goes_back_whole_or_not_at_all() {
    let world = World::new(User::Unprivileged);
    world.outside(&format!("mkdir old; cd old; {REPOSITORY}; touch -d 2001-01-01 src/main.c")).ok();
    world.inside("mv old new").ok();
    world.outside("git -C new status").ok();
    world.undo("").ok();
    assert_eq!(world.outside("ls; git -C old status --short").ok(), "old\n?? notes");
    world.inside("mv old new").ok();
    world.outside("git -C new commit -q --allow-empty -m user").ok();
    world.undo("").exits_with(1, "new/.git is left alone");
    assert_eq!(
        world.outside("ls; git -C new fsck --strict; git -C new status --short").ok(),
        "new\n?? notes"
    );
}

#[test]
fn a_later_push_to_a_bare_repository_keeps_its_objects() {
    let world = World::new(User::Unprivileged);
    world.outside(&format!("{REPOSITORY}; git init -q --bare remote")).ok();
    world.inside("git push -q ./remote HEAD:refs/heads/session").ok();
    assert!(world.changes(&[]).is_empty());
    world.outside("git commit -q --allow-empty -m user; git push -q ./remote HEAD:refs/heads/user").ok();
    world.undo("").ok();
    assert_eq!(
        world.outside("cd remote; git fsck --strict; git branch; git log --format=%s user | xargs").ok(),
        "  user\nuser two one"
    );
}

#[test]
fn only_the_commits_that_lack_their_parents_stay_shallow() {
    let world = World::new(User::Unprivileged);
    let upstream = "git init -q ~/upstream; for name in a b; do git -C ~/upstream commit -q --allow-empty -m $name; done";
    world.outside(&format!("{REPOSITORY}; {upstream}; git clone -q . ~/copy")).ok();
    world.inside("for name in upstream copy; do git fetch -q --depth 1 file://$HOME/$name main:refs/remotes/$name/main; done").ok();
    world.outside("git branch --no-track user upstream/main; test $(git rev-list --count main) = 1").ok();
    world.undo("").ok();
    assert_eq!(
        world.outside("git fsck --strict; git log --format=%s user; git log --format=%s main").ok(),
        "b\ntwo\none"
    );
}

#[test]
fn refs_that_git_has_packed_since_are_named_and_the_index_stays_with_them() {
    let world = World::new(User::Unprivileged);
    world.outside(&format!("{REPOSITORY}; git pack-refs --all")).ok();
    world.inside("echo three >>src/main.c; git commit -qam three").ok();
    world.outside("git pack-refs --all").ok();
    world.undo("").exits_with(1, "git has since packed the session's refs");
    assert_eq!(world.outside("git status --short").ok(), " M src/main.c\n?? notes");
}

#[test]
fn a_new_submodule_is_removed_whole_and_a_worktree_that_the_user_has_used_stays() {
    let world = World::new(User::Unprivileged);
    world.outside(&format!("{REPOSITORY}; git clone -q . ~/library")).ok();
    let add = "git -c protocol.file.allow=always submodule -q add ~/library lib";
    world.assert_reversible(&[], add);
    world.outside("airlock review --reject-all; test ! -e .git/modules").ok();
    world.inside("git worktree add -q tree").ok();
    world.outside("cd tree; touch user; git add user").ok();
    world.undo("").exits_with(1, "is left alone");
    assert_eq!(world.outside("cd tree; git status --short; git log -1 --format=%s").ok(), "A  user\ntwo");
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

#[test]
fn a_forced_undo_does_not_save_the_users_secrets() {
    let world = World::new(User::Unprivileged);
    world.inside("echo KEY= | tee .env plain").ok();
    world.outside(&format!("echo KEY={CANARY} >.env; echo KEY=visible >plain")).ok();
    world
        .undo("--force")
        .exits_with(1, ".env is left alone: it has been changed since, and may have secrets");
    assert_eq!(world.outside("ls -A; cat .env").ok(), format!(".env\nKEY={CANARY}"));
    world.outside("grep -rq visible ~/.airlock/journals").ok();
    world.outside(&format!("grep -r {CANARY} ~/.airlock/journals")).finds_nothing();
}
