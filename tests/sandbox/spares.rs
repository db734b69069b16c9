//! Spares are sandboxes that are built before a launch asks for them. A spare is used only if a new sandbox would be
//! the same.

use std::process::Command;

use rustix::process::Signal;

use crate::harness::{
    CANARY, NOT_FOUND, READ_ONLY, RunExt, User, World, descendants, has_exited, isolated, kill, wait_until,
};

const NAMESPACE: &str = "readlink /proc/self/ns/pid";

/// Repeats a launch until the daemon has two built spares for it. Returns the older spare's PID 1 and its PID
/// namespace.
fn wait_for_spare(world: &World, flags: &[&str]) -> (u32, String) {
    let daemon = world.daemon_pid();
    let status = |pid: u32| std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let mut found = Vec::new();
    wait_until("two spares are built", || {
        let mut spares = descendants(daemon);
        spares.retain(|pid| status(*pid).contains("airlock-spare") && !has_exited(*pid));
        // The daemon has one bare spare too. A launch would use up a spare that is still being built.
        if spares.len() < 3 {
            world.sandbox(flags, "true").run().ok();
            return false;
        }
        let built = |pid: u32| {
            let is_built = ["State:\tS", "NoNewPrivs:\t1"].iter().all(|line| status(pid).contains(line));
            let namespace = std::fs::read_link(format!("/proc/{pid}/ns/pid")).ok()?;
            is_built.then(|| (pid, namespace.to_str().unwrap().to_owned()))
        };
        found = spares.into_iter().filter_map(built).collect();
        found.len() >= 2
    });
    found.remove(0)
}

/// Runs `test` for each user with a private `/var/tmp`. Other tests change the real folder, which outdates every spare.
fn with_private_var_tmp(users: &[User], test: impl Fn(&mut World) + Sync) {
    for mut world in users.iter().map(|user| World::new(*user)) {
        isolated("", || {
            let hide = r#"mount -t tmpfs none /var/tmp; mkdir "$0"; mount --no-canonicalize --bind . "$0""#;
            Command::new("sh").args(["-ec", hide]).arg(&world.root).current_dir(&world.root).run().ok();
            // A session with a private layer gets no prebuilt spare.
            world.user_policy("{base: strict, fs: ['ro:~']}");
            world.outside("git init -q; mkdir ~/other; airlock daemon start").ok();
            test(&mut world);
        });
    }
}

#[test]
fn a_spare_is_used_once_and_is_as_restricted_as_a_new_sandbox() {
    with_private_var_tmp(&User::BOTH, |world| {
        let inspect =
            "grep -E '^(Cap|Seccomp|NoNewPrivs)' /proc/self/status; cut -d' ' -f5,6 /proc/self/mountinfo
                    ls -A /tmp; touch /tmp/mark; ls /proc/self/fd
                    cat ~/.netrc ~/.ssh/id_ed25519 2>&1 || touch .git/commondir 2>&1 || :";
        let from_new_sandbox = world.inside(inspect);
        assert_eq!(from_new_sandbox.ok().matches(NOT_FOUND).count(), 2, "{from_new_sandbox:?}");
        assert!(from_new_sandbox.ok().ends_with(READ_ONLY), "{from_new_sandbox:?}");
        let (_, namespace) = wait_for_spare(world, &[]);
        let from_spare = world.inside(&format!("{NAMESPACE}; {inspect}"));
        assert_eq!(from_spare.ok(), format!("{namespace}\n{}", from_new_sandbox.ok()));
        assert_eq!(world.inside(inspect).ok(), from_new_sandbox.ok());
        assert!(!from_spare.stdout.contains(CANARY) && !from_spare.stdout.contains("mark"));
    });
}

#[test]
fn a_spare_is_only_for_the_same_policy_and_workspace() {
    with_private_var_tmp(&[User::Unprivileged], |world| {
        wait_for_spare(world, &["--allow-write", "../other"]);
        world.inside("touch ../other/file").fails_with(READ_ONLY);
        world.sandbox(&["--allow-write", "../other"], "touch ../other/file").run().ok();
        wait_for_spare(world, &[]);
        world
            .sandbox(&[], "touch ../project/file")
            .current_dir(world.home.join("other"))
            .run()
            .fails_with(READ_ONLY);
    });
}

