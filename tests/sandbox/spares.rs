//! Sandboxes that are built ahead of need. One must be what a new one would be, or go unused.

use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;

use crate::harness::{
    CANARY, DENIED, NOT_FOUND, READ_ONLY, RunExt, User, World, descendants, isolated, kill, wait_until,
};

const NAMESPACE: &str = "readlink /proc/self/ns/pid";

/// Repeats a launch until two are built for the next. Returns the older one's PID 1 and the name of its PID namespace.
fn built_spare(world: &World, flags: &[&str]) -> (u32, String) {
    let built = |pid| {
        let process = PathBuf::from(format!("/proc/{pid}"));
        let status = std::fs::read_to_string(process.join("status")).ok()?;
        let is_built =
            ["airlock-spare", "State:\tS", "NoNewPrivs:\t1"].iter().all(|line| status.contains(line));
        is_built.then_some((pid, process.join("ns/pid").read_link().ok()?.to_str()?.to_owned()))
    };
    let mut found = Vec::new();
    wait_until("sandboxes are built ahead", || {
        found = descendants(world.daemon_pid()).into_iter().filter_map(built).collect();
        if found.len() >= 2 {
            return true;
        }
        // The daemon builds spares while a session runs, so the sleep is this loop's poll interval.
        world.sandbox(flags, "sleep 0.1").run().ok();
        false
    });
    found.remove(0)
}

/// Other tests' folders, coming and going beside this one's, would outdate every spare.
fn undisturbed(users: &[User], test: impl Fn(&mut World) + Sync) {
    for mut world in users.iter().map(|user| World::new(*user)) {
        isolated("", || {
            let hide = r#"mount -t tmpfs none /var/tmp; mkdir "$0"; mount --no-canonicalize --bind . "$0""#;
            Command::new("sh").args(["-ec", hide]).arg(&world.root).current_dir(&world.root).run().ok();
            world.outside("git init -q; mkdir ~/other; airlock daemon start").ok();
            test(&mut world);
        });
    }
}

#[test]
fn a_spare_is_used_once_and_is_as_closed_as_a_new_sandbox() {
    undisturbed(&User::BOTH, |world| {
        let look =
            "grep -E '^(Cap|Seccomp|NoNewPrivs)' /proc/self/status; cut -d' ' -f5,6 /proc/self/mountinfo
                    ls -A /tmp; touch /tmp/mark; ls /proc/self/fd
                    cat ~/.netrc ~/.ssh/id_ed25519 2>&1 || touch .git/config 2>&1 || :";
        let afresh = world.inside(look);
        assert_eq!(afresh.ok().matches(NOT_FOUND).count(), 2, "{afresh:?}");
        assert!(afresh.ok().ends_with(READ_ONLY), "{afresh:?}");
        let (_, namespace) = built_spare(world, &[]);
        let ahead = world.inside(&format!("{NAMESPACE}; {look}"));
        assert_eq!(ahead.ok(), format!("{namespace}\n{}", afresh.ok()));
        assert_eq!(world.inside(look).ok(), afresh.ok());
        assert!(!ahead.stdout.contains(CANARY) && !ahead.stdout.contains("mark"));
    });
}

#[test]
fn a_spare_is_only_for_the_same_policy_and_workspace() {
    undisturbed(&[User::Unprivileged], |world| {
        built_spare(world, &["--allow-write", "../other"]);
        world.inside("touch ../other/file").fails_with(READ_ONLY);
        world.sandbox(&["--allow-write", "../other"], "touch ../other/file").run().ok();
        built_spare(world, &[]);
        world
            .sandbox(&[], "touch ../project/file")
            .current_dir(world.home.join("other"))
            .run()
            .fails_with(READ_ONLY);
    });
}

