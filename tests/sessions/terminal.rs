//! `airlock run` in a real terminal.

use crate::harness::{RunExt, Tmux, World, kill, wait_until};

#[test]
fn the_command_gets_a_pty_of_its_own_that_follows_resizes() {
    for world in World::each() {
        let tmux = Tmux::start(&world);
        tmux.enter(
            "airlock run sh -c 'trap \"stty size\" WINCH; stty size >/dev/stderr; ls /dev/pts >/dev/tty; \
             while :; do sleep 0.02; done'",
        );
        tmux.expect("40 120");
        tmux.expect("0  ptmx");
        tmux.command(&["resize-window", "-x", "90", "-y", "30"]);
        tmux.expect("30 90");
        tmux.key("C-c");
        tmux.expect_prompt("host$");
        tmux.enter("echo status $?");
        tmux.expect("status 130");
    }
}

#[test]
fn ctrl_z_stops_the_job_and_fg_resumes_it() {
    for world in World::each() {
        let tmux = Tmux::start(&world);
        tmux.enter("airlock run sh -c 'echo up; sed -u s/^/got-/'");
        tmux.expect("up");
        tmux.key("C-z");
        tmux.expect("[1]+  Stopped");
        tmux.enter("fg");
        tmux.expect("airlock run");
        tmux.enter("again");
        tmux.expect("got-again");
        tmux.key("C-d");
        tmux.expect_prompt("host$");
        tmux.enter("echo status $?");
        tmux.expect("status 0");
    }
}

#[test]
fn a_shell_inside_has_job_control() {
    for world in World::each() {
        let tmux = Tmux::start(&world);
        tmux.enter("airlock run --env 'PS1=inner$ ' bash --norc");
        tmux.expect_prompt("inner$");
        tmux.enter("sh -c 'echo up; exec sleep 100'");
        tmux.expect("up");
        tmux.key("C-z");
        tmux.expect("[1]+  Stopped");
        tmux.expect_prompt("inner$");
        tmux.enter("fg");
        tmux.expect("sh -c");
        wait_until("the job is interrupted", || {
            tmux.key("C-c");
            tmux.screen().ends_with("inner$")
        });
        tmux.enter("exit 5");
        tmux.expect_prompt("host$");
        tmux.enter("echo status $?");
        tmux.expect("status 5");
    }
}

#[test]
fn the_terminal_is_restored_however_the_session_ends() {
    for world in World::each() {
        let tmux = Tmux::start(&world);
        let ends: [&dyn Fn(); 3] =
            [&|| tmux.key("q"), &|| _ = world.airlock(&["session", "revoke", "--all"]).run().ok(), &|| {
                kill(world.daemon_pid(), rustix::process::Signal::KILL)
            }];
        for (index, end) in ends.into_iter().enumerate() {
            let session = format!("airlock run sh -c 'stty raw -echo; echo up{index}; head -c1'");
            tmux.enter(&format!(
                "clear; a=$(stty -g); {session}; [ $a = $(stty -g) ] && printf '\\nsame{index}\\n'"
            ));
            tmux.expect(&format!("up{index}"));
            end();
            tmux.expect(&format!("same{index}"));
        }
    }
}

#[test]
fn in_a_pipeline_the_command_can_still_prompt() {
    for world in World::each() {
        let tmux = Tmux::start(&world);
        tmux.enter("airlock run sh -c 'echo up; read line; echo got-$line' | cat");
        tmux.expect("up");
        tmux.enter("visible");
        tmux.expect("got-visible");
        tmux.expect_prompt("host$");
        assert_eq!(tmux.screen().lines().filter(|line| *line == "visible").count(), 1);

        tmux.enter("airlock run sh -c 'stty -echo; echo ask >&2; read word; echo length-${#word}' | cat");
        tmux.expect("ask");
        tmux.enter("hunter2");
        tmux.expect("length-7");
        assert!(!tmux.screen().contains("hunter2"));
    }
}

#[test]
fn a_background_job_does_not_read_the_keyboard_and_ends_with_its_terminal() {
    for world in World::each() {
        let tmux = Tmux::start(&world);
        tmux.enter("airlock run sh -c 'echo; echo up; cat' &");
        tmux.expect("up");
        tmux.enter("jobs");
        tmux.expect("[1]+  Running");
        drop(tmux);
        wait_until("the session has ended", || !world.events("session.end").is_empty());
    }
}
