//! The client side of the `wing` commands: starts the daemon, reloads its access policy, and sets up its uplink.

use airlock_base::StateDir;
use airlock_control::caller::Caller;
use airlock_control::client::Client;
use airlock_control::protocol::{Request, expect_done};
use airlock_control::uplink::UplinkConfig;

use crate::Error;
use crate::access::{AccessPolicy, check_policy_files, local_owner};

/// Starts the daemon. Unless `local_only` is set, an enrolled wing also connects to its roost.
pub fn start(state: &StateDir, local_only: bool) -> Result<(), Error> {
    state.prepare()?;
    let policy = AccessPolicy::read(state)?;
    if local_only && policy.roost.as_ref().is_some_and(|roost| roost.is_built_in) {
        return Err(Error::BuiltInWing);
    }
    let uplink = if local_only { None } else { uplink_config(state, &policy)? };
    local_owner::ensure(state)?;
    start_daemon(state)?;
    reload_with_uplink(state, uplink)
}

/// Builds the config for an uplink, whose sessions get this process's environment and limits.
/// Returns `None` if the wing has no roost to connect to.
pub fn uplink_config(state: &StateDir, policy: &AccessPolicy) -> Result<Option<Box<UplinkConfig>>, Error> {
    if policy.roost.as_ref().is_none_or(|roost| roost.is_built_in) {
        return Ok(None);
    }
    let caller = Caller::this_process(state, None, false)?;
    check_policy_files(policy, &caller.launch_context(state)?)?;
    let program = airlock_control::uplink::roost_program()?;
    Ok(Some(Box::new(UplinkConfig { program, state: state.path.clone(), caller })))
}

/// Stops the running uplink, reloads the access policy, and then starts an uplink with `config`, if there is one.
pub fn reload_with_uplink(state: &StateDir, config: Option<Box<UplinkConfig>>) -> Result<(), Error> {
    // The uplink stops first, because it must not outlast its enrolment even if the new policy is invalid.
    connect(state)?.request(&Request::SetUplink(None), expect_done)?;
    reload(connect(state)?)?;
    if config.is_some() {
        connect(state)?.request(&Request::SetUplink(config), expect_done)?;
    }
    Ok(())
}

/// Makes the daemon read the access policy again.
pub fn reload(daemon: Client) -> Result<(), Error> {
    Ok(daemon.request(&Request::ReloadAccess, expect_done)?)
}

/// Connects to the daemon. It is an error if none is running.
pub fn connect(state: &StateDir) -> Result<Client, Error> {
    Client::connect(state)?.ok_or(airlock_control::Error::NoDaemon.into())
}

/// Starts a daemon if none is running, and makes it stay up while it is idle.
pub fn start_daemon(state: &StateDir) -> Result<(), Error> {
    Ok(Client::connect_or_start(state, None)?.request(&Request::DisableIdleExit, expect_done)?)
}
