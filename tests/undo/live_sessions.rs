//! Checkpoints and undo while a session runs, and the summary when it ends.

use crate::harness::{RunExt, Tmux, User, World, wait_until};
use crate::writes::BACKENDS;

#[test]
fn each_prompt_makes_a_checkpoint_and_the_end_of_an_agent_is_summed_up() {
    let world = World::new(User::Unprivileged);
    world.outside(super::REPOSITORY).ok();
    world.user_policy("network: {agent_login: file}");
    let tmux = Tmux::start(&world);
    tmux.enter("airlock run --profile claude -- env PS1='agent$ ' bash --norc");
    for (turn, prompt) in ["echo 1 >first", "echo 2 >second; rm notes", "git status", ""].iter().enumerate() {
        tmux.expect_prompt("agent$");
        tmux.enter(&if prompt.is_empty() { String::new() } else { format!("{prompt}; echo turn-{turn}") });
        tmux.expect(&format!("turn-{}", turn.min(2)));
    }
    assert_eq!(world.json(&["checkpoint", "--list"]).as_array().unwrap().len(), 3);
    world.undo("--to last").ok();
    assert_eq!(world.changes(&[]), ["added first"]);
    world.undo("--to last").ok();
    assert!(world.changes(&[]).is_empty());

    tmux.enter("clear; echo 3 >>src/main.c; git commit -qam three; rm notes; echo {} >.mcp.json; exit");
    tmux.expect("  to undo them:        airlock undo ");
    let screen = tmux.screen();
    assert!(screen.contains(": 1 file modified, 1 deleted, 1 commit\n"), "{screen}");
    assert!(screen.contains("changes are held for you to review: .mcp.json"), "{screen}");

    tmux.enter("clear; airlock run touch quiet; airlock run --profile claude true; echo done-$?");
    tmux.expect("done-0");
    assert!(!tmux.screen().contains("airlock diff"), "{}", tmux.screen());
}

#[test]
fn a_file_that_stays_open_goes_back_to_its_state_at_the_checkpoint() {
    for world in World::each() {
        for backend in BACKENDS {
            let mut shell = world.shell(&backend);
            shell.send("exec 3>>log");
            shell.eval("echo one >&3; airlock checkpoint; echo two >&3");
            world.undo("--to 1").ok();
            shell.eval("echo three >&3");
            assert_eq!(world.read("log"), "one\nthree\n");
            world.undo("--to 1").ok();
            assert_eq!(world.read("log"), "one\n");
            assert_eq!(shell.finish().stderr, "");
            world.undo("").ok();
            assert_eq!(world.outside("ls").ok(), "");
        }
    }
}

/// Removes 300 files, waits for the first to come back, and prints how many there are then.
const OBSERVER: &str = r#"
import os
for number in range(300):
    os.unlink(f"f{number:03}")
print("ready", flush=True)
while not os.path.exists("f000"):
    pass
print(len(os.listdir(".")), flush=True)
"#;

#[test]
fn a_running_session_is_paused_for_the_whole_undo() {
    for world in World::each() {
        world.write("../observer.py", OBSERVER);
        world.outside("seq -f f%03g 0 299 | xargs touch").ok();
        for backend in BACKENDS {
            let mut session = world.sandbox(&backend, "python3 ~/observer.py & wait").background();
            assert_eq!(session.read_line(), "ready");
            world.undo("").ok();
            assert_eq!(session.read_line(), "300");
            session.finish().ok();
        }
    }
}

#[test]
fn a_pause_leaves_the_sessions_job_control_as_it_was() {
    let world = World::new(User::Unprivileged);
    let tmux = Tmux::start(&world);
    tmux.enter("airlock run -- env PS1='inner$ ' bash --norc");
    tmux.expect_prompt("inner$");
    tmux.enter("sleep 1000 & kill -STOP $!; touch file; echo started; cat");
    tmux.expect("started");
    wait_until("the file is listed", || world.changes(&[]) == ["added file"]);
    world.undo("").ok();
    tmux.enter("echo typed");
    wait_until("cat repeats the line", || tmux.screen().matches("echo typed").count() == 2);
    tmux.key("C-d");
    tmux.enter("clear; echo state-$(cut -d' ' -f3 /proc/$!/stat)-$(jobs | wc -l)");
    tmux.expect("state-T-1");
}
