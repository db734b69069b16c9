//! The supervisor tree as data: which role may supervise which, what a failure causes, and the order in which actors
//! stop.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A kind of actor, and the one resource it owns.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Role {
    /// The daemon itself. The daemon exits when this actor stops.
    Root,
    /// The audit log.
    AuditSink,
    /// The helper process that forks sandboxes.
    Spawner,
    /// The spares: sandboxes that are created before a launch asks for them.
    Spares,
    /// The inotify instance for the sandboxes' writable folders.
    PathWatcher,
    /// The indexes of the secrets outside workspaces.
    SecretIndexes,
    /// The queue of notifications, and the user's command while it runs.
    Notifier,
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
    /// One session: its policy, and the token whose cancellation revokes it.
    Session,
    /// A session's secrets.
    SecretStore,
    /// One secret's refresh timer, and the secret's command while it runs.
    Refresher,
    /// The folder in which a session's tools keep their state.
    ToolState,
    /// The socket inside a session that serves `exec`.
    ToolSocket,
    /// One sandbox's listeners and tunnels.
    Proxy,
    /// One sandbox's namespaces, in which replaced paths are hidden again.
    PathGuard,
    /// One sandbox's overlays, which follow the host's changes.
    OverlayGuard,
    /// The namespaces in which paths are granted to a running session.
    PathGrants,
    /// A session's folder in its workspace's private layer.
    PrivateLayer,
    /// The connection to one sandbox's write broker, and the sandbox's held changes.
    WriteBroker,
    /// A session's journal.
    Journal,
    /// A session's pty, with its screen and history.
    Terminal,
    /// One sandbox's process tree.
    Child,
    /// A session's container engine, and the socket for its API.
    Containers,
    /// A session's control group.
    Cgroup,
    /// One sandbox's folder on the host.
    Scratch,
    /// The stand-in for an agent's state folder.
    AgentState,
    /// One `airlock exec` client.
    Exec,
    /// One output stream of a tool, and the bytes at its end that may be the start of a secret.
    Redactor,
}

/// What a supervisor does when a child of this role fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnFailure {
    /// Restart the child. After more than `max_restarts` failures within `period`, fail the supervisor instead. The
    /// supervisor adopts the children of the failed actor.
    Restart {
        /// The most restarts within one period.
        max_restarts: usize,
        /// How long a failure counts against the limit.
        period: Duration,
    },
    /// Stop the supervisor, which cannot keep its guarantees without this child.
    EndParent,
    /// Stop only the child. Its siblings continue.
    Isolate,
}

/// How one role is supervised.
#[derive(Debug, Clone, Copy)]
pub struct Spec {
    /// The roles that may supervise an actor of this role.
    pub parents: &'static [Role],
    /// What the supervisor does when the actor fails.
    pub on_failure: OnFailure,
    /// How long the actor's tasks may continue once the actor stops, before they are cancelled.
    pub drain_timeout: Duration,
    /// How long the actor may take to stop, before it is killed.
    pub stop_timeout: Duration,
}

/// The time between SIGTERM and SIGKILL.
pub const TERMINATION_GRACE: Duration = Duration::from_secs(5);

const RESTART: OnFailure = OnFailure::Restart { max_restarts: 3, period: seconds(60) };

/// The values of a role whose entry does not give others.
const DEFAULT: Spec = Spec {
    parents: &[],
    on_failure: OnFailure::EndParent,
    drain_timeout: Duration::ZERO,
    stop_timeout: seconds(5),
};

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

