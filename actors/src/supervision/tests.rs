//! The supervisor on a paused clock, with test workers that record when they finish.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Role::*;
use super::spec::{STOP_ORDER, TERMINATION_GRACE};
use super::*;

const ROLES: [Role; 10] =
    [Root, AuditSink, SessionRegistry, Session, SecretStore, ToolSocket, Proxy, Child, Exec, Redactor];

#[derive(Clone, Default)]
struct Journal(Arc<Mutex<Vec<(&'static str, Role)>>>);

impl Journal {
    fn order(&self, owner: &str) -> Vec<Role> {
        self.0.lock().unwrap().iter().filter(|entry| entry.0 == owner).map(|entry| entry.1).collect()
    }
}

struct TestWorker<const N: usize> {
    owner: &'static str,
    journal: Journal,
    finish_delay: Duration,
}

impl<const N: usize> Worker for TestWorker<N> {
    type Message = ();
    const ROLE: Role = ROLES[N];

    async fn restart(&mut self, this: &Arc<Node>, _: Role, _: &str) -> Result<(), ActorError> {
        add::<1>(this, "restarted", &self.journal, Duration::ZERO).await;
        Ok(())
    }

    async fn finish(self, _: &Node, _: &Reason) {
        sleep(self.finish_delay).await;
        self.journal.0.lock().unwrap().push((self.owner, Self::ROLE));
    }
}

async fn add<const N: usize>(
    parent: &Arc<Node>,
    owner: &'static str,
    journal: &Journal,
    finish_delay: Duration,
) -> Arc<Node> {
    let worker = TestWorker::<N> { owner, journal: journal.clone(), finish_delay };
    start(parent, owner, |_| Ok(worker)).await.unwrap().node().clone()
}

struct Tree {
    journal: Journal,
    root: Arc<Node>,
    first: Arc<Node>,
    first_exec: Arc<Node>,
    second: Arc<Node>,
}

/// Two sessions with an exec each. Earlier roles are slower to stop, so only waiting keeps the order.
async fn tree() -> Tree {
    let journal = Journal::default();
    let ms = Duration::from_millis;
    let root = TestWorker::<0> { owner: "daemon", journal: journal.clone(), finish_delay: ms(0) };
    let root = start_root(root).await.unwrap().node().clone();
    add::<1>(&root, "daemon", &journal, ms(0)).await;
    let registry = add::<2>(&root, "daemon", &journal, ms(0)).await;
    let mut sessions = Vec::new();
    for owner in ["first", "second"] {
        let session = add::<3>(&registry, owner, &journal, ms(0)).await;
        add::<7>(&session, owner, &journal, TERMINATION_GRACE).await;
        add::<4>(&session, owner, &journal, ms(10)).await;
        add::<6>(&session, owner, &journal, ms(20)).await;
        add::<5>(&session, owner, &journal, ms(30)).await;
        let exec = add::<8>(&session, owner, &journal, ms(0)).await;
        add::<9>(&exec, owner, &journal, ms(1)).await;
        add::<7>(&exec, owner, &journal, TERMINATION_GRACE).await;
        add::<6>(&exec, owner, &journal, ms(20)).await;
        sessions.push((session, exec));
    }
    let [(first, first_exec), (second, _)] = <[_; 2]>::try_from(sessions).ok().unwrap();
    Tree { journal, root, first, first_exec, second }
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
        assert_eq!(tree.journal.order("first"), WHOLE_SESSION, "{ending:?}");
        assert_eq!(tree.first.stopped_roles(), [ToolSocket, Proxy, SecretStore, Child, Redactor, Exec]);
        let failed = |role| Reason::Failed { role, cause: "panicked: injected fault".to_owned() };
        assert_eq!(tree.first_exec.reason(), Some(&ending.unwrap_or_else(failed)));
        sleep(TERMINATION_GRACE * 10).await;
        assert!(tree.journal.order("second").is_empty() && !tree.second.authority().is_cancelled());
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
        assert_eq!(tree.journal.order("first"), [Proxy, Child, Redactor, Exec]);
        assert!(tree.first.reason().is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_task_is_its_actors_failure() {
    let tree = tree().await;
    tree.first.spawn(async { panic!("in a task") });
    tree.first.done().await;
    assert_eq!(tree.journal.order("first"), WHOLE_SESSION);
}

#[tokio::test(start_paused = true)]
async fn keeping_the_child_stops_everything_else() {
    let tree = tree().await;
    tree.first.stop_descendants(&Reason::Revoked, &[Child]).await;
    assert_eq!(tree.journal.order("first"), [ToolSocket, Proxy, Proxy, SecretStore, Child, Redactor, Exec]);
    assert_eq!(tree.first.view().children.iter().map(|child| child.role).collect::<Vec<_>>(), [Child]);
}

#[tokio::test(start_paused = true)]
async fn the_daemon_stops_its_sessions_first_and_its_log_last() {
    let tree = tree().await;
    tree.root.stop(Reason::DaemonStopped);
    tree.root.done().await;
    let all: Vec<Role> = tree.journal.0.lock().unwrap().iter().map(|entry| entry.1).collect();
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
    let stuck = add::<9>(&tree.first_exec, "stuck", &tree.journal, Duration::from_secs(3600)).await;
    let start = Instant::now();
    tree.first.stop(Reason::Revoked);
    tree.first.done().await;
    stuck.done().await;
    assert_eq!(start.elapsed().as_secs(), (TERMINATION_GRACE + Redactor.spec().stop_timeout).as_secs());
    assert_eq!(tree.journal.order("first"), WHOLE_SESSION);
}

#[tokio::test(start_paused = true)]
async fn only_the_declared_parents_can_supervise_a_role() {
    let tree = tree().await;
    let worker =
        TestWorker::<9> { owner: "stray", journal: tree.journal.clone(), finish_delay: Duration::ZERO };
    assert!(start(&tree.first, "", |_| Ok(worker)).await.is_err());
}
