//! Detaching, attaching and watching, in real terminals.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{RunExt, TIMEOUT, Tmux, User, World, kill, wait_until};

const INNER_SHELL: &str = "--name s --env 'PS1=inner$ ' bash --norc";

fn terminal(world: &World) -> Value {
    world.json(&["session", "list"])[0]["terminal"].clone()
}

#[track_caller]
fn wait_until_identical(sandboxed: &Tmux, plain: &Tmux, marker: &str) {
    let start = std::time::Instant::now();
    wait_until("both terminals look the same", || {
        let sandboxed = sandboxed.snapshot();
        let plain = plain.snapshot();
        assert!(start.elapsed() < TIMEOUT / 2, "expected {marker:?} in both:\n{sandboxed}\n\n{plain}");
        sandboxed == plain && plain.contains(marker)
    });
}

/// Runs `command` in two terminals, with and without Airlock, and checks that they look the same through detaching,
/// attaching and resizing. Both get the same `keys`. Each of `markers` is text that shows that a step is done.
fn assert_reattach_matches_tmux(world: &World, command: &str, keys: [&[&str]; 3], markers: [&str; 4]) {
    let plain = Tmux::start(world);
    let sandboxed = Tmux::start(world);
    let shell_modes = sandboxed.modes();
    let send_to_both =
        |keys: &[&str]| [&plain, &sandboxed].map(|tmux| tmux.command(&[&["send-keys"], keys].concat()));
    plain.enter(command);
    sandboxed.enter(&format!("airlock run --name s {command}"));
    wait_until_identical(&sandboxed, &plain, markers[0]);
    send_to_both(keys[0]);
    wait_until_identical(&sandboxed, &plain, markers[1]);
    sandboxed.detach();
    assert_eq!(sandboxed.modes(), shell_modes);

    // At the same size the program draws nothing, so the whole screen comes from Airlock's terminal emulator.
    let other = Tmux::start(world);
    other.enter("airlock attach s");
    wait_until_identical(&other, &plain, markers[1]);
    other.detach();

    for tmux in [&plain, &sandboxed] {
        tmux.resize(91, 27);
    }
    sandboxed.enter("airlock attach s; echo status $?");
    wait_until_identical(&sandboxed, &plain, markers[2]);
    send_to_both(keys[1]);
    wait_until_identical(&sandboxed, &plain, markers[3]);
    send_to_both(keys[2]);
    sandboxed.expect("status 0");
    assert_eq!(sandboxed.modes(), shell_modes);
}

#[test]
fn vim_looks_the_same_as_in_tmux_after_reattaching() {
    for world in World::each() {
        world.write(
            "a.c",
            &(1..200)
                .map(|number| format!("int f{number}(void) {{ return \"é漢\"[{number}]; }} /* note */\n"))
                .collect::<String>(),
        );
        world.write(
            "vimrc",
            "syntax on\nset number cursorline laststatus=2 mouse=a noswapfile background=dark \
             shortmess+=F statusline=%l:%{&columns}\n",
        );
        let keys: [&[&str]; 3] = [&["60G", "zz"], &["Down", "Down"], &["Z", "Q"]];
        assert_reattach_matches_tmux(
            &world,
            "vim -N -u vimrc -i NONE a.c",
            keys,
            ["1:120", "60:120", "60:91", "62:91"],
        );
    }
}

#[test]
fn a_colour_tui_looks_the_same_as_in_tmux_after_reattaching() {
    for world in World::each() {
        world.write("panels.py", include_str!("../fixtures/panels.py"));
        let keys: [&[&str]; 3] = [&["x"], &["Up"], &["q"]];
        assert_reattach_matches_tmux(
            &world,
            "/usr/bin/python3 panels.py",
            keys,
            ["120x40", "got x", "91x27", "got KEY_UP"],
        );
    }
}

#[test]
fn a_kept_session_outlives_its_terminal_and_keeps_its_history() {
    for world in World::each() {
        let first = Tmux::start(&world);
        first.enter(&format!("airlock run --keep {INNER_SHELL}"));
        first.expect_prompt("inner$");
        first.enter("word=kept; seq -f line%g 300");
        first.expect("line300");
        drop(first);
        wait_until("the session is detached", || terminal(&world)["attached"] == false);

        let second = Tmux::start(&world);
        second.enter("airlock attach s; echo status $?");
        second.expect_prompt("inner$");
        let history = second.command(&["capture-pane", "-p", "-S", "-"]);
        assert_eq!(history.lines().filter(|line| line.starts_with("line")).count(), 300);
        assert!(history.starts_with("host$ airlock attach"), "{history}");
        second.enter("echo is-$word; exit 7");
        second.expect("is-kept");
        second.expect("status 7");
    }
}