impl Role {
    /// How actors of this role are supervised.
    #[rustfmt::skip]
    pub const fn spec(self) -> Spec {
        use OnFailure::{EndParent, Isolate};
        use Role::*;
        match self {
            Root => Spec { parents: &[], stop_timeout: Duration::ZERO, ..DEFAULT },

            // The daemon's own actors.
            AuditSink | Spawner | Spares | PathWatcher | SecretIndexes | ControlListener
            | AccessPolicy | PasskeyGate | UplinkSupervisor =>
                Spec { parents: &[Root], on_failure: RESTART, ..DEFAULT },
            Notifier => Spec {
                parents: &[Root],
                on_failure: RESTART,
                drain_timeout: seconds(2),
                stop_timeout: seconds(10),
            },
            SessionRegistry | AgentRunRegistry =>
                Spec { parents: &[Root], on_failure: EndParent, ..DEFAULT },
            Connection => Spec {
                parents: &[ControlListener],
                on_failure: Isolate,
                drain_timeout: seconds(1),
                ..DEFAULT
            },
            AgentRun => Spec {
                parents: &[AgentRunRegistry],
                on_failure: Isolate,
                drain_timeout: seconds(1),
                ..DEFAULT
            },
            Uplink => Spec {
                parents: &[UplinkSupervisor],
                on_failure: Isolate,
                drain_timeout: seconds(1),
                ..DEFAULT
            },

            // A session.
            Session => Spec {
                parents: &[SessionRegistry],
                on_failure: Isolate,
                stop_timeout: seconds(10),
                ..DEFAULT
            },
            SecretStore | ToolSocket | Cgroup | Terminal =>
                Spec { parents: &[Session], on_failure: EndParent, ..DEFAULT },
            AgentState | ToolState | Journal | PrivateLayer | Containers =>
                Spec { parents: &[Session], on_failure: EndParent, stop_timeout: seconds(60), ..DEFAULT },
            Refresher =>
                Spec { parents: &[SecretStore], on_failure: RESTART, ..DEFAULT },

            // One call of a tool.
            Exec =>
                Spec { parents: &[Session], on_failure: Isolate, stop_timeout: seconds(10), ..DEFAULT },
            Redactor =>
                Spec { parents: &[Exec], on_failure: EndParent, drain_timeout: seconds(1), ..DEFAULT },

            // One sandbox, of a session or of a tool.
            Proxy | PathGuard | OverlayGuard | PathGrants =>
                Spec { parents: &[Session, Exec], on_failure: EndParent, ..DEFAULT },
            Scratch | WriteBroker => Spec {
                parents: &[Session, Exec],
                on_failure: EndParent,
                stop_timeout: seconds(60),
                ..DEFAULT
            },
            Child => Spec {
                parents: &[Session, Exec],
                on_failure: EndParent,
                stop_timeout: TERMINATION_GRACE.saturating_add(seconds(10)),
                ..DEFAULT
            },
        }
    }

    /// Whether this role acts outside the sandbox on the sandbox's behalf. The tasks of such an actor are cancelled as
    /// soon as any of its supervisors is revoked or begins to stop.
    pub const fn holds_authority(self) -> bool {
        matches!(self, Self::ToolSocket | Self::Proxy | Self::Refresher | Self::SecretStore)
    }
}

/// The order in which an actor's descendants stop, whatever the reason. All actors of one role stop concurrently, and
/// have stopped before the next role begins to.
#[rustfmt::skip]
pub const STOP_ORDER: [Role; 35] = {
    use Role::*;
    [
        // Revoke access to tools, the network and secrets.
        ToolSocket, Proxy, Refresher, SecretStore,
        // End processes. Paths stay protected for as long as any process runs.
        Child, Containers, PathGrants, PathGuard, OverlayGuard, WriteBroker, Journal,
        // Flush output, save the agent's state, and remove the rest.
        Redactor, Terminal, AgentState, PrivateLayer, ToolState, Scratch, Cgroup,
        // Write the final audit records.
        Exec, Session,
        // The daemon's own actors. Connections outlive sessions so that clients learn how their sessions ended, and the
        // audit log outlives everything.
        SessionRegistry, AgentRun, Connection, Uplink, ControlListener,
        UplinkSupervisor, AgentRunRegistry, PasskeyGate, AccessPolicy,
        Notifier, SecretIndexes, PathWatcher, Spares, Spawner, AuditSink,
    ]
};

/// The children of a session that continue after `revoke --keep-running`.
pub const KEPT_BY_REVOKE: [Role; 12] = [
    Role::Child,
    Role::Containers,
    Role::PathGuard,
    Role::OverlayGuard,
    Role::PathGrants,
    Role::PrivateLayer,
    Role::WriteBroker,
    Role::Journal,
    Role::Terminal,
    Role::AgentState,
    Role::Scratch,
    Role::Cgroup,
];
