//! The supervisor tree as data: who may supervise whom, what a failure does, and the order of stopping.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A kind of actor, and the one resource it owns.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Role {
    /// The daemon's life.
    Root,
    /// The audit log.
    AuditSink,
    /// The helper process that forks sandboxes.
    Spawner,
    /// The sandboxes that are made ahead of need.
    Spares,
    /// The daemon's one inotify instance.
    PathWatcher,
    /// The control socket.
    ControlListener,
    /// One client of the control socket.
    Connection,
    /// The access policy that is in effect, and each principal's use of its quotas.
    AccessPolicy,
    /// The registered passkeys, and the sign-ins made with them.
    PasskeyGate,
    /// The table of headless agent runs.
    AgentRunRegistry,
    /// Whether the wing connects to a roost, and the restarts of the process that does so.
    UplinkSupervisor,
    /// The pipes of a headless agent, from one turn to the next.
    AgentRun,
    /// The process that dials the roost.
    Uplink,
    /// Session ids, names and admission.
    SessionRegistry,
    /// One policy, and the token that carries its authority.
    Session,
    /// A session's secrets.
    SecretStore,
    /// One secret's timer, and its command while that runs.
    Refresher,
    /// The folder in which a session's tools keep their state.
    ToolState,
    /// The socket inside a session that serves `exec`.
    ToolSocket,
    /// One sandbox's listeners and tunnels.
    Proxy,
    /// One sandbox's namespaces, in which it protects replaced paths again.
    PathGuard,
    /// A session's pty, with its screen and history.
    Terminal,
    /// One sandbox's process tree.
    Child,
    /// A session's control group.
    Cgroup,
    /// One sandbox's folder on the host.
    Scratch,
    /// The stand-in for an agent's state folder.
    AgentState,
    /// One `airlock exec` client.
    Exec,
    /// The held-back tail of one output stream.
    Redactor,
}

/// What a supervisor does when a child of this role fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnFailure {
    /// Start another; but past `budget` failures `within` that time, end the supervisor. The failed
    /// actor's children carry on under the supervisor.
    Restart {
        /// How many restarts.
        budget: usize,
        /// In how long.
        within: Duration,
    },
    /// End the supervisor: without this child it could not keep its promises.
    EndParent,
    /// Nothing. The child's siblings go on.
    Contain,
}

/// How one role is supervised.
#[derive(Debug, Clone, Copy)]
pub struct Spec {
    /// The roles that may supervise it.
    pub parents: &'static [Role],
    /// What its failure does.
    pub on_failure: OnFailure,
    /// How long its tasks get to finish by themselves once it is told to stop.
    pub drain: Duration,
    /// How long its whole stop may take before it is killed.
    pub shutdown: Duration,
}

/// Between SIGTERM and SIGKILL.
pub const GRACE: Duration = Duration::from_secs(5);

const RESTART: OnFailure = OnFailure::Restart { budget: 3, within: Duration::from_secs(60) };

impl Role {
    /// This role's row of the table.
    pub const fn spec(self) -> Spec {
        use OnFailure::{Contain, EndParent};
        use Role::*;
        let (parents, on_failure, drain, shutdown): (&[Role], _, _, _) = match self {
            Root => (&[], EndParent, 0, 0),
            AuditSink | Spawner | Spares | PathWatcher | ControlListener => (&[Root], RESTART, 0, 5),
            Connection => (&[ControlListener], Contain, 1, 5),
            AccessPolicy | PasskeyGate | UplinkSupervisor => (&[Root], RESTART, 0, 5),
            AgentRun => (&[Root, AgentRunRegistry], Contain, 1, 5),
            Uplink => (&[Root, UplinkSupervisor], Contain, 1, 5),
            SessionRegistry | AgentRunRegistry => (&[Root], EndParent, 0, 5),
            Session => (&[SessionRegistry], Contain, 0, 10),
            Scratch => (&[Session, Exec], EndParent, 0, 60),
            SecretStore | ToolSocket | Cgroup | Terminal => (&[Session], EndParent, 0, 5),
            Refresher => (&[SecretStore], RESTART, 0, 5),
            AgentState | ToolState => (&[Session], EndParent, 0, 60),
            Exec => (&[Session], Contain, 0, 10),
            Proxy | PathGuard => (&[Session, Exec], EndParent, 0, 5),
            Child => (&[Session, Exec], EndParent, 0, GRACE.as_secs() + 10),
            Redactor => (&[Exec], EndParent, 1, 5),
        };
        Spec {
            parents,
            on_failure,
            drain: Duration::from_secs(drain),
            shutdown: Duration::from_secs(shutdown),
        }
    }

    /// Whether this role acts for a sandbox beyond its walls. Such an actor stops working the moment
    /// the authority of any of its supervisors is cancelled.
    pub const fn holds_authority(self) -> bool {
        matches!(self, Self::ToolSocket | Self::Proxy | Self::Refresher | Self::SecretStore)
    }
}

/// However an actor ends, everything beneath it stops in this order. All actors of one role stop side by
/// side, and are gone before the next role is told.
#[rustfmt::skip]
pub const STOP_ORDER: [Role; 27] = {
    use Role::*;
    [
        // Cut authority.
        ToolSocket, Proxy, Refresher, SecretStore,
        // End processes. Paths stay guarded for as long as any runs.
        Child, PathGuard,
        // Flush output, save the agent's state, and remove the rest.
        Redactor, Terminal, AgentState, ToolState, Scratch, Cgroup,
        // Record.
        Exec, Session,
        // The daemon's own. Clients hear how their sessions ended, and the log outlives everything.
        SessionRegistry, AgentRun, Connection, Uplink, ControlListener,
        UplinkSupervisor, AgentRunRegistry, PasskeyGate, AccessPolicy, PathWatcher, Spares, Spawner, AuditSink,
    ]
};

/// The children of a session that `revoke --keep-running` leaves.
pub const SPARED_BY_REVOKE: [Role; 6] =
    [Role::Child, Role::PathGuard, Role::Terminal, Role::AgentState, Role::Scratch, Role::Cgroup];
