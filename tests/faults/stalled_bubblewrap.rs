//! Bubblewrap is killed, or hangs, before the sandbox is ready.

use std::process::Command;

use rustix::process::Signal;

use crate::harness::{RunExt, World, has_exited, isolated, wait_until};

/// Once `~/fault` exists, this program behaves like a bubblewrap whose child waits for it: the child keeps every
/// descriptor open. Then the program runs that file.
const REPLACEMENT: &str = r#"#!/bin/sh
    [ -e HOME/fault ] || exec HOME/bwrap "$@"
    exec 3<&0
    /bin/sleep 1000 &
    echo $! >HOME/child
    . HOME/fault"#;

const BWRAP: [&str; 3] = ["--sandbox", "bwrap", "--accept-gaps"];

/// Runs `test` for each user, with a bubblewrap that runs the script `fault` instead of building the sandbox.
fn with_fault(fault: &str, test: impl Fn(&World) + Sync) {
    for world in World::each() {
        isolated("", || {
            world.write("../replacement", &REPLACEMENT.replace("HOME", world.home.to_str().unwrap()));
            world.outside("cp /usr/bin/bwrap ~; chmod +x ~/replacement").ok();
            Command::new("mount")
                .arg("--bind")
                .arg(world.home.join("replacement"))
                .arg("/usr/bin/bwrap")
                .run()
                .ok();
            world.sandbox(&BWRAP, "true").run().ok();
            world.write("../fault", fault);
            test(&world);
            let child = world.read("../child").trim().parse().unwrap();
            wait_until("bubblewrap's child has been killed", || has_exited(child));
            world.outside("rm ~/fault").ok();
            world.sandbox(&BWRAP, "true").run().ok();
        });
    }
}

#[test]
fn a_launch_fails_and_leaves_no_process_if_bubblewrap_is_killed() {
    with_fault("kill -KILL $$", |world| {
        world
            .sandbox(&BWRAP, "true")
            .run()
            .exits_with(125, "it ended before the sandbox was ready; try again");
    });
}

#[test]
fn cancelling_a_launch_ends_a_bubblewrap_that_hangs() {
    with_fault("wait", |world| {
        let mut launcher = world.sandbox(&BWRAP, "true").background();
        let child = world.home.join("child");
        wait_until("bubblewrap has a child", || child.metadata().is_ok_and(|file| file.len() > 0));
        launcher.signal(Signal::INT);
        assert_eq!(launcher.wait().status, 130);
    });
}