#[test]
fn a_spare_reflects_what_the_host_changed_after_it_was_built() {
    // The host's change, a script for the next session, and the error with which that script must end, if any.
    let cases = [
        ("git config user.name Other", "grep -q Other .git/config", None),
        (
            "cd; mv project moved; git init -q project; touch project/new",
            "test -e new; touch .git/commondir",
            Some(READ_ONLY),
        ),
        (
            "rm -r ~/.aws; mkdir ~/.aws; echo $CANARY >~/.aws/credentials",
            "cat ~/.aws/credentials",
            Some(NOT_FOUND),
        ),
        ("echo $CANARY >~/new; mv ~/new ~/.netrc", "cat ~/.netrc", Some(NOT_FOUND)),
        ("mkdir ~/.gnupg; echo $CANARY >~/.gnupg/key", "cat ~/.gnupg/key", Some(NOT_FOUND)),
        ("echo $CANARY >.env", "grep -q '^# Airlock hides' .env", None),
        ("mkdir -p a/b; echo $CANARY >a/b/.env", "grep -q '^# Airlock hides' a/b/.env", None),
        ("echo text >~/notes", "grep -q text ~/notes", None),
        ("echo '[new]' >~/new; mv ~/new ~/.gitconfig", "grep -q new ~/.gitconfig", None),
    ];
    with_private_var_tmp(&User::BOTH, |world| {
        for (change, script, error) in cases {
            wait_for_spare(world, &[]);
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
fn a_spare_neither_misses_a_new_mount_nor_keeps_an_old_one() {
    with_private_var_tmp(&[User::Root], |world| {
        wait_for_spare(world, &[]);
        world.outside("mount -t tmpfs none ~/other; echo mounted >~/other/file").ok();
        world.inside("grep -q mounted ~/other/file; touch ~/other/file").fails_with(READ_ONLY);
        let (spare, _) = wait_for_spare(world, &[]);
        world.outside("umount ~/other").ok();
        wait_until("the spare has exited", || has_exited(spare));
        assert_eq!(world.inside("ls ~/other").ok(), "");
    });
}

#[test]
fn a_spare_does_not_follow_a_folder_that_has_moved_from_above_the_workspace() {
    with_private_var_tmp(&User::BOTH, |world| {
        world.outside(&format!("mkdir -p ~/code/project; echo {CANARY} >~/code/old")).ok();
        world.workspace = world.home.join("code/project");
        wait_for_spare(world, &[]);
        world.outside("cd; mv code .aws/moved; mkdir code; mv .aws/moved/project code; touch code/new").ok();
        assert_eq!(world.inside("ls ..").ok(), "new\nproject");
    });
}

#[test]
fn a_launch_succeeds_even_if_its_spare_is_killed() {
    with_private_var_tmp(&User::BOTH, |world| {
        kill(wait_for_spare(world, &[]).0, Signal::KILL);
        world.inside("true").ok();

        world.outside("airlock daemon restart").ok();
        let (spare, _) = wait_for_spare(world, &[]);
        kill(spare, Signal::STOP);
        let mut launcher = world.sandbox(&[], "echo ran").background();
        wait_until("the command waits in the spare's socket", || {
            let sockets = Command::new("ss").arg("-xpH").run();
            let mut spare_sockets =
                sockets.ok().lines().filter(|line| line.contains(&format!("pid={spare},")));
            spare_sockets.any(|line| line.split_whitespace().nth(2) != Some("0"))
        });
        kill(spare, Signal::KILL);
        assert_eq!(launcher.wait().ok(), "ran");
    });
}

#[test]
fn a_launch_with_a_file_as_input_keeps_it_read_only_and_uses_no_spare() {
    with_private_var_tmp(&User::BOTH, |world| {
        let (_, namespace) = wait_for_spare(world, &[]);
        let outcome = world
            .outside("echo text >~/input; airlock run sh -c 'cat; echo more >>/proc/self/fd/0' <~/input");
        outcome.fails_with(READ_ONLY);
        assert_eq!([outcome.stdout, world.read("../input")], ["text\n"; 2]);
        assert_eq!(world.inside(NAMESPACE).ok(), namespace);
    });
}