#[test]
fn there_is_one_controller_and_watchers_cannot_type() {
    for world in World::each() {
        let [owner, watcher, other] = [(); 3].map(|()| Tmux::start(&world));
        owner.enter(&format!("airlock run {INNER_SHELL}; echo left-with-$?"));
        owner.expect_prompt("inner$");
        watcher.resize(50, 10);
        watcher.enter("airlock attach s --read-only");
        watcher.expect_prompt("inner$");
        watcher.enter("touch typed-by-watcher");
        other.enter("airlock attach s; echo status $?");
        other.expect("airlock: another terminal controls");
        other.expect("status 1");
        owner.enter("touch typed-by-owner; seq 30; stty size");
        watcher.expect("40 120");
        assert_eq!(
            terminal(&world),
            json!({"cols": 120, "rows": 40, "kept": false, "attached": true, "watchers": 1})
        );

        other.resize(100, 30);
        other.enter("airlock attach s --takeover");
        owner.expect("airlock: another terminal took over");
        owner.expect("left-with-0");
        drop(owner);
        other.expect_prompt("inner$");
        other.enter("stty size");
        watcher.expect("30 100");
        watcher.key("C-c");
        watcher.expect("airlock: stopped watching");
        assert_eq!(world.outside("ls").ok(), "typed-by-owner");
        assert_eq!(terminal(&world)["watchers"], 0);
    }
}

#[test]
fn a_stalled_watcher_or_controller_does_not_block_a_kept_session() {
    let world = World::new(User::Unprivileged);
    world.outside("airlock run -d --name s sh -c 'read go; seq 2000000; echo all-printed; read end'").ok();
    let mut clients =
        [&["attach", "s", "--read-only"][..], &["attach", "s"]].map(|args| world.airlock(args).background());
    wait_until("both clients are attached", || {
        terminal(&world)["watchers"] == 1 && terminal(&world)["attached"] == true
    });
    for client in &clients {
        client.signal(Signal::STOP);
    }
    world
        .outside(
            "airlock session send s --enter; airlock session wait s --contains all-printed --timeout 100",
        )
        .ok();
    for client in &clients {
        client.signal(Signal::CONT);
    }
    clients[1].send("");
    for client in &mut clients {
        let outcome = client.wait();
        assert!(
            outcome.ok().contains("all-printed") && outcome.stdout.len() < 2 << 20,
            "{}",
            outcome.stdout.len()
        );
    }
}

#[test]
fn a_session_that_is_not_kept_loses_no_output_on_a_slow_terminal() {
    let world = World::new(User::Unprivileged);
    let script = include_str!("../fixtures/slow_terminal.py");
    assert_eq!(world.command("python3").args(["-c", script]).run().ok(), "True");
}

#[test]
fn the_detach_key_can_be_changed_and_typed() {
    let world = World::new(User::Unprivileged);
    world.user_policy("detach_key: ctrl+a q");
    let tmux = Tmux::start(&world);
    tmux.enter("airlock run --name s sh -c 'echo up; cat -v'");
    tmux.expect("up");
    tmux.command(&["send-keys", "C-]", "d", "C-a", "C-a", "q", "Enter", "b", "y", "e", "Enter", "C-a", "q"]);
    tmux.expect("airlock: detached");
    wait_until("each line is echoed and copied", || {
        world.outside("airlock session read s | grep -cxF -e '^]d^Aq' -e bye").stdout == "4\n"
    });
    tmux.enter("clear; airlock attach s");
    tmux.expect("bye");
    tmux.command(&["send-keys", "C-a", "q"]);
    tmux.expect("airlock: detached");
}

#[test]
fn a_client_that_is_stopped_or_killed_returns_the_keyboard_to_the_shell() {
    let world = World::new(User::Unprivileged);
    world.outside("airlock run -d --name s sh -c 'echo up; cat'").ok();
    for (signal, message) in [(Signal::STOP, "Stopped"), (Signal::KILL, "Killed"), (Signal::TERM, "detached")]
    {
        let tmux = Tmux::start(&world);
        tmux.enter("sh -c 'echo $$ >pid; exec airlock attach s'");
        tmux.expect("up");
        kill(world.read("pid").trim().parse().unwrap(), signal);
        wait_until("the shell is back", || {
            tmux.screen().contains(message) && tmux.screen().ends_with("host$")
        });
        tmux.enter("echo for-the-shell");
        tmux.expect("for-the-shell");
        drop(tmux);
        wait_until("the session is detached", || terminal(&world)["attached"] == false);
    }
    assert_eq!(world.outside("airlock session read s").ok(), "up");
}

#[test]
fn a_suspended_or_killed_program_leaves_no_terminal_stuck() {
    let world = World::new(User::Unprivileged);
    let [first, second] = [(); 2].map(|()| Tmux::start(&world));
    let shell_modes = second.modes();
    first.enter("airlock run --name s sh -c 'echo up; sed -u s/^/got-/'");
    first.expect("up");
    first.key("C-z");
    first.expect("[1]+  Stopped");
    second.enter("airlock attach s --takeover");
    second.expect("up");
    second.key("C-z");
    second.enter("\x1b[?1049h\x1b[?1000h\x1b[?25lagain");
    wait_until("the terminal has switched to the alternate screen", || {
        second.modes().contains("alternate_on=1")
    });
    world.outside("airlock session kill s").ok();
    wait_until("the client reports the kill", || second.screen().contains("airlock: the session was killed"));
    assert_eq!(second.modes(), shell_modes);
}

#[test]
fn the_detach_key_works_even_if_the_program_reads_no_input() {
    let world = World::new(User::Unprivileged);
    let tmux = Tmux::start(&world);
    tmux.enter("airlock run sh -c 'stty raw -echo; echo up; sleep 600'");
    tmux.expect("up");
    world.write("paste", &"x".repeat(100_000));
    tmux.command(&["load-buffer", "paste", ";", "paste-buffer"]);
    tmux.detach();
}
