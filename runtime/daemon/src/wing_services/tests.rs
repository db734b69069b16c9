//! Tests of the actors in a real supervisor tree, including their restarts.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use airlock_actors::supervision::{Reason, Role, TreeView};
use airlock_actors::{Config, Daemon, HELPER_ARGUMENT, Principal, Stopwatch};
use airlock_base::{AbsPath, StateDir};
use airlock_control::caller::Caller;
use airlock_control::uplink::UplinkConfig;
use airlock_remote::passkeys::{PasskeySelector, Passkeys};
use tempfile::TempDir;
use tokio::sync::oneshot;

use super::WingServices;
use super::access_policy::ReloadError;
use super::agent_runs::{QueuedTurn, Run, RunConfig, RunError};
use super::passkey_gate::{GateError, PeerIdentity, SignIn};
use super::quota::{QuotaError, Slot};
use super::uplink::UplinkTarget;
use crate::access::{AccessPolicy, Bounds, Rights};

const HOUR: Duration = Duration::from_secs(3600);
const TIMEOUT: Duration = Duration::from_secs(30);

/// The daemon starts its sandbox helper by running its own program with [`HELPER_ARGUMENT`]. The test harness takes
/// that argument for a filter, and runs this function, which then idles as the helper would.
#[test]
#[allow(non_snake_case)]
fn act_as__helper() {
    if std::env::args().any(|argument| argument == HELPER_ARGUMENT) {
        std::io::stdin().read_to_end(&mut Vec::new()).ok();
    }
}

struct TestDaemon {
    services: WingServices,
    _folder: TempDir,
}

impl TestDaemon {
    async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::at(AbsPath::from_root(folder.path()).join("state")).unwrap();
        state.prepare().unwrap();
        let config = Config {
            state_dir: state.path.clone(),
            owns_state_dir: Arc::new(|| true),
            scratch_folder: AbsPath::from_root(folder.path()).join("sockets"),
            idle_exit: None,
            max_log_size: 1 << 20,
            newest_landlock: u32::MAX,
        };
        let daemon = Daemon::start(config).await.unwrap();
        let policy = AccessPolicy::read(&state).map(Arc::new);
        Self { services: WingServices::start(&daemon, &state, policy).await.unwrap(), _folder: folder }
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.services.state.path.join(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.services.state.path.join(name)).unwrap_or_default()
    }

    /// The labels of the live actors that have `role`.
    fn labels(&self, role: Role) -> Vec<String> {
        fn collect(tree: TreeView, role: Role, labels: &mut Vec<String>) {
            if tree.role == role {
                labels.push(tree.label);
            }
            tree.children.into_iter().for_each(|child| collect(child, role, labels));
        }
        let mut labels = Vec::new();
        collect(self.services.daemon.root().view(), role, &mut labels);
        labels
    }

    /// Makes an actor panic, and waits until it has been restarted.
    async fn crash(&self, role: Role) {
        assert!(self.services.daemon.root().inject_panic(role));
        wait_until(|| self.read("audit.log").contains("actor.restart")).await;
    }

    async fn stop(self) {
        let root = self.services.daemon.root();
        assert_eq!(root.reason(), None);
        root.stop(Reason::DaemonStopped);
        root.done().await;
    }
}

async fn wait_until(condition: impl Fn() -> bool) {
    let poll = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(TIMEOUT, poll).await.expect("the condition never became true");
}

mod access_policy {
    use super::*;

    #[tokio::test]
    async fn a_reload_is_recorded_and_an_invalid_policy_changes_nothing() {
        let test = TestDaemon::start().await;
        let access = &test.services.access;
        let next_reload = access.next_reload();
        test.write("wing.yaml", "allow_unsandboxed: true");
        access.reload().await.unwrap();
        next_reload.await;
        assert!(test.read("audit.log").contains("access.reload"));

        test.write("wing.yaml", "allow_unsandboxed: maybe");
        assert!(matches!(access.reload().await, Err(ReloadError::Invalid(_))));
        assert!(test.read("audit.log").contains("access.error"));
        assert!(access.current().unwrap().wing.allow_unsandboxed);
        test.stop().await;
    }

    #[tokio::test]
    async fn a_restart_keeps_the_quota_and_does_not_read_the_files() {
        let test = TestDaemon::start().await;
        let access = &test.services.access;
        let rights = Rights {
            principal: Principal { name: "a".into(), owner: None },
            grants: [].into(),
            bounds: Bounds { max_sessions: Some(1), max_spawns_per_hour: Some(1) },
            member: None,
        };
        let slot = access.reserve_slot(&rights, None).await.unwrap().unwrap();
        test.write("wing.yaml", "allow_unsandboxed: true");
        test.crash(Role::AccessPolicy).await;

        assert!(!access.current().unwrap().wing.allow_unsandboxed);
        assert!(matches!(access.reserve_slot(&rights, None).await, Ok(Err(QuotaError::Sessions { .. }))));
        drop(slot);
        assert!(matches!(access.reserve_slot(&rights, None).await, Ok(Err(QuotaError::Spawns { .. }))));
        access.reload().await.unwrap();
        assert!(access.current().unwrap().wing.allow_unsandboxed);
        test.stop().await;
    }
}

