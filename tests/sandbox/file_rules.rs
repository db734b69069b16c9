//! What a sandbox can write by default, and what each kind of `fs` rule changes.

use crate::harness::{RunExt, User, World};

#[test]
fn only_the_workspace_caches_and_private_folders_are_writable() {
    for world in World::each() {
        let private = format!("/tmp/{}", world.root.file_name().unwrap().display());
        world.inside(&format!("touch file ~/.cache/file ~/.npm/file {private} /dev/shm/file")).ok();
        assert!(world.workspace.join("file").exists() && world.home.join(".cache/file").exists());
        world.inside(&format!("cat {private}")).refused();
        world.outside("mkdir -p ~/.cache/pre-commit ~/.cache/bin").ok();
        for folder in ["~", "../..", "~/.cache/pre-commit", "~/.cache/bin"] {
            let run = |flag| {
                world.outside(&format!("PATH=$PATH:~/.cache/bin airlock run {flag} -- touch {folder}/new"))
            };
            run(String::new()).refused();
            run(format!("--allow-write {folder}")).ok();
        }
    }
}

#[test]
fn the_home_folder_is_a_workspace_only_when_named() {
    let world = World::new(User::Unprivileged);
    world.outside("cd; airlock run true").exits(125, "--allow-write");
    world.outside("cd /; airlock run true").exits(125, "--allow-write");
    world.outside("cd; airlock run --allow-write . touch new").ok();
    world.outside("cd; airlock run --allow-write . cat .netrc").refused();
    world.outside("cd ~/.ssh; airlock run true").exits(125, "is hidden from the sandbox");
}

#[test]
fn git_hooks_and_config_cannot_be_planted() {
    for world in World::each() {
        world.outside("git init -q").ok();
        for attempt in [
            "touch .git/hooks/pre-commit",
            "echo >>.git/config",
            "git config core.fsmonitor x",
            "mv .git/hooks .git/old",
            "mv .git old",
        ] {
            world.inside(attempt).refused();
        }
        world
            .outside(
                "mkdir hooks; touch team; git config core.hooksPath hooks; git config include.path ../team",
            )
            .ok();
        world.inside("touch hooks/pre-commit || echo >>team").refused();
        world.inside("mkdir other; touch other/before").ok();
        world.write("../.config/git/config", "[core]\nhooksPath = other\n");
        world.inside("touch other/pre-commit").refused();
        world.sandbox(&["--allow-write", ".git/hooks"], "touch .git/hooks/pre-commit").run().ok();
    }
}

#[test]
fn each_kind_of_rule_does_what_it_says() {
    for world in World::each() {
        world
            .outside(
                "mkdir -p kept/sub fixed hidden ~/extra; echo x | tee kept/sub/file fixed/file hidden/file",
            )
            .ok();
        let policy = world.policy("fs: [deny-rename:kept/sub, deny-write:fixed, deny:hidden, 'rw:~/extra']");
        let run = |script| world.sandbox(&["--policy", &policy], script).run();
        run("touch kept/sub/new ~/extra/new; mv kept/sub/new .; cat fixed/file").ok();
        for attempt in [
            "touch fixed/new",
            "cat hidden/file",
            "touch hidden/new",
            "mv kept/sub kept/other",
            "mv kept other",
        ] {
            run(attempt).refused();
        }
        world
            .inside("touch fixed/new hidden/new; cat hidden/file; mv kept/sub kept/other; mv kept other")
            .ok();
    }
}

#[test]
fn rules_follow_symlinks_and_tolerate_what_is_absent() {
    for world in World::each() {
        world.outside("mkdir ~/dotfiles; cd; mv .netrc .gitconfig dotfiles; ln -s dotfiles/.netrc dotfiles/.gitconfig .; ln -s gone .pypirc").ok();
        let flags = ["--deny", "/absent/file", "--allow-read", "~/absent", "--allow-write", "absent"];
        assert_eq!(world.sandbox(&flags, "git config user.name; touch absent").run().ok(), "T");
        world.sandbox(&flags, "cat ~/.netrc || cat ~/dotfiles/.netrc").run().refused();
    }
}

#[test]
fn denying_the_root_turns_the_rules_into_an_allow_list() {
    for world in World::each() {
        let policy = world.policy("fs: [deny:/, ro:/usr, ro:/bin, ro:/lib, ro:/lib64]");
        world.sandbox(&["--policy", &policy], "touch new").run().ok();
        world
            .sandbox(&["--policy", &policy], "cat /etc/passwd || cat ~/.gitconfig || touch /new")
            .run()
            .refused();
    }
}
