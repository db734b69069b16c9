//! One failure in the daemon at a time: a panic, too few file descriptors, or the death of its helper.

use std::process::Command;

use airlock_actors::supervision::Role;
use airlock_actors::supervision::spec::STOP_ORDER;
use serde_json::json;

use super::injection::starve;
use super::testbed::Ground;
use super::workload::{Job, Kind};
use crate::harness::{McpClient, RunExt, User, World, descendants, isolated, wait_until};

/// At a roost that is not there.
const ENROL: &str = r#"airlock wing start; cd ~/.airlock
    printf '{"version":1,"url":"http://localhost:9","name":"a","local_owner":"%s","user":"a@a","org":null,
        "is_built_in":false,"token":"t","roots":[]}' $(sed -n 's/^id: //p' local-owner.yaml) >enrolment.json
    airlock wing start"#;

#[test]
fn nothing_is_left_or_lost_after_a_panic_in_each_kind_of_actor() {
    isolated("", || {
        let ground = Ground::new(User::Root);
        let world = &ground.world;
        for role in STOP_ORDER.into_iter().chain([Role::Root]) {
            let name = format!("{role:?}");
            world.outside("airlock daemon start").ok();
            let mut client = (role == Role::AgentRun).then(|| McpClient::connect(world, &[]));
            // The first call opens the log of calls, which stays open.
            client.iter_mut().for_each(|client| _ = client.call("terminal_list", json!({})));
            let descriptors = world.daemon_fd_count();
            if role == Role::Uplink {
                world.outside(ENROL).ok();
            }
            let kind = match role {
                Role::Terminal => Kind::Kept,
                Role::Scratch => Kind::Bubblewrap,
                Role::Cgroup => Kind::Limited,
                Role::AgentState => Kind::Agent,
                _ => Kind::Stalled,
            };
            let job = Job::start(&ground, kind);
            if role == Role::Connection {
                // The oldest connection gets the panic. That of the command which asks for it could end first.
                wait_until("the job is connected", || world.daemon_status()["sessions"] == 1);
            }
            if let Some(mut client) = client {
                client.call("agent_run", json!({"agent": "scripted", "prompt": "sleep 100"}));
            }
            wait_until(&format!("a {name} has panicked"), || {
                let panics = ground.panics();
                let is_sent = !world.airlock(&["daemon", "panic", &name]).run().stderr.contains("is running");
                if is_sent {
                    wait_until("the panic is in the log", || ground.panics() > panics);
                }
                is_sent
            });
            job.finish(&ground, false);
            wait_until("a session runs again", || world.inside("true").status == 0);
            world.outside("rm -f ~/.airlock/enrolment.json; airlock daemon start").ok();
            ground.assert_idle(descriptors);
        }
        assert!(ground.assert_clean() > STOP_ORDER.len());
    });
}

#[test]
fn a_folder_is_removed_once_there_are_descriptors_again() {
    isolated("", || {
        let ground = Ground::new(User::Unprivileged);
        let job = Job::start(&ground, Kind::Tools);
        let files = || ground.world.outside("find ~/.airlock/tool-state -mindepth 1").stdout;
        wait_until("the tool has state", || files().contains("/file"));
        let starved = starve(&ground, ground.world.daemon_pid(), 3);
        job.finish(&ground, false);
        assert!(files().contains("/file"));
        drop(starved);
        wait_until("it is removed", || files().is_empty());
    });
}

#[test]
fn an_agents_state_that_cannot_be_saved_for_lack_of_descriptors_is_saved_by_the_next_daemon() {
    isolated("", || {
        let ground = Ground::new(User::Unprivileged);
        Job::start(&ground, Kind::Tools).finish(&ground, true);
        let job = Job::start(&ground, Kind::Agent);
        let notes = |folder: &str| {
            ground.world.outside(&format!("find {folder} -name notes -exec cat {{}} +")).stdout
        };
        wait_until("the agent has worked", || notes("~/.airlock/stand-ins").contains("work"));
        let starved = starve(&ground, ground.world.daemon_pid(), 3);
        job.finish(&ground, false);
        drop(starved);
        let folder = ground.unsaved.lock().unwrap().pop_first().unwrap();
        assert!(notes(&folder).contains("work"));
        ground.world.outside("airlock daemon restart").ok();
        wait_until("it is saved", || {
            notes("~/.airlock/layers").contains("work") && notes("~/.airlock/stand-ins").is_empty()
        });
        assert_eq!(ground.assert_clean(), 2);
    });
}

#[test]
fn a_launch_does_not_hang_on_a_helper_that_dies_between_its_fork_and_its_answer() {
    let world = World::new(User::Unprivileged);
    world.inside("true").ok();
    let helper = descendants(world.daemon_pid())[0];
    let mut strace = Command::new("strace");
    let _tracer =
        strace.args(["-e", "inject=sendmsg:error=EIO:signal=KILL", "-p", &helper.to_string()]).background();
    let status = format!("/proc/{helper}/status");
    let is_attached =
        || std::fs::read_to_string(&status).map_or(true, |status| !status.contains("TracerPid:\t0"));
    wait_until("strace is attached", is_attached);
    wait_until("the helper is dead", || {
        world.sandbox(&[], "true").background().wait();
        !world.events("actor.restart").is_empty()
    });
    world.sandbox(&[], "true").background().wait().ok();
}
