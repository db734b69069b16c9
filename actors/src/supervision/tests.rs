//! The supervisor on a paused clock, with test workers that record when they finish.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Role::*;
use super::spec::{STOP_ORDER, TERMINATION_GRACE};
use super::*;

const ROLES: [Role; 10] =
    [Root, AuditSink, SessionRegistry, Session, SecretStore, ToolSocket, Proxy, Child, Exec, Redactor];

// Indexes into `ROLES`, because a const parameter cannot be a `Role`.
const ROOT: usize = 0;
const AUDIT_SINK: usize = 1;
const SESSION_REGISTRY: usize = 2;
const SESSION: usize = 3;
const SECRET_STORE: usize = 4;
const TOOL_SOCKET: usize = 5;
const PROXY: usize = 6;
const CHILD: usize = 7;
const EXEC: usize = 8;
const REDACTOR: usize = 9;

/// The owner and the role of each worker that has finished, in order.
#[derive(Clone, Default)]
struct FinishLog(Arc<Mutex<Vec<(&'static str, Role)>>>);

impl FinishLog {
    fn order(&self, owner: &str) -> Vec<Role> {
        self.0.lock().unwrap().iter().filter(|entry| entry.0 == owner).map(|entry| entry.1).collect()
    }
}

struct TestWorker<const N: usize> {
    owner: &'static str,
    finish_log: FinishLog,
    finish_delay: Duration,
}

impl<const N: usize> Worker for TestWorker<N> {
    type Message = ();
    const ROLE: Role = ROLES[N];

    async fn restart(&mut self, this: &Arc<Node>, _: Role, _: &str) -> Result<(), ActorError> {
        add::<AUDIT_SINK>(this, "restarted", &self.finish_log, Duration::ZERO).await;
        Ok(())
    }

    async fn finish(self, _: &Node, _: &Reason) {
        sleep(self.finish_delay).await;
        self.finish_log.0.lock().unwrap().push((self.owner, Self::ROLE));
    }
}

async fn add<const N: usize>(
    parent: &Arc<Node>,
    owner: &'static str,
    finish_log: &FinishLog,
    finish_delay: Duration,
) -> Arc<Node> {
    let worker = TestWorker::<N> { owner, finish_log: finish_log.clone(), finish_delay };
    start(parent, owner, |_| Ok(worker)).await.unwrap().node().clone()
}

struct Tree {
    finish_log: FinishLog,
    root: Arc<Node>,
    first: Arc<Node>,
    first_exec: Arc<Node>,
    second: Arc<Node>,
}

/// Two sessions with an exec each. Earlier roles are slower to stop, so only waiting keeps the order.
async fn tree() -> Tree {
    let finish_log = FinishLog::default();
    let ms = Duration::from_millis;
    let root = TestWorker::<ROOT> { owner: "daemon", finish_log: finish_log.clone(), finish_delay: ms(0) };
    let root = start_root(root).await.unwrap().node().clone();
    add::<AUDIT_SINK>(&root, "daemon", &finish_log, ms(0)).await;
    let registry = add::<SESSION_REGISTRY>(&root, "daemon", &finish_log, ms(0)).await;
    let mut sessions = Vec::new();
    for owner in ["first", "second"] {
        let session = add::<SESSION>(&registry, owner, &finish_log, ms(0)).await;
        add::<CHILD>(&session, owner, &finish_log, TERMINATION_GRACE).await;
        add::<SECRET_STORE>(&session, owner, &finish_log, ms(10)).await;
        add::<PROXY>(&session, owner, &finish_log, ms(20)).await;
        add::<TOOL_SOCKET>(&session, owner, &finish_log, ms(30)).await;
        let exec = add::<EXEC>(&session, owner, &finish_log, ms(0)).await;
        add::<REDACTOR>(&exec, owner, &finish_log, ms(1)).await;
        add::<CHILD>(&exec, owner, &finish_log, TERMINATION_GRACE).await;
        add::<PROXY>(&exec, owner, &finish_log, ms(20)).await;
        sessions.push((session, exec));
    }
    let [(first, first_exec), (second, _)] = <[_; 2]>::try_from(sessions).ok().unwrap();
    Tree { finish_log, root, first, first_exec, second }
}

const WHOLE_SESSION: [Role; 9] =
    [ToolSocket, Proxy, Proxy, SecretStore, Child, Child, Redactor, Exec, Session];

#[tokio::test(start_paused = true)]
async fn a_session_stops_in_the_same_order_for_every_reason_and_leaves_others_running() {
    let reasons = [Reason::Exited(0), Reason::TimedOut, Reason::Disconnected, Reason::Revoked].map(Ok);
    for ending in reasons.into_iter().chain([Session, SecretStore, ToolSocket, Proxy, Child].map(Err)) {
        let tree = tree().await;
        match ending.clone() {
            Ok(reason) => tree.first.stop(reason),
            Err(role) => assert!(tree.first.inject_panic(role)),
        }
        tree.first.done().await;
        assert_eq!(tree.finish_log.order("first"), WHOLE_SESSION, "{ending:?}");
        assert_eq!(tree.first.stopped_roles(), [ToolSocket, Proxy, SecretStore, Child, Redactor, Exec]);
        let failed = |role| Reason::Failed { role, cause: "panicked: injected fault".to_owned() };
        assert_eq!(tree.first_exec.reason(), Some(&ending.unwrap_or_else(failed)));
        sleep(TERMINATION_GRACE * 10).await;
        assert!(tree.finish_log.order("second").is_empty() && !tree.second.authority().is_cancelled());
    }
}

#[tokio::test(start_paused = true)]
async fn authority_is_revoked_at_once_and_all_processes_share_one_grace_period() {
    let tree = tree().await;
    let start = Instant::now();
    tree.first.stop(Reason::Revoked);
    assert!(tree.first_exec.authority().is_cancelled());
    tree.first.done().await;
    assert_eq!(start.elapsed().as_secs(), TERMINATION_GRACE.as_secs());
}

#[tokio::test(start_paused = true)]
async fn a_failure_inside_an_exec_ends_that_exec_alone() {
    for role in [Exec, Redactor, Proxy, Child] {
        let tree = tree().await;
        assert!(tree.first_exec.inject_panic(role));
        tree.first_exec.done().await;
        sleep(TERMINATION_GRACE * 10).await;
        assert_eq!(tree.finish_log.order("first"), [Proxy, Child, Redactor, Exec]);
        assert!(tree.first.reason().is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_task_is_its_actors_failure() {
    let tree = tree().await;
    tree.first.spawn(async { panic!("in a task") });
    tree.first.done().await;
    assert_eq!(tree.finish_log.order("first"), WHOLE_SESSION);
}

#[tokio::test(start_paused = true)]
async fn keeping_the_child_stops_everything_else() {
    let tree = tree().await;
    tree.first.stop_descendants(&Reason::Revoked, &[Child]).await;
    assert_eq!(
        tree.finish_log.order("first"),
        [ToolSocket, Proxy, Proxy, SecretStore, Child, Redactor, Exec]
    );
    assert_eq!(tree.first.view().children.iter().map(|child| child.role).collect::<Vec<_>>(), [Child]);
}

#[tokio::test(start_paused = true)]
async fn the_daemon_stops_its_sessions_first_and_its_log_last() {
    let tree = tree().await;
    tree.root.stop(Reason::DaemonStopped);
    tree.root.done().await;
    let all: Vec<Role> = tree.finish_log.0.lock().unwrap().iter().map(|entry| entry.1).collect();
    assert!(
        all.is_sorted_by_key(|role| STOP_ORDER.iter().position(|other| other == role).unwrap_or(usize::MAX))
    );
    assert_eq!(all[all.len() - 4..], [Session, SessionRegistry, AuditSink, Root]);
}

#[tokio::test(start_paused = true)]
async fn only_recent_failures_count_against_the_restart_limit() {
    for (pause, survives) in [(21, true), (1, false)] {
        let tree = tree().await;
        for _ in 0..4 {
            assert!(tree.root.reason().is_none() && tree.root.inject_panic(AuditSink));
            sleep(Duration::from_secs(pause)).await;
        }
        assert_eq!(tree.root.reason().is_none(), survives);
    }
}

#[tokio::test(start_paused = true)]
async fn an_actor_that_will_not_stop_is_killed_at_its_deadline() {
    let tree = tree().await;
    let stuck = add::<REDACTOR>(&tree.first_exec, "stuck", &tree.finish_log, Duration::from_secs(3600)).await;
    let start = Instant::now();
    tree.first.stop(Reason::Revoked);
    tree.first.done().await;
    stuck.done().await;
    assert_eq!(start.elapsed().as_secs(), (TERMINATION_GRACE + Redactor.spec().stop_timeout).as_secs());
    assert_eq!(tree.finish_log.order("first"), WHOLE_SESSION);
}

#[tokio::test(start_paused = true)]
async fn only_the_declared_parents_can_supervise_a_role() {
    let tree = tree().await;
    let worker = TestWorker::<REDACTOR> {
        owner: "stray",
        finish_log: tree.finish_log.clone(),
        finish_delay: Duration::ZERO,
    };
    assert!(start(&tree.first, "", |_| Ok(worker)).await.is_err());
}