#[test]
fn what_the_host_changes_while_a_spare_waits_is_protected_and_seen() {
    // The host's change, a script for the next session, and the error with which that script must end, if any.
    let cases = [
        ("git config user.name Other", "grep -q Other .git/config; touch .git/config", Some(READ_ONLY)),
        (
            "mv .git/hooks .git/old; mkdir .git/hooks",
            "touch .git/old/free; touch .git/hooks/pre-commit",
            Some("pre-commit': Read-only"),
        ),
        (
            "cd; mv project moved; git init -q project; touch project/new",
            "test -e new; touch .git/config",
            Some(READ_ONLY),
        ),
        (
            "rm -r ~/.aws; mkdir ~/.aws; echo $CANARY >~/.aws/credentials",
            "cat ~/.aws/credentials",
            Some(NOT_FOUND),
        ),
        ("echo $CANARY >~/new; mv ~/new ~/.netrc", "cat ~/.netrc", Some(NOT_FOUND)),
        ("mkdir ~/.gnupg; echo $CANARY >~/.gnupg/key", "cat ~/.gnupg/key", Some(NOT_FOUND)),
        ("echo $CANARY >.env", "cat .env", Some(DENIED)),
        ("mkdir -p a/b; echo $CANARY >a/b/.env", "cat a/b/.env", Some(DENIED)),
        ("echo text >~/notes", "grep -q text ~/notes", None),
        ("echo '[new]' >~/new; mv ~/new ~/.gitconfig", "grep -q new ~/.gitconfig", None),
    ];
    undisturbed(&User::BOTH, |world| {
        for (change, script, error) in cases {
            built_spare(world, &[]);
            world.outside(&format!("CANARY={CANARY}; {change}")).ok();
            let outcome = world.inside(script);
            match error {
                Some(cause) => outcome.fails_with(cause),
                None => assert_eq!(outcome.ok(), ""),
            }
            world.outside("airlock daemon restart").ok();
        }
    });
}

#[test]
fn a_spare_neither_misses_a_new_mount_nor_holds_on_to_an_old_one() {
    undisturbed(&[User::Root], |world| {
        built_spare(world, &[]);
        world.outside("mount -t tmpfs none ~/other; echo mounted >~/other/file").ok();
        world.inside("grep -q mounted ~/other/file; touch ~/other/file").fails_with(READ_ONLY);
        let (spare, _) = built_spare(world, &[]);
        world.outside("umount ~/other").ok();
        wait_until("it has left", || std::fs::read_link(format!("/proc/{spare}/exe")).is_err());
        assert_eq!(world.inside("ls ~/other").ok(), "");
    });
}

#[test]
fn a_spare_does_not_follow_a_folder_that_has_moved_from_above_the_workspace() {
    undisturbed(&User::BOTH, |world| {
        world.outside(&format!("mkdir -p ~/code/project; echo {CANARY} >~/code/old")).ok();
        world.workspace = world.home.join("code/project");
        built_spare(world, &[]);
        world.outside("cd; mv code .aws/moved; mkdir code; mv .aws/moved/project code; touch code/new").ok();
        assert_eq!(world.inside("ls ..").ok(), "new\nproject");
    });
}

#[test]
fn a_spare_that_is_killed_before_it_reads_the_command_only_costs_time() {
    undisturbed(&User::BOTH, |world| {
        kill(built_spare(world, &[]).0, Signal::KILL);
        world.inside("true").ok();

        world.outside("airlock daemon restart").ok();
        let (spare, _) = built_spare(world, &[]);
        kill(spare, Signal::STOP);
        let mut launcher = world.sandbox(&[], "echo ran").background();
        wait_until("the command waits in its socket", || {
            let sockets = Command::new("ss").arg("-xpH").run();
            let mut own = sockets.ok().lines().filter(|line| line.contains(&format!("pid={spare},")));
            own.any(|line| line.split_whitespace().nth(2) != Some("0"))
        });
        kill(spare, Signal::KILL);
        assert_eq!(launcher.wait().ok(), "ran");
    });
}

#[test]
fn a_file_for_input_stays_read_only_and_leaves_the_spare_for_the_next() {
    undisturbed(&User::BOTH, |world| {
        let (_, namespace) = built_spare(world, &[]);
        let outcome = world
            .outside("echo text >~/input; airlock run sh -c 'cat; echo more >>/proc/self/fd/0' <~/input");
        outcome.fails_with(READ_ONLY);
        assert_eq!([outcome.stdout, world.read("../input")], ["text\n"; 2]);
        assert_eq!(world.inside(NAMESPACE).ok(), namespace);
    });
}
