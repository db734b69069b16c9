//! Sandboxes that are built ahead of need. One must be what a new one would be, or go unused.

use std::path::PathBuf;

use rustix::process::Signal;

use crate::harness::{CANARY, RunExt, User, World, descendants, isolated, kill, wait_until};

const NAMESPACE: &str = "readlink /proc/self/ns/pid";

/// Repeats a launch until one is built for the next. Returns its PID 1 and the name of its PID namespace.
fn built_spare(world: &World, flags: &[&str]) -> (u32, String) {
    let mut found = None;
    wait_until("a sandbox is built ahead", || {
        found = descendants(world.daemon_pid()).into_iter().find_map(|pid| {
            let process = PathBuf::from(format!("/proc/{pid}"));
            let status = std::fs::read_to_string(process.join("status")).ok()?;
            let is_built =
                ["airlock-spare", "State:\tS", "NoNewPrivs:\t1"].iter().all(|line| status.contains(line));
            is_built.then_some((pid, process.join("ns/pid").read_link().ok()?.to_str()?.to_owned()))
        });
        found.is_some() || world.sandbox(flags, "sleep 0.1").run().status != 0
    });
    found.unwrap()
}

fn repository(user: User) -> World {
    let world = World::new(user);
    world.outside("git init -q; mkdir ~/other; airlock daemon start").ok();
    world
}

#[test]
fn a_spare_is_used_once_and_is_as_closed_as_a_new_sandbox() {
    for world in User::BOTH.map(repository) {
        let look = "grep -E '^(Cap|Seccomp|NoNewPrivs)' /proc/self/status; cut -d' ' -f5,6 /proc/self/mountinfo
                    ls -A /tmp; touch /tmp/mark; ! cat ~/.netrc ~/.ssh/id_ed25519; ! touch .git/config; ls /proc/self/fd";
        let afresh = world.inside(look);
        let (_, namespace) = built_spare(&world, &[]);
        let ahead = world.inside(&format!("{NAMESPACE}; {look}"));
        assert_eq!(ahead.ok(), format!("{namespace}\n{}", afresh.ok()));
        assert_eq!(world.inside(look).ok(), afresh.ok());
        assert!(!ahead.out.contains(CANARY) && !ahead.out.contains("mark"));
    }
}

#[test]
fn a_spare_is_only_for_the_same_policy_and_workspace() {
    let world = repository(User::Unprivileged);
    built_spare(&world, &["--allow-write", "../other"]);
    world.inside("touch ../other/file").refused();
    world.sandbox(&["--allow-write", "../other"], "touch ../other/file").run().ok();
    built_spare(&world, &[]);
    world.sandbox(&[], "touch ../project/file").current_dir(world.home.join("other")).run().refused();
}

#[test]
fn what_the_host_changes_while_a_spare_waits_is_protected_and_seen() {
    let cases = [
        ("git config user.name Other", "grep -q Other .git/config; ! touch .git/config"),
        ("mv .git/hooks .git/old; mkdir .git/hooks", "touch .git/old/free; ! touch .git/hooks/pre-commit"),
        ("cd; mv project moved; git init -q project; touch project/new", "test -e new; ! touch .git/config"),
        ("rm -r ~/.aws; mkdir ~/.aws; echo $CANARY >~/.aws/credentials", "! cat ~/.aws/credentials"),
        ("echo $CANARY >~/new; mv ~/new ~/.netrc", "! cat ~/.netrc"),
        ("mkdir ~/.gnupg; echo $CANARY >~/.gnupg/key", "! cat ~/.gnupg/key"),
        ("echo $CANARY >.env", "! cat .env"),
        ("mkdir -p a/b; echo $CANARY >a/b/.env", "! cat a/b/.env"),
        ("echo text >~/notes", "grep -q text ~/notes"),
        ("echo '[new]' >~/new; mv ~/new ~/.gitconfig", "grep -q new ~/.gitconfig"),
    ];
    for world in User::BOTH.map(repository) {
        for (change, check) in cases {
            built_spare(&world, &[]);
            world.outside(&format!("CANARY={CANARY}; {change}")).ok();
            let ran = world.inside(check);
            assert!(ran.status == 0 && !ran.out.contains(CANARY), "{change}: {ran:?}");
            world.outside("airlock daemon restart").ok();
        }
    }
}

#[test]
fn a_spare_neither_misses_a_new_mount_nor_holds_on_to_an_old_one() {
    isolated("", || {
        let world = repository(User::Root);
        built_spare(&world, &[]);
        world.outside("mount -t tmpfs none ~/other; echo mounted >~/other/file").ok();
        world.inside("grep -q mounted ~/other/file; ! touch ~/other/file").ok();
        let (spare, _) = built_spare(&world, &[]);
        world.outside("umount ~/other").ok();
        wait_until("it has left", || std::fs::read_link(format!("/proc/{spare}/exe")).is_err());
        assert_eq!(world.inside("ls ~/other").ok(), "");
    });
}

#[test]
fn a_killed_spare_or_a_file_for_input_only_costs_time() {
    for world in User::BOTH.map(repository) {
        kill(built_spare(&world, &[]).0, Signal::KILL);
        world.inside("true").ok();
        built_spare(&world, &[]);
        let script = "echo text >~/input; airlock run sh -c 'cat; ! echo more >>/proc/self/fd/0' <~/input; cat ~/input";
        assert_eq!(world.outside(script).ok(), "text\ntext");
    }
}
