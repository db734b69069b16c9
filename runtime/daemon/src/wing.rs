//! Starts a wing from another process: the daemon, and the uplink if the wing is enrolled.

use airlock_base::StateDir;
use airlock_control::caller::Caller;
use airlock_control::client::Client;
use airlock_control::protocol::{Request, is_done};
use airlock_control::uplink::Brief;

use crate::Error;
use crate::access::{Access, owner};
use crate::operations::check_policy_files;

pub fn start(state: &StateDir, local_only: bool) -> Result<(), Error> {
    state.prepare()?;
    let access = Access::read(state)?;
    if local_only && access.roost.as_ref().is_some_and(|roost| roost.is_built_in) {
        let refusal = "this wing is a roost's own; stop that, and run `airlock wing unenroll`";
        return Err(Error::Refused(refusal.to_owned()));
    }
    let brief = if local_only { None } else { brief(state, &access)? };
    owner::ensure(state)?;
    start_daemon(state)?;
    dial(state, brief)
}

/// What an uplink would need to stand in for this process, if the wing has a roost to dial.
pub fn brief(state: &StateDir, access: &Access) -> Result<Option<Box<Brief>>, Error> {
    if access.roost.as_ref().is_none_or(|roost| roost.is_built_in) {
        return Ok(None);
    }
    let caller = Caller::this_process(state, None, false)?;
    check_policy_files(access, &caller.setting(state)?).map_err(Error::Refused)?;
    Ok(Some(Box::new(Brief {
        program: airlock_control::uplink::program()?,
        state: state.path.clone(),
        caller,
    })))
}

/// Puts the access policy's files in force, and starts the uplink anew, or ends it.
pub fn dial(state: &StateDir, brief: Option<Box<Brief>>) -> Result<(), Error> {
    // An uplink must not outlast its enrolment, even if the new policy cannot be read.
    connect(state)?.ask(&Request::Dial(None), is_done)?;
    reload(connect(state)?)?;
    brief.map_or(Ok(()), |brief| Ok(connect(state)?.ask(&Request::Dial(Some(brief)), is_done)?))
}

pub fn reload(daemon: Client) -> Result<(), Error> {
    Ok(daemon.ask(&Request::ReloadAccess, is_done)?)
}

pub fn connect(state: &StateDir) -> Result<Client, Error> {
    Client::connect(state)?.ok_or(airlock_control::Error::NoWing.into())
}

pub fn start_daemon(state: &StateDir) -> Result<(), Error> {
    Ok(Client::connect_or_start(state, None)?.ask(&Request::StayUp, is_done)?)
}