mod passkey_gate {
    use super::*;

    fn peer(user: &str, key: &str) -> PeerIdentity {
        PeerIdentity { user: user.into(), key: key.into(), is_agent: false }
    }

    async fn locked_daemon() -> TestDaemon {
        let test = TestDaemon::start().await;
        // The first release wrote this file, and every later one must read it.
        test.write("passkeys.json", include_str!("passkeys-1.json"));
        test
    }

    async fn sign_in_ann(test: &TestDaemon) {
        let passkeys = test.services.gate.reload().await.unwrap();
        let sign_in = SignIn {
            passkey: passkeys.keys[0].fingerprint.clone(),
            locked_since: passkeys.locked_since.clone(),
            age: Stopwatch::start(),
        };
        test.services.gate.sign_in(&peer("ann", "a"), &sign_in).await.unwrap();
        assert!(admits_ann(test));
    }

    fn admits_ann(test: &TestDaemon) -> bool {
        test.services.gate.admits(&peer("ann", "a"), HOUR).unwrap()
    }

    #[tokio::test]
    async fn a_sign_in_admits_one_user_with_one_key_until_it_expires() {
        let test = locked_daemon().await;
        let gate = &test.services.gate;
        sign_in_ann(&test).await;
        for other in [peer("ann", "b"), peer("bob", "a"), PeerIdentity { is_agent: true, ..peer("ann", "a") }]
        {
            assert!(!gate.admits(&other, HOUR).unwrap(), "{other:?}");
        }
        assert!(!gate.admits(&peer("ann", "a"), Duration::ZERO).unwrap());
        gate.expire_sign_ins(Duration::ZERO).await.unwrap();
        assert!(!admits_ann(&test));
        test.stop().await;
    }

    #[tokio::test]
    async fn a_sign_out_a_lock_a_restart_and_a_revocation_each_end_a_sign_in() {
        let test = locked_daemon().await;
        let WingServices { gate, state, .. } = &test.services;
        sign_in_ann(&test).await;
        gate.sign_out(&peer("ann", "a")).await.unwrap();
        assert!(!admits_ann(&test));

        sign_in_ann(&test).await;
        Passkeys::update(state, Passkeys::lock).unwrap();
        gate.reload().await.unwrap();
        assert!(!admits_ann(&test));

        sign_in_ann(&test).await;
        test.crash(Role::PasskeyGate).await;
        assert!(!admits_ann(&test));

        sign_in_ann(&test).await;
        Passkeys::update(state, |passkeys| passkeys.revoke(&PasskeySelector::All)).unwrap();
        gate.reload().await.unwrap();
        assert!(!admits_ann(&test));
        test.stop().await;
    }

    #[tokio::test]
    async fn nobody_is_admitted_while_the_passkeys_are_unread_or_damaged() {
        let test = locked_daemon().await;
        let gate = &test.services.gate;
        assert!(matches!(gate.admits(&peer("ann", "a"), HOUR), Err(GateError::NotLoaded)));
        sign_in_ann(&test).await;
        for damaged in
            ["", "{}", r#"{"version": 1, "keys": []}"#, r#"{"version": 2, "locked_since": null, "keys": []}"#]
        {
            test.write("passkeys.json", damaged);
            assert!(gate.reload().await.is_err(), "{damaged}");
            assert!(
                matches!(gate.admits(&peer("ann", "a"), HOUR), Err(GateError::Unreadable(_))),
                "{damaged}"
            );
        }
        test.stop().await;
    }
}

mod uplink {
    use rustix::process::{Pid, Signal, kill_process, test_kill_process};

    use super::*;

    const ROOST: &str = "https://roost.test";

    /// Starts an uplink whose program only appends its pid to a file and waits.
    async fn start_uplink() -> TestDaemon {
        let test = TestDaemon::start().await;
        let state = &test.services.state;
        let program = state.path.join("uplink");
        test.write("uplink", &format!("#!/bin/sh\necho $$ >>'{}/pids'\nexec /bin/cat\n", state.path));
        std::fs::set_permissions(&program, std::fs::Permissions::from_mode(0o700)).unwrap();
        let caller = Caller::this_process(state, None, false).unwrap();
        let config = UplinkConfig { program, state: state.path.clone(), caller };
        test.services
            .uplink
            .set_target(Some(UplinkTarget { roost_url: ROOST.into(), config }))
            .await
            .unwrap();
        test
    }

    /// Waits until the program has been started `count` times, and returns the latest pid.
    async fn nth_process(test: &TestDaemon, count: usize) -> Pid {
        wait_until(|| test.read("pids").matches('\n').count() == count).await;
        Pid::from_raw(test.read("pids").lines().last().unwrap().parse().unwrap()).unwrap()
    }

