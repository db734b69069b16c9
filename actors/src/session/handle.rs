//! What an operator holds of a session.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use airlock_base::AbsPath;
use airlock_policy::spec::{Reload, SessionName};
use airlock_proxy::{HostPattern, LiveRules, Target};
use parking_lot::{Mutex, MutexGuard};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::live::REVOKED;
use super::{InForce, SessionMessage, Workspace};
use crate::audit::{Audit, Event};
use crate::secrets::fetch_all;
use crate::supervision::spec::{GRACE, SPARED_BY_REVOKE};
use crate::supervision::{Address, Node, Reason};
use crate::terminal::{Console, TerminalInfo};
use crate::{Outcome, SessionId, status};

/// How long a signal waits for a launch that has its secrets to start the command.
const LAUNCH_WAIT: Duration = Duration::from_secs(2);
/// How long `revoke` waits. Processes are killed well before; what can take longer is saving state to a slow file system.
const REVOKE_WAIT: Duration = GRACE.saturating_mul(3);

/// A session, as `session list` shows it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SessionInfo {
    /// Its id.
    pub id: SessionId,
    /// Its name.
    pub name: Option<SessionName>,
    /// Its command and arguments, redacted.
    pub command: Vec<String>,
    /// Its workspace.
    pub workspace: String,
    /// What enforces its policy.
    pub backend: String,
    /// What of it that does not enforce.
    #[serde(default)]
    pub gaps: Vec<String>,
    /// `running`, `revoked`, `ending` or `ended`.
    pub state: String,
    /// When it started, in RFC 3339.
    pub started: String,
    /// Each `host:port` that waits for `session allow` or `session deny`.
    #[serde(default)]
    pub waiting: Vec<String>,
    /// Its terminal, if it has one.
    #[serde(default)]
    pub terminal: Option<TerminalInfo>,
    /// The MCP client that started it, if one did.
    #[serde(default)]
    pub client: Option<String>,
    /// Whose it is, unless it is the local owner's.
    #[serde(default)]
    pub owner: Option<String>,
    /// Its exit status, once it has ended.
    #[serde(default)]
    pub status: Option<u8>,
}

/// What a session and its handles both see.
pub struct Shared {
    pub workspace: Arc<Workspace>,
    /// Takes the place of the first description once the backend and the secrets are known.
    pub settled: OnceLock<SessionInfo>,
    name: Mutex<Option<SessionName>>,
    pub console: OnceLock<Arc<Console>>,
    pub outcome: OnceLock<Outcome>,
    /// Set once the launch is over.
    pub launched: OnceLock<()>,
    revoked: OnceLock<()>,
}

impl Shared {
    pub fn new(name: Option<SessionName>, workspace: AbsPath) -> Self {
        Self {
            workspace: Arc::new(Workspace::new(workspace)),
            settled: OnceLock::new(),
            name: Mutex::new(name),
            console: OnceLock::new(),
            outcome: OnceLock::new(),
            launched: OnceLock::new(),
            revoked: OnceLock::new(),
        }
    }

    pub fn name(&self) -> MutexGuard<'_, Option<SessionName>> {
        self.name.lock()
    }

    pub fn is_kept(&self) -> bool {
        self.console.get().is_some_and(|console| console.info().kept)
    }
}

/// A session, for whoever operates it.
#[derive(Clone)]
pub struct SessionHandle {
    pub(crate) info: SessionInfo,
    pub(crate) shared: Arc<Shared>,
    pub(crate) network: Arc<LiveRules>,
    pub(crate) session: Address<SessionMessage>,
    pub(crate) audit: Audit,
}

impl SessionHandle {
    /// Its description as of now.
    pub fn info(&self) -> SessionInfo {
        let state = match self.node().reason() {
            _ if self.node().is_done() => "ended",
            Some(_) => "ending",
            None if self.node().authority().is_cancelled() => "revoked",
            None => "running",
        };
        let show = |Target { host, port }: Target| {
            format!("{}:{port}", self.audit.patterns.scrub_host(&host.to_string()))
        };
        let waiting: BTreeSet<String> = self.network.waiting().into_iter().map(show).collect();
        SessionInfo {
            state: state.to_owned(),
            waiting: waiting.into_iter().collect(),
            name: self.shared.name().clone(),
            workspace: self.workspace().to_string(),
            terminal: self.shared.console.get().map(|console| console.info()),
            status: self.outcome().map(|outcome| outcome.status),
            ..self.shared.settled.get().unwrap_or(&self.info).clone()
        }
    }

