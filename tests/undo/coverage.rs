//! What a journal saves, and what it leaves out.

use std::os::unix::fs::MetadataExt;

use super::REPOSITORY;
use crate::harness::{CANARY, DENIED, RunExt, User, World};
use crate::writes::BACKENDS;

const TAG: &str = "Signature: 8a477f597d28d172789f06886806bc55";

#[test]
fn work_that_git_has_destroyed_for_good_comes_back() {
    let destroy = "git clean -fdxq; git reset -q --hard HEAD~; git reflog expire --expire=now --all
        git gc -q --prune=now";
    for world in World::each() {
        world.outside(REPOSITORY).ok();
        for backend in BACKENDS {
            world.assert_reversible(&backend, destroy);
            assert_eq!(world.outside("git fsck --strict; git log --format=%s").ok(), "two\none");
        }
    }
}

#[test]
fn a_removed_or_moved_repository_comes_back() {
    for world in World::each() {
        world.outside(&format!("mkdir inner; cd inner; {REPOSITORY}; git clone -q --bare . ../bare")).ok();
        for script in
            ["rm -rf inner", "rm -rf inner/.git", "mv inner moved; echo more >>moved/notes", "rm -r bare"]
        {
            world.assert_reversible(&[], script);
            assert_eq!(world.outside("cd inner; git fsck --strict; git log --format=%s").ok(), "two\none");
        }
    }
}

#[test]
fn a_repository_that_the_session_has_made_is_removed() {
    let world = World::new(User::Unprivileged);
    world.inside(REPOSITORY).ok();
    world.undo("").ok();
    assert_eq!(world.outside("ls -A").ok(), "");
    world.outside("airlock redo --yes").ok();
    assert_eq!(world.outside("git fsck --strict; git log --format=%s").ok(), "two\none");
}

#[test]
fn every_kind_of_change_is_undone_without_git_and_across_file_systems() {
    let setup =
        "mkdir -p a/b empty locked/deep; seq 100000 >a/large; echo small >a/b/small; echo x >locked/deep/x
        ln a/large large-link; echo pair >first; ln first second; ln -s a/b/small link; mkfifo pipe
        echo mapped >mapped; echo script >script; seq 50000 >log; echo private >private; chmod 0 private";
    let changes = r#"echo more >>large-link; rm large-link; mv a z; rm z/b/small; rmdir empty; echo f >empty
        rm second pipe link private; ln -s elsewhere link; chmod 755 script; ln script alias; truncate -s 5 log
        python3 -c 'import mmap; f = open("mapped", "r+b"); m = mmap.mmap(f.fileno(), 0); f.close(); m[0:1] = b"M"'
        exec 3>>first; echo late >&3; echo y >locked/deep/x; chmod 500 locked/deep locked"#;
    for user in User::BOTH {
        let (mut world, elsewhere) = (World::new(user), World::at(user, "/dev/shm", "home".as_ref()));
        world.outside(setup).ok();
        world.assert_reversible(&[], changes);
        world.outside("airlock daemon stop").ok();
        world.state = elsewhere.home.join("state");
        world.assert_reversible(&[], changes);
    }
}

#[test]
fn a_folder_that_the_session_has_made_unreadable_is_restored() {
    let world = World::new(User::Unprivileged);
    world.outside("mkdir -p a/b; echo old >a/b/file").ok();
    let before = world.tree();
    world.inside("echo new >a/b/file; mkdir a/c; touch a/c/new; chmod 0 a/b/file a/b a/c a").ok();
    assert_eq!(world.changes(&[]), ["modified a/b/file", "added a/c/new"]);
    world.undo("").ok();
    assert_eq!(world.tree(), before);
}

#[test]
fn a_session_that_changes_nothing_has_no_journal_and_untouched_files_are_not_saved() {
    let world = World::new(User::Unprivileged);
    world.outside("echo untouched-text >kept; echo replaced-text >edited").ok();
    world.inside("cat kept edited; echo elsewhere >/tmp/file").ok();
    assert!(world.journals().is_empty());
    world.inside("cat kept; echo new >edited").ok();
    world.outside("grep -rq replaced-text ~/.airlock/journals").ok();
    world.outside("grep -r untouched-text ~/.airlock/journals").finds_nothing();
}

#[test]
fn a_large_file_that_is_removed_is_saved_without_a_copy_unless_it_can_still_change() {
    for world in World::each() {
        world.outside("seq 100000 >closed; seq 100000 >open; cp open ../open").ok();
        let inode = |path: &std::path::Path| path.metadata().unwrap().ino();
        let inodes = ["closed", "open"].map(|name| inode(&world.workspace.join(name)));
        let mut writer = world.command("sh").background();
        assert_eq!(writer.eval("echo ready"), "ready");
        writer.send("exec 3>>open");
        assert_eq!(writer.eval("echo opened"), "opened");
        world
            .inside(
                "exec 3<closed; rm closed open; ! echo through-proc >/proc/self/fd/3; touch /proc/self/fd/3",
            )
            .ok();
        writer.eval("echo afterwards >&3");
        let saved =
            Vec::from_iter(world.journals()[0].read_dir().unwrap().map(|file| inode(&file.unwrap().path())));
        assert_eq!(inodes.map(|inode| saved.contains(&inode)), [true, false]);
        world.undo("").ok();
        world.outside("cmp closed ../open; cmp open ../open").ok();
    }
}

