//! One failure in the daemon at a time: a panic, too few file descriptors, or the death of its helper.

use std::process::Command;

use airlock_actors::supervision::Role;
use airlock_actors::supervision::spec::STOP_ORDER;
use serde_json::json;

use super::injection::limit_descriptors;
use super::testbed::Testbed;
use super::workload::{Workload, WorkloadKind};
use crate::harness::{McpClient, RunExt, User, World, descendants, isolated, wait_until};

/// Enrols the wing at a roost that is not running, which is enough to start the `Uplink` actor.
const ENROL: &str = r#"airlock wing start; cd ~/.airlock
    printf '{"version":1,"url":"http://localhost:9","name":"a","local_owner":"%s","user":"a@a","org":null,
        "is_built_in":false,"token":"t","roots":[]}' $(sed -n 's/^id: //p' local-owner.yaml) >enrolment.json
    airlock wing start"#;

#[test]
fn a_panic_in_any_actor_leaks_no_resource_and_loses_no_record() {
    isolated("", || {
        let world = World::new(User::Root);
        world.node_modules();
        let testbed = Testbed::with_world(world);
        let world = &testbed.world;
        for role in STOP_ORDER.into_iter().chain([Role::Root]) {
            let name = format!("{role:?}");
            world.outside("airlock daemon start").ok();
            let mut client = (role == Role::AgentRun).then(|| McpClient::connect(world, &[]));
            // The first call opens the MCP audit log, whose descriptor stays open.
            if let Some(client) = &mut client {
                client.call("terminal_list", json!({}));
            }
            let descriptors = world.daemon_fd_count();
            if role == Role::Uplink {
                world.outside(ENROL).ok();
            }
            let kind = match role {
                Role::Terminal => WorkloadKind::Kept,
                Role::Scratch => WorkloadKind::Bubblewrap,
                Role::Cgroup => WorkloadKind::Limited,
                Role::AgentState => WorkloadKind::Agent,
                Role::Containers => WorkloadKind::Containers,
                _ => WorkloadKind::Stalled,
            };
            let workload = Workload::start(&testbed, kind);
            if role == Role::Connection {
                // `daemon panic` picks the oldest connection. That must be the workload's, because the command's own
                // connection could close before it panics.
                wait_until("the workload is connected", || world.daemon_status()["sessions"] == 1);
            }
            if let Some(mut client) = client {
                client.call("agent_run", json!({"agent": "scripted", "prompt": "sleep 100"}));
            }
            wait_until(&format!("a {name} has panicked"), || {
                let panics = testbed.count_panics();
                let is_sent = !world.airlock(&["daemon", "panic", &name]).run().stderr.contains("is running");
                if is_sent {
                    wait_until("the panic is in the log", || testbed.count_panics() > panics);
                }
                is_sent
            });
            workload.finish(&testbed);
            wait_until("a session runs again", || world.inside("true").status == 0);
            world.outside("rm -f ~/.airlock/enrolment.json; airlock daemon start").ok();
            testbed.assert_idle(descriptors);
        }
        assert!(testbed.assert_clean() > STOP_ORDER.len());
    });
}

#[test]
fn a_sessions_folder_is_removed_once_descriptors_are_available_again() {
    isolated("", || {
        let testbed = Testbed::new(User::Unprivileged);
        let workload = Workload::start(&testbed, WorkloadKind::Tools);
        let files = || testbed.world.outside("find ~/.airlock/tool-state -mindepth 1").stdout;
        wait_until("the tool has state", || files().contains("/file"));
        let limit = limit_descriptors(&testbed, testbed.world.daemon_pid(), 3);
        workload.finish(&testbed);
        assert!(files().contains("/file"));
        drop(limit);
        wait_until("the tool's state is removed", || files().is_empty());
    });
}

#[test]
fn state_that_cannot_be_saved_for_lack_of_descriptors_is_saved_by_the_next_daemon() {
    isolated("", || {
        let testbed = Testbed::new(User::Unprivileged);
        Workload::start(&testbed, WorkloadKind::Tools).finish_successfully(&testbed);
        let workload = Workload::start(&testbed, WorkloadKind::Agent);
        let notes = |folder: &str| {
            testbed.world.outside(&format!("find {folder} -name notes -exec cat {{}} +")).stdout
        };
        wait_until("the agent has written its notes", || notes("~/.airlock/stand-ins").contains("work"));
        let limit = limit_descriptors(&testbed, testbed.world.daemon_pid(), 3);
        workload.finish(&testbed);
        drop(limit);
        let folder = testbed.unsaved.lock().unwrap().pop_first().unwrap();
        assert!(notes(&folder).contains("work"));
        testbed.world.outside("airlock daemon restart").ok();
        wait_until("the notes are saved", || {
            notes("~/.airlock/layers").contains("work") && notes("~/.airlock/stand-ins").is_empty()
        });
        assert_eq!(testbed.assert_clean(), 2);
    });
}

#[test]
fn a_launch_does_not_hang_if_the_helper_dies_before_it_responds() {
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
