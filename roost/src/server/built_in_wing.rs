//! `airlock roost start --wing`: the roost's process is also the machine's daemon, and the wing's uplink connects to
//! the roost in memory.

use std::io;

use airlock_base::{Context, StateDir};
use airlock_control::caller::Caller;
use airlock_control::client::Client;
use airlock_daemon::access::{AccessPolicy, check_policy_files, local_owner};
use airlock_daemon::enrolment;
use airlock_daemon::enrolment::{Enrolment, EnrolmentInfo};
use airlock_policy::state_file::{STORED_VERSION, write_stored};
use airlock_remote::channel::StaticKey;
use axum::Router;
use futures_util::FutureExt;
use nix::sys::signal::{Signal, raise};
use tokio::runtime::Handle;

use super::config::{ProviderKind, SINGLE_USER_EMAIL};
use super::db::wings::{self, WingKind};
use super::error::Error;
use super::state::Roost;
use crate::state_file;
use crate::transport::RoostClient;
use crate::uplink::{UplinkContext, stay_connected};
use crate::wire::EnrollRequest;

pub struct BuiltInWing {
    state: StateDir,
    caller: Caller,
    info: EnrolmentInfo,
    /// The wing's token. It is issued at each start, and never stored.
    token: String,
}

impl BuiltInWing {
    /// Enrolls this machine at its own roost, whose origin is `url`. This blocks.
    pub fn enroll(state: &StateDir, roost: &Roost, name: String, url: String) -> Result<Self, Error> {
        let config = &roost.config;
        let uses_github = config.providers.iter().any(|provider| provider.kind == ProviderKind::Github);
        if uses_github && config.allowed_emails.is_none() {
            return Err(Error::BuiltInWingOpenToGithub);
        }
        if Client::connect(state)?.is_some() {
            return Err(airlock_daemon::Error::AlreadyRunning(state.path.clone()).into());
        }
        local_owner::ensure(state).map_err(airlock_daemon::Error::from)?;
        let mut access = AccessPolicy::read(state)?;
        let caller = Caller::this_process(state, None, false)?;
        if let Some(EnrolmentInfo { url, is_built_in: false, .. }) = access.roost {
            return Err(Error::AlreadyEnrolled(url));
        }

        let user = config.is_single_user().then_some(SINGLE_USER_EMAIL);
        let request =
            EnrollRequest { name: name.clone(), org: None, key: StaticKey::for_machine(state)?.fingerprint };
        let info = EnrolmentInfo {
            url,
            name,
            local_owner: access.owner.clone().unwrap_or_default(),
            user: user.map(str::to_owned),
            org: None,
            is_built_in: true,
        };
        access.roost = Some(info.clone());
        check_policy_files(&access, &caller.launch_context(state)?).map_err(Error::PolicyFiles)?;

        let token = roost.db.write_blocking(|db| wings::enroll(db, user, &request, WingKind::BuiltIn))?;
        let stored = Enrolment {
            version: STORED_VERSION,
            info: info.clone(),
            token: String::new(),
            roots: Vec::new(),
        };
        write_stored(state, enrolment::FILE, &stored)?;
        Ok(Self { state: state.clone(), caller, info, token })
    }

    /// Runs the daemon on this thread until the daemon stops, and `server` and the uplink on `runtime`.
    pub fn run(
        self,
        runtime: &Handle,
        router: Router,
        server: impl Future<Output = io::Result<()>> + Send + 'static,
        on_ready: impl FnOnce() -> Result<(), airlock_remote::Error>,
    ) -> Result<(), Error> {
        let Self { state, caller, info, token } = self;
        let uplink_config = UplinkContext {
            state: state.clone(),
            caller,
            roost: RoostClient::in_process(info.url.clone(), token, router),
            info,
            hosted_relay: AccessPolicy::read(&state)?.wing.hosted_relay,
            fingerprint: StaticKey::for_machine(&state)?.fingerprint,
        };
        let mut server_task = None;
        let daemon_result = airlock_daemon::process::serve(&state, None, || {
            runtime.spawn(stay_connected(uplink_config));
            server_task = Some(runtime.spawn(stop_daemon_after(server)));
            Ok(on_ready()?)
        });
        let remove_result = state_file::remove(&state, enrolment::FILE);
        daemon_result?;
        remove_result?;
        // The server's task has finished only if the server failed, which is then why the daemon stopped.
        if let Some(join_result) = server_task.and_then(FutureExt::now_or_never) {
            join_result.context("serve the roost")?.context("serve the roost")?;
        }
        Ok(())
    }
}

async fn stop_daemon_after(server: impl Future<Output = io::Result<()>>) -> io::Result<()> {
    let server_result = server.await;
    let signal_result = raise(Signal::SIGTERM);
    server_result?;
    Ok(signal_result?)
}
