//! The operations on a running tree, which every front end translates to.

use std::io;
use std::sync::Arc;

use airlock_policy::spec::SessionName;
use futures_util::FutureExt;
use futures_util::future::join_all;

use crate::audit::{Audit, Event};
use crate::registry::RegistryMessage;
use crate::supervision::{self, Address, Fault, Node, Role, Worker};
use crate::{Admission, AdmissionError, SessionHandle, Started};

/// A running tree.
#[derive(Clone)]
pub struct Daemon {
    pub(crate) root: Address<crate::root::RootMessage>,
    pub(crate) registry: Address<RegistryMessage>,
    pub(crate) audit: Audit,
}

impl Daemon {
    /// The root actor.
    pub fn root(&self) -> &Arc<Node> {
        self.root.node()
    }

    /// Starts a session.
    pub async fn run(&self, admission: Admission) -> Result<Started, AdmissionError> {
        self.registry
            .ask(|reply| RegistryMessage::Admit(admission, reply))
            .await
            .unwrap_or(Err(AdmissionError::Closing))
    }

    /// Gives a session a name that no live one has.
    pub async fn rename(&self, session: &SessionHandle, name: SessionName) -> Result<(), AdmissionError> {
        let rename = |reply| RegistryMessage::Rename(Box::new(session.clone()), name, reply);
        self.registry.ask(rename).await.unwrap_or(Err(AdmissionError::Closing))
    }

    /// The kept sessions that have ended lately, and then the live ones.
    pub async fn sessions_with_ended(&self) -> Vec<SessionHandle> {
        located(self.registry.ask(RegistryMessage::ListWithEnded).await.unwrap_or_default()).await
    }

    /// The live sessions, oldest first. A daemon whose registry has stopped has none.
    pub async fn sessions(&self) -> Vec<SessionHandle> {
        located(self.registry.ask(RegistryMessage::List).await.unwrap_or_default()).await
    }

    /// How many of those there are.
    pub async fn count(&self) -> usize {
        self.registry.ask(RegistryMessage::Count).await.unwrap_or_default()
    }

    /// Stops the daemon if it has no sessions, and returns how many it has.
    pub async fn retire_if_idle(&self) -> usize {
        self.registry.ask(RegistryMessage::RetireIfIdle).await.unwrap_or_default()
    }

    /// Returns once the record is written. What needs a record must not happen if this fails.
    pub async fn record(&self, event: Event) -> io::Result<()> {
        self.audit.record(event).await
    }

    /// Records what happens regardless, as soon as the disk allows. The future waits a few seconds at most.
    pub fn note(&self, event: Event) -> impl Future<Output = ()> + use<'_> {
        self.audit.note(event)
    }

    /// Has an actor of its own do `work`, which starts an agent's turns and reads their output.
    pub async fn oversee(
        &self,
        run: &str,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> Result<(), Fault> {
        self.employ(AgentRun, run, work).await.map(drop)
    }

    /// Has an actor of its own do `work`, which keeps the process that dials the roost, until that actor is stopped.
    pub async fn keep_uplink(
        &self,
        roost: &str,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> Result<Arc<Node>, Fault> {
        self.employ(Uplink, roost, work).await
    }

    async fn employ(
        &self,
        worker: impl Worker,
        label: &str,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> Result<Arc<Node>, Fault> {
        let start = |node: &Arc<Node>| {
            node.spawn_to_end(work.map(Ok));
            Ok(worker)
        };
        Ok(supervision::start(self.root(), label, start).await?.node().clone())
    }

    /// Keeps the daemon up when it is idle.
    pub fn stay_up(&self) -> io::Result<()> {
        Ok(self.registry.tell(RegistryMessage::StayUp)?)
    }
}

/// Follows the workspaces that have been renamed.
async fn located(sessions: Vec<SessionHandle>) -> Vec<SessionHandle> {
    join_all(sessions.iter().map(|session| session.shared.workspace.locate())).await;
    sessions
}

struct AgentRun;

impl Worker for AgentRun {
    type Message = ();
    const ROLE: Role = Role::AgentRun;
}

struct Uplink;

impl Worker for Uplink {
    type Message = ();
    const ROLE: Role = Role::Uplink;
}
