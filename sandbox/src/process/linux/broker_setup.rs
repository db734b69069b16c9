//! Prepares a sandbox's broker, which runs on threads of the sandbox's first process.

use std::os::fd::BorrowedFd;

use airlock_base::{AbsPath, Context};

use crate::backend::Backend;
use crate::backend::linux::landlock::{LandlockRules, writable_paths};
use crate::backend::relocation::Relocation;
use crate::broker::{Broker, InterceptedCalls, LockHandler, SandboxFilter, SocketHandler, WriteHandler};
use crate::launch::{FdRole, Launch, SandboxFds, SetupError};
use crate::plan::WriteRules;
use crate::process::stdio::Stdio;

/// The parts of a broker that do not depend on the command.
pub struct BrokerSetup {
    broker: Broker,
    filter: SandboxFilter,
    writes: Option<WriteSetup>,
}

struct WriteSetup {
    rules: WriteRules,
    writable: Vec<AbsPath>,
    landlock: LandlockRules,
    allows_debugging: bool,
}

impl BrokerSetup {
    /// A sandbox without namespaces has relocated folders, and a handler for its sockets.
    ///
    /// If calls cannot be intercepted here, the daemon gets no [`FdRole::LockRequests`], and warns the user when that
    /// matters.
    pub fn new(
        launch: &Launch,
        without_namespaces: Option<(&Relocation, SocketHandler)>,
        daemon_fds: &mut SandboxFds,
    ) -> Result<Self, SetupError> {
        let (relocation, sockets) = without_namespaces.unzip();
        let mut broker = Broker { sockets, ..Broker::default() };
        if launch.support.can_intercept_calls
            && let Some((locks, daemon_end)) =
                LockHandler::new(&launch.lock_patterns).context("make a socket pair")?
        {
            daemon_fds.push((FdRole::LockRequests, daemon_end));
            broker.locks = Some(locks);
        }
        let mut writes = None;
        if let Some(rules) = launch.write_rules() {
            let writable = writable_paths(&launch.plan, relocation);
            // Landlock's rules cannot be widened later. So a broker that may be granted more folders is limited by the
            // sandbox's read-only mounts instead.
            let takes_grants = launch.tools.is_some() && launch.support.backend == Backend::Namespaces;
            let allowed = if takes_grants { &[AbsPath::from_root("/")] } else { &writable[..] };
            let landlock = LandlockRules::for_broker(launch.plan.landlock, allowed)?;
            let allows_debugging = launch.allows_debugging;
            writes = Some(WriteSetup { rules: rules.clone(), writable, landlock, allows_debugging });
        }
        let calls = InterceptedCalls {
            sockets: broker.sockets.is_some(),
            locks: broker.locks.is_some(),
            writes: writes.is_some(),
        };
        let filter = SandboxFilter::compile(calls, launch.plan.landlock, launch.allows_debugging)?;
        Ok(Self { broker, filter, writes })
    }

    /// Limits this thread to the changes that the policy allows, and connects the write broker to the daemon. Returns
    /// the broker, and the filter for the sandbox. `namespaces` are the sandbox's, if the daemon may join them.
    pub fn confine(
        self,
        stdio: &mut Stdio,
        namespaces: &[BorrowedFd<'_>],
    ) -> Result<(Broker, SandboxFilter), SetupError> {
        let Self { mut broker, filter, writes } = self;
        if let Some(WriteSetup { rules, writable, landlock, allows_debugging }) = writes {
            let missing =
                || SetupError::new("start the write broker", "the command came without its descriptors");
            landlock.enforce(&stdio.streams)?;
            broker.writes = Some(WriteHandler::connect(
                rules,
                &writable,
                stdio.broker.take().ok_or_else(missing)?,
                namespaces,
                &stdio.streams,
                allows_debugging,
            )?);
        }
        Ok((broker, filter))
    }
}