    #[tokio::test]
    async fn the_process_is_restarted_until_the_target_is_removed() {
        let test = start_uplink().await;
        let uplink = &test.services.uplink;
        kill_process(nth_process(&test, 1).await, Signal::KILL).unwrap();
        wait_until(|| uplink.status().is_some_and(|status| status.error.is_some())).await;
        assert_eq!(test.labels(Role::Uplink), [ROOST]);

        let second = nth_process(&test, 2).await;
        uplink.set_target(None).await.unwrap();
        assert!(test_kill_process(second).is_err());
        assert!(test.labels(Role::Uplink).is_empty());
        assert_eq!(uplink.status(), None);
        test.stop().await;
    }

    #[tokio::test]
    async fn a_restart_of_the_supervisor_leaves_exactly_one_uplink() {
        let test = start_uplink().await;
        let first = nth_process(&test, 1).await;
        test.crash(Role::UplinkSupervisor).await;
        let second = nth_process(&test, 2).await;
        assert!(test_kill_process(first).is_err());
        assert_eq!(test.labels(Role::Uplink), [ROOST]);
        test.stop().await;
        assert!(test_kill_process(second).is_err());
    }

    #[tokio::test]
    async fn a_failed_uplink_actor_ends_its_process_and_is_reported() {
        let test = start_uplink().await;
        let process = nth_process(&test, 1).await;
        assert!(test.services.daemon.root().inject_panic(Role::Uplink));
        wait_until(|| test.services.uplink.status().is_some_and(|status| status.error.is_some())).await;
        assert!(test_kill_process(process).is_err());
        assert!(test.labels(Role::Uplink).is_empty());
        test.stop().await;
    }
}

mod agent_runs {
    use serde_json::json;

    use super::*;

    async fn finished_run(test: &TestDaemon) -> Arc<Run> {
        let config = RunConfig { agent: "a".into(), cwd: None, model: None, timeout: None };
        let run =
            Run::new(serde_json::from_value(json!("run1")).unwrap(), config, Some("ann".into()), true, false);
        test.services.runs.add_completed(run).await
    }

    /// A turn whose launch waits until the returned sender is dropped, and then fails.
    fn blocked_turn(slot: &Arc<Slot>) -> (QueuedTurn, oneshot::Sender<()>) {
        let (release, released) = oneshot::channel::<()>();
        let turn = QueuedTurn {
            slot: slot.clone(),
            launch: Box::new(|_| Box::pin(async { Err(released.await.unwrap_err().into()) })),
        };
        (turn, release)
    }

    /// Starts one turn and queues another. The first one does not end until the returned sender is dropped.
    async fn steer_twice(test: &TestDaemon, run: &Arc<Run>, slot: &Arc<Slot>) -> oneshot::Sender<()> {
        let (first, release) = blocked_turn(slot);
        test.services.runs.steer(run, first).await.unwrap();
        test.services.runs.steer(run, blocked_turn(slot).0).await.unwrap();
        assert_eq!(json!([run.status()["state"], run.status()["waiting_prompts"]]), json!(["running", 1]));
        assert_eq!(test.labels(Role::AgentRun), ["run1"]);
        release
    }

    async fn assert_ends_as(test: &TestDaemon, run: &Run, slot: &Arc<Slot>, state: &str) {
        tokio::time::timeout(TIMEOUT, run.finished()).await.unwrap();
        assert_eq!(json!([run.status()["state"], run.status()["waiting_prompts"]]), json!([state, 0]));
        assert_eq!(Arc::strong_count(slot), 1);
        wait_until(|| test.labels(Role::AgentRun).is_empty()).await;
    }

    #[tokio::test]
    async fn a_failure_a_stop_and_a_panic_each_drop_the_queue_and_release_the_slot() {
        let test = TestDaemon::start().await;
        let run = finished_run(&test).await;
        let slot = Arc::new(Slot);

        drop(steer_twice(&test, &run, &slot).await);
        assert_ends_as(&test, &run, &slot, "failed").await;

        let _blocked = steer_twice(&test, &run, &slot).await;
        test.services.runs.stop(&run).await.unwrap();
        assert_ends_as(&test, &run, &slot, "stopped").await;

        let _blocked = steer_twice(&test, &run, &slot).await;
        assert!(test.services.daemon.root().inject_panic(Role::AgentRun));
        assert_ends_as(&test, &run, &slot, "failed").await;
        assert_eq!(run.status()["turns"], 3);
        test.stop().await;
    }

    #[tokio::test]
    async fn only_its_owner_finds_a_run_and_its_queue_is_bounded() {
        let test = TestDaemon::start().await;
        let runs = &test.services.runs;
        let run = finished_run(&test).await;
        assert!(runs.find("run1", &Some("ann".into())).await.unwrap().is_some());
        assert!(runs.find("run1", &None).await.unwrap().is_none());

        let slot = Arc::new(Slot);
        let release = steer_twice(&test, &run, &slot).await;
        while run.has_queue_space() {
            runs.steer(&run, blocked_turn(&slot).0).await.unwrap();
        }
        assert_eq!(run.status()["waiting_prompts"], 16);
        assert!(matches!(runs.steer(&run, blocked_turn(&slot).0).await, Err(RunError::QueueFull)));
        drop(release);
        test.stop().await;
    }
}