#[test]
fn only_an_edit_in_place_of_a_huge_file_is_not_saved_and_that_is_named() {
    let world = World::new(User::Unprivileged);
    world
        .outside("for name in edited cut removed moved; do echo $name >$name; truncate -s 101M $name; done")
        .ok();
    world.inside("echo x >>edited; echo x >cut; rm removed; mv moved renamed").ok();
    world.outside("airlock diff --stat").exits_with(0, "too large to have been saved: edited\n");
    world.undo("").exits_with(1, "edited is left alone: its old contents are not saved");
    let sizes = world.outside("for name in cut removed moved; do head -1 $name; stat -c %s $name; done");
    assert_eq!(sizes.ok(), "cut\n105906176\nremoved\n105906176\nmoved\n105906176");

    world.outside("airlock redo --yes; echo mine >cut").ok();
    let undo = world.undo("");
    undo.exits_with(
        1,
        "2 paths left alone; --force saves the other changes, and restores the paths that have",
    );
    world.undo("--force").exits_with(1, "1 path left alone\n");
}

#[test]
fn rebuildable_folders_are_not_saved_and_are_named() {
    for world in World::each() {
        let setup = format!(
            "mkdir -p app/node_modules/x target/debug; echo '{TAG}' >target/CACHEDIR.TAG
             echo rebuildable | tee app/node_modules/x/index.js target/debug/out; echo source >app/main.js"
        );
        world.outside(&setup).ok();
        world.inside("rm target/CACHEDIR.TAG; rm -r target app/node_modules/x app/main.js").ok();
        world.outside("grep -r rebuildable ~/.airlock/journals").finds_nothing();
        world.outside("airlock diff").exits_with(0, "can be rebuilt: app/node_modules, target");
        world.undo("").exits_with(0, "was not saved: app/node_modules, target");
        assert_eq!(world.read("app/main.js"), "source\n");
        world.assert_reversible(&[], "mv app renamed");
    }
}

#[test]
fn a_session_cannot_pass_off_the_users_files_as_rebuildable() {
    let world = World::new(User::Unprivileged);
    world
        .outside("mkdir src docs; echo source >src/main.c; echo manual >docs/index; echo linked >linked")
        .ok();
    world.assert_reversible(
        &[],
        "mkdir node_modules; ln linked node_modules/alias; mv linked moved
        echo changed >node_modules/alias; rm -r node_modules",
    );
    let script = format!(
        "echo '{TAG}' >src/CACHEDIR.TAG; rm -r src; mkdir node_modules; mv docs node_modules; rm -r node_modules"
    );
    world.assert_reversible(&[], &script);
}

#[test]
fn a_tag_does_not_hide_a_folder_that_replaces_the_users_or_loses_its_tag() {
    let world = World::new(User::Unprivileged);
    world.outside("mkdir src; echo source >src/main.c").ok();
    let script = format!(
        "rm -r src; mkdir src tests; echo '{TAG}' | tee src/CACHEDIR.TAG tests/CACHEDIR.TAG
         echo hidden | tee src/main.c tests/new; rm tests/CACHEDIR.TAG"
    );
    world.assert_reversible(&[], &script);
    world.inside(&script).ok();
    assert_eq!(world.changes(&[]), ["added src/CACHEDIR.TAG", "modified src/main.c", "added tests/new"]);
}

#[test]
fn a_hard_link_that_is_moved_into_a_rebuildable_folder_does_not_hide_a_write() {
    let world = World::new(User::Unprivileged);
    world.outside("mkdir node_modules; echo old >first; ln first second").ok();
    for hide in ["mv first node_modules/x", "ln first node_modules/x; rm first"] {
        world.inside(&format!("{hide}; echo new >node_modules/x; rm node_modules/x")).ok();
        world.undo("").ok();
        assert_eq!(world.outside("cat first second; stat -c %h first").ok(), "old\nold\n2");
    }
}

#[test]
fn a_file_that_is_written_through_a_name_that_it_has_lost_is_recorded_under_its_other_name() {
    let world = World::new(User::Unprivileged);
    world.outside("mkdir sub; echo old >first; ln first sub/second").ok();
    world.assert_reversible(&[], "exec 3<first; rm first; echo new >/proc/self/fd/3");
}

#[test]
fn a_tools_changes_are_recorded_but_never_a_secret_that_the_session_cannot_see() {
    let policy = "fs: [deny:private]
tools: {edit: {command: [sh, -ec], fs: [rw:., rw:.env, rw:private], env: {S: '{tool_state}'}}}";
    for world in World::each() {
        world.user_policy(policy);
        world
            .outside(&format!("mkdir private; echo {CANARY} | tee .env private/key; echo visible >file"))
            .ok();
        world.inside("rm .env").fails_with(DENIED);
        let script =
            "edit 'cat .env >$S/copy; echo 1 >>.env; rm private/key; echo edited >file'; airlock diff";
        let inside = world.inside(script);
        assert!(inside.ok().contains("+edited") && !inside.stdout.contains(CANARY), "{inside:?}");
        assert_eq!(world.read(".env"), format!("{CANARY}\n1\n"));
        assert_eq!(world.changes(&[]), ["modified file"]);
        world.outside("grep -rq visible ~/.airlock/journals").ok();
        world.outside(&format!("grep -r {CANARY} ~/.airlock/journals")).finds_nothing();
    }
}

#[test]
fn another_writable_folder_is_covered_and_an_agents_own_state_is_not() {
    let world = World::new(User::Unprivileged);
    world.outside("mkdir ~/shared ~/.claude; echo old >~/shared/file").ok();
    let flags = ["--allow-write", "~/shared", "--profile", "claude"];
    world.sandbox(&flags, "echo new >~/shared/file; echo note >~/.claude/notes").run().ok();
    assert_eq!(world.changes(&[]), [format!("modified {}/shared/file", world.home.display())]);
    world.outside("airlock diff").exits_with(0, "not in the patch, because it is outside the workspace");
    world.undo("").ok();
    assert_eq!(world.read("../shared/file"), "old\n");
}
