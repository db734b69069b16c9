//! `roost start --wing`: this process is the machine's daemon too, and its uplink dials the roost in memory.

use std::io;

use airlock_base::{Context, StateDir};
use airlock_control::caller::Caller;
use airlock_control::client::Client;
use airlock_daemon::access::enrolment::{Binding, Enrolment};
use airlock_daemon::access::{Access, enrolment, owner};
use airlock_daemon::operations::check_policy_files;
use airlock_daemon::process::serve as serve_daemon;
use airlock_policy::state_file::{STORED_VERSION, write_stored};
use airlock_remote::static_key::StaticKey;
use axum::Router;
use futures_util::FutureExt;
use nix::sys::signal::{Signal, raise};
use tokio::runtime::Handle;

use super::config::ALLOWED;
use super::provider::Kind;
use super::{Roost, SINGLE_USER, db};
use crate::Error;
use crate::dial::Dialler;
use crate::uplink::Uplink;
use crate::wire::Application;

pub struct BuiltIn {
    state: StateDir,
    caller: Caller,
    binding: Binding,
    /// It is made at each start, and stored nowhere.
    token: String,
}

impl BuiltIn {
    pub fn enrol(state: &StateDir, roost: &Roost, name: String, url: String) -> Result<Self, Error> {
        let config = &roost.config;
        if config.allowed.is_none() && config.providers.iter().any(|provider| provider.kind == Kind::Github) {
            return Err(Error::Refused(format!(
                "with --wing, anyone on GitHub could run programs here; set {ALLOWED}"
            )));
        }
        if Client::connect(state)?.is_some() {
            return Err(airlock_daemon::Error::AlreadyRunning(state.path.clone()).into());
        }
        owner::ensure(state)?;
        let (mut access, caller) = (Access::read(state)?, Caller::this_process(state, None, false)?);
        if let Some(Binding { url, is_built_in: false, .. }) = access.roost {
            return Err(Error::Refused(format!(
                "this machine is enrolled at {url}; run `airlock wing unenroll`, or leave out --wing"
            )));
        }
        let user = config.is_single_user().then_some(SINGLE_USER);
        let application =
            Application { name: name.clone(), org: None, key: StaticKey::of_machine(state)?.fingerprint };
        let local_owner = access.owner.clone().unwrap_or_default();
        let binding =
            Binding { url, name, local_owner, user: user.map(str::to_owned), org: None, is_built_in: true };
        access.roost = Some(binding.clone());
        check_policy_files(&access, &caller.setting(state)?).map_err(Error::Refused)?;
        let token = roost.db.write_blocking(|db| db::wings::enrol(db, user, &application, true))?;
        let stored = Enrolment {
            version: STORED_VERSION,
            binding: binding.clone(),
            token: String::new(),
            roots: Vec::new(),
        };
        write_stored(state, enrolment::FILE, &stored)?;
        Ok(Self { state: state.clone(), caller, binding, token })
    }

    /// Runs the daemon on this thread until it stops, and the roost on those of `runtime`.
    pub fn serve(
        self,
        runtime: &Handle,
        router: Router,
        serving: impl Future<Output = io::Result<()>> + Send + 'static,
        announce: impl FnOnce() -> Result<(), airlock_remote::Error>,
    ) -> Result<(), Error> {
        let dialler = Dialler::built_in(self.binding.url.clone(), self.token, router);
        let uplink = Uplink::new(self.state.clone(), self.caller, dialler, self.binding)?;
        let mut roost = None;
        let served = serve_daemon(&self.state, None, || {
            runtime.spawn(uplink.keep());
            // The daemon stops with a roost that fails.
            roost = Some(
                runtime.spawn(serving.map(|served| served.and(raise(Signal::SIGTERM).map_err(Into::into)))),
            );
            Ok(announce()?)
        });
        served.map_err(Error::from).and(crate::remove(&self.state, enrolment::FILE))?;
        roost
            .and_then(FutureExt::now_or_never)
            .map_or(Ok(()), |ended| Ok(ended.context("serve the roost")?.context("serve the roost")?))
    }
}