    /// How it ended, if it has.
    pub fn outcome(&self) -> Option<Outcome> {
        let lost =
            || Outcome::saying(status::REFUSED, "the session did not stop in time and was killed".to_owned());
        self.node().is_done().then(|| self.shared.outcome.get().cloned().unwrap_or_else(lost))
    }

    /// Whether somebody has revoked or killed it.
    pub fn was_stopped(&self) -> bool {
        self.shared.revoked.get().is_some() || self.node().reason() == Some(&Reason::Killed)
    }

    /// Waits for its end.
    pub async fn ended(&self) -> Outcome {
        loop {
            self.node().done().await;
            if let Some(outcome) = self.outcome() {
                return outcome;
            }
        }
    }

    /// Ends it, whether or not the future is awaited. That completes when nothing of the session is left.
    pub fn kill(&self) -> impl Future<Output = Outcome> + use<'_> {
        if self.node().reason().is_none() {
            self.node().stop(Reason::Killed);
        }
        self.ended()
    }

    /// The folder it works in, under the name that this had when the session was listed.
    pub fn workspace(&self) -> AbsPath {
        self.shared.workspace.path()
    }

    /// Where that folder was at launch.
    pub fn launch_workspace(&self) -> &AbsPath {
        &self.shared.workspace.launch_path
    }

    /// Its place in the tree.
    pub fn node(&self) -> &Arc<Node> {
        self.session.node()
    }

    /// Sends a signal to its command, unless that has ended. While its secrets are still being read there is no
    /// command, and a signal that would end one ends the session; so it does if the rest of the launch hangs.
    pub async fn signal(&self, number: i32) {
        let ends = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM]
            .iter()
            .any(|signal| signal.as_raw() == number);
        let no_command = async {
            if self.shared.settled.get().is_some() {
                tokio::time::sleep(LAUNCH_WAIT).await;
            }
            ends && self.shared.launched.get().is_none()
        };
        tokio::select! {
            biased;
            true = no_command => self.node().stop(Reason::Exited(128 + number as u8)),
            _ = self.session.ask(|sent| SessionMessage::Signal(number, sent)) => {}
        }
    }

    /// Lets its agent reach `host` from now on, or keeps it from that whatever the policy says.
    pub async fn decide(&self, host: HostPattern, is_allowed: bool) -> Result<(), String> {
        self.ask(|reply| SessionMessage::Decide(host, is_allowed, reply)).await?
    }

    /// Its [`SessionSpec::origin`].
    pub async fn origin(&self) -> Result<Vec<u8>, String> {
        self.ask(SessionMessage::Origin).await
    }

    /// What it is allowed now.
    pub async fn in_force(&self) -> Result<InForce, String> {
        self.ask(SessionMessage::InForce).await
    }

    /// Changes its network, tools and secrets: all of them, or on an error none.
    pub async fn reload(&self, reload: Box<Reload>) -> Result<(), String> {
        let (prepared, sources) = self.ask(|reply| SessionMessage::PrepareReload(reload, reply)).await??;
        let secrets = self
            .node()
            .authority()
            .run_until_cancelled(fetch_all(sources, &self.audit.patterns))
            .await
            .ok_or(REVOKED)??;
        self.ask(|reply| SessionMessage::CommitReload(Box::new(prepared), secrets, reply)).await?
    }

    async fn ask<R>(&self, message: impl FnOnce(oneshot::Sender<R>) -> SessionMessage) -> Result<R, String> {
        self.session.ask(message).await.map_err(|_| "the session has ended; start a new one".to_owned())
    }

    /// Cuts its tools, secrets and network, and ends its processes unless `keep_running`, whether or not the future is
    /// awaited. That completes when they are gone, or when the session is late in ending.
    pub fn revoke(&self, keep_running: bool) -> impl Future<Output = ()> + use<'_> {
        let node = self.node().clone();
        self.shared.revoked.get_or_init(|| ());
        if keep_running {
            node.authority().cancel()
        } else {
            node.condemn(&Reason::Revoked)
        }
        // Queued before the stop, so that it precedes `session.end`.
        let recorded = self.audit.note(Event::SessionRevoke { keep_running });
        let patterns = self.audit.patterns.clone();
        let stopped = tokio::spawn(async move {
            if keep_running {
                node.stop_beneath(&Reason::Revoked, &SPARED_BY_REVOKE).await;
                patterns.replace(None);
            } else {
                node.stop(Reason::Revoked);
                node.done().await;
            }
        });
        // The caller sees a session that is late by its state.
        async { drop(tokio::join!(recorded, timeout(REVOKE_WAIT, stopped))) }
    }
}
