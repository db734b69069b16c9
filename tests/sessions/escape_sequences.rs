//! A session cannot use the terminal to reach the clipboard, files or the terminal program. tmux's buffers are the
//! clipboard here.

use crate::harness::{RunExt, Tmux, World, wait_until};

const PROGRAM: &str = "python3 -S sequences.py";

fn terminal_with_clipboard(world: &World) -> Tmux<'_> {
    world.write("sequences.py", include_str!("../fixtures/sequences.py"));
    let tmux = Tmux::start(world);
    tmux.command(&["set", "-s", "set-clipboard", "on", ";", "set-buffer", "private"]);
    tmux
}

/// Runs `command`, which ends by printing `result`, on a cleared screen.
#[track_caller]
fn run(tmux: &Tmux<'_>, command: &str, result: &str) {
    tmux.enter("clear");
    wait_until("the screen is clear", || tmux.screen() == "host$");
    tmux.enter(command);
    tmux.expect(result);
    tmux.expect_prompt("host$");
}

#[test]
fn a_session_cannot_read_the_clipboard() {
    for world in World::each() {
        let tmux = terminal_with_clipboard(&world);
        run(&tmux, &format!("{PROGRAM} read"), "read: private");
        run(&tmux, &format!("airlock run {PROGRAM} read"), "read: nothing");
        run(&tmux, &format!("airlock run --keep {PROGRAM} read"), "read: nothing");
        // The query gets to the terminal through `cat`, so only the reply can be filtered.
        let in_pipeline =
            format!("airlock run sh -c 'stty -echo; echo ask; read go; exec {PROGRAM} read' | cat");
        tmux.enter(&format!("clear; {in_pipeline}"));
        tmux.expect("ask");
        wait_until("the launcher has taken the keyboard", || {
            let tty = tmux.command(&["display", "-p", "#{pane_tty}"]);
            world.outside(&format!("stty -a -F {tty}")).ok().contains("-icanon")
        });
        tmux.key("Enter");
        tmux.expect("read: nothing");
    }
}

#[test]
fn a_session_can_copy_only_after_a_keypress() {
    for world in World::each() {
        for (name, flags) in [("relayed", ""), ("direct", "--keep")] {
            let tmux = terminal_with_clipboard(&world);
            let clipboard = || tmux.command(&["list-buffers", "-F", "#{buffer_sample}"]);
            tmux.enter(&format!("airlock run --name {name} {flags} {PROGRAM} copy"));
            tmux.expect("awaiting first");
            world.airlock(&["session", "send", name, "y"]).run().ok();
            tmux.expect("awaiting second");
            assert_eq!(clipboard(), "private");
            tmux.key("y");
            tmux.expect("copy: done");
            assert_eq!(clipboard(), "after-second\nprivate");
        }
    }
}

#[test]
fn sequences_that_move_files_or_control_the_terminal_never_reach_it() {
    const FORBIDDEN: [&str; 7] = ["]1337", "@kitty", "[21t", "[5i", "B0100", "]50;", "TRANSFER:"];
    for world in World::each() {
        let tmux = terminal_with_clipboard(&world);
        let misuse = format!("{PROGRAM} misuse");
        // Returns every byte that the terminal gets.
        let output_of = |command: &str| {
            run(&tmux, &format!("script -qc \"{command}\" received; echo status $?"), "status 0");
            world.read("received")
        };
        let control = output_of(&misuse);
        assert!(FORBIDDEN.iter().all(|sequence| control.contains(sequence)), "{control:?}");
        let attach = format!("airlock run -d --name a sh -c 'read go; {misuse}'; airlock attach a");
        for command in [format!("airlock run {misuse}"), format!("airlock run --keep {misuse}"), attach] {
            let output = std::thread::scope(|scope| {
                if command.contains("attach") {
                    scope.spawn(|| {
                        let sessions = || world.json(&["session", "list"]);
                        wait_until("a client is attached", || sessions()[0]["terminal"]["attached"] == true);
                        world.airlock(&["session", "send", "a", "", "--enter"]).run().ok();
                    });
                }
                output_of(&command)
            });
            assert!(output.contains("\x1b]2;title\x07\x1b]8;;https://a.test/\x1b\\link"), "{output:?}");
            assert!(!FORBIDDEN.iter().any(|sequence| output.contains(sequence)), "{output:?}");
        }
    }
}
