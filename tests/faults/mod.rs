//! A seeded campaign of faults, after which nothing may be left or lost.
//!
//! `AIRLOCK_CAMPAIGN_SESSIONS` sets how many sessions each user starts, and `AIRLOCK_CAMPAIGN_SEED` the seed. That fixes
//! what is done, but not how far a session has come when a fault meets it.

mod fault;
mod ground;
mod job;
mod mutation;

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use airlock_actors::supervision::Role;
use airlock_actors::supervision::spec::STOP_ORDER;
use fastrand::Rng;
use serde_json::json;

use self::fault::Fault;
use self::ground::Ground;
use self::job::{Job, Kind};
use crate::harness::{Mcp, RunExt, User, World, descendants, isolated, wait_until};

const WAVE: usize = 4;
/// At a roost that is not there.
const ENROL: &str = r#"airlock wing start; cd ~/.airlock
    printf '{"version":1,"url":"http://localhost:9","name":"a","local_owner":"%s","user":"a@a","org":null,
        "is_built_in":false,"token":"t","roots":[]}' $(sed -n 's/^id: //p' local-owner.yaml) >enrolment.json
    airlock wing start"#;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(format!("AIRLOCK_CAMPAIGN_{name}")).map_or(default, |text| text.parse().unwrap())
}

/// Starts half of some sessions, strikes, starts the rest, and sees them all to their ends.
fn wave(ground: &Ground, random: &mut Rng, fault: Fault) {
    let start = |random: &mut Rng| {
        let jobs = [(); WAVE / 2].map(|()| Job::start(ground, random.choice(Kind::ALL).unwrap()));
        std::thread::sleep(Duration::from_millis(random.u64(..120)));
        jobs
    };
    let mut early = start(random);
    let harm = fault.strike(ground, &mut random.fork(), &mut early);
    let late = start(random);
    drop(harm);
    early.into_iter().chain(late).for_each(|job| job.finish(ground, fault.is_harmless()));
}

fn campaign(user: User) {
    let (waves, seed) = (setting("SESSIONS", 128) as usize / WAVE, setting("SEED", 1));
    let (ground, mut random) = (Ground::new(user), Rng::with_seed(seed + u64::from(user.id())));
    let mut struck = BTreeMap::new();
    let mut run = |faults: &[Fault], waves: usize| {
        for fault in faults.iter().cycle().take(waves) {
            *struck.entry(*fault).or_insert(0) += 1;
            wave(&ground, &mut random, *fault);
        }
    };
    run(&Fault::ALL, waves / 2);

    // One daemon must live through all the rest, and not grow.
    ground.world.outside("airlock daemon restart --force").ok();
    let (daemon, descriptors) = (ground.world.daemon_pid(), ground.world.descriptors());
    run(&Fault::ALL[..Fault::SURVIVABLE], waves / 4);
    let early = ground.daemons_memory();
    run(&Fault::ALL[..Fault::SURVIVABLE], waves - waves / 2 - waves / 4);
    ground.assert_idle(descriptors);
    let late = ground.daemons_memory();
    assert_eq!(ground.world.daemon_pid(), daemon);
    let started = ground.assert_clean();
    eprintln!(
        "{user:?}: {} launches, {started} started, {struck:?}, {} left unsaved state; the daemon held {early} KiB, then {late}",
        waves * WAVE,
        ground.unsaved.lock().unwrap().len()
    );
    // A short campaign ends before the daemon has met every kind of session.
    let slack = if waves < 1000 { 2048 } else { 0 };
    assert!(started > waves * WAVE / 2 && late < early + early / 4 + slack);
}

#[test]
fn nothing_is_left_or_lost_after_a_campaign_of_faults() {
    std::thread::scope(|scope| {
        for user in User::BOTH {
            scope.spawn(move || isolated("", || campaign(user)));
        }
    });
}

#[test]
fn nothing_is_left_or_lost_after_a_panic_in_each_kind_of_actor() {
    isolated("", || {
        let ground = Ground::new(User::Root);
        let world = &ground.world;
        for role in STOP_ORDER.into_iter().chain([Role::Root]) {
            let name = format!("{role:?}");
            world.outside("airlock daemon start").ok();
            let mut client = (role == Role::AgentRun).then(|| Mcp::connect(world, &[]));
            // The first call opens the log of calls, which stays open.
            client.iter_mut().for_each(|client| _ = client.call("terminal_list", json!({})));
            let descriptors = world.descriptors();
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
                wait_until("the job is connected", || world.status()["sessions"] == 1);
            }
            if let Some(mut client) = client {
                client.call("agent_run", json!({"agent": "scripted", "prompt": "sleep 100"}));
            }
            wait_until(&format!("a {name} has panicked"), || {
                let panics = ground.panics();
                let is_sent = !world.airlock(&["daemon", "panic", &name]).run().err.contains("is running");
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
        let files = || ground.world.outside("find ~/.airlock/tool-state -mindepth 1").out;
        wait_until("the tool has state", || files().contains("/file"));
        let starved = fault::starve(&ground, ground.world.daemon_pid(), 3);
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
        let notes =
            |folder: &str| ground.world.outside(&format!("find {folder} -name notes -exec cat {{}} +")).out;
        wait_until("the agent has worked", || notes("~/.airlock/stand-ins").contains("work"));
        let starved = fault::starve(&ground, ground.world.daemon_pid(), 3);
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
