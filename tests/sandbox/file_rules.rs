//! What a sandbox can write by default, and what each kind of `fs` rule changes.

use crate::harness::{DENIED, NOT_FOUND, READ_ONLY, RunExt, User, World};

#[test]
fn only_the_workspace_and_private_folders_are_writable() {
    for world in World::each() {
        let private = format!("/tmp/{}", world.root.file_name().unwrap().display());
        world.inside(&format!("touch file ~/.file {private} /dev/shm/file")).ok();
        assert!(world.workspace.join("file").exists() && !world.home.join(".file").exists());
        world.inside(&format!("cat {private}")).fails_with(NOT_FOUND);
        for folder in ["~", "../.."] {
            let run = |flag| world.outside(&format!("airlock run {flag} -- touch {folder}/new"));
            run(String::new()).fails_with(READ_ONLY);
            run(format!("--allow-write {folder}")).ok();
        }
    }
}

#[test]
fn the_home_folder_is_a_workspace_only_if_explicitly_allowed() {
    let world = World::new(User::Unprivileged);
    world.outside("cd; airlock run true").exits_with(125, "--allow-write");
    world.outside("cd /; airlock run true").exits_with(125, "--allow-write");
    world.outside("cd; airlock run --allow-write . touch new").ok();
    world.outside("cd; airlock run --allow-write . cat .netrc").fails_with(DENIED);
    world.outside("cd ~/.ssh; airlock run true").exits_with(125, "is hidden from the sandbox");
}

#[test]
fn each_kind_of_rule_is_enforced() {
    for world in World::each() {
        world
            .outside(
                "mkdir -p kept/sub fixed hidden ~/extra; echo x | tee kept/sub/file fixed/file hidden/file",
            )
            .ok();
        let policy = world.policy("fs: [deny-rename:kept/sub, deny-write:fixed, deny:hidden, 'rw:~/extra']");
        let run = |script| world.sandbox(&["--policy", &policy], script).run();
        run("touch kept/sub/new ~/extra/new; mv kept/sub/new .; cat fixed/file").ok();
        for (attempt, cause) in [
            ("touch fixed/new", READ_ONLY),
            ("cat hidden/file", NOT_FOUND),
            ("touch hidden/new", DENIED),
            ("mv kept/sub kept/other", DENIED),
            ("mv kept other", DENIED),
        ] {
            run(attempt).fails_with(cause);
        }
        world
            .inside("touch fixed/new hidden/new; cat hidden/file; mv kept/sub kept/other; mv kept other")
            .ok();
    }
}

#[test]
fn rules_follow_symlinks_and_tolerate_missing_paths() {
    for world in World::each() {
        world
            .outside(
                "mkdir ~/dotfiles; cd; mv .netrc .gitconfig dotfiles; \
                 ln -s dotfiles/.netrc dotfiles/.gitconfig .; ln -s gone .pypirc",
            )
            .ok();
        let flags = ["--deny", "/absent/file", "--allow-read", "~/absent", "--allow-write", "absent"];
        assert_eq!(world.sandbox(&flags, "git config user.name; touch absent").run().ok(), "T");
        for script in ["cat ~/.netrc", "cat ~/dotfiles/.netrc"] {
            world.sandbox(&flags, script).run().fails_with(NOT_FOUND);
            world.outside(script).ok();
        }
    }
}

#[test]
fn denying_the_root_turns_the_rules_into_an_allow_list() {
    for world in World::each() {
        let policy = world.policy("fs: [deny:/, ro:/usr, ro:/bin, ro:/lib, ro:/lib64]");
        let run = |script| world.sandbox(&["--policy", &policy], script).run();
        run("touch new").ok();
        run("cat /etc/passwd").fails_with(NOT_FOUND);
        run("cat ~/.gitconfig").fails_with(NOT_FOUND);
        run("touch /new").fails_with(READ_ONLY);
    }
}
