//! The uplink as a child process of the daemon.

use std::io;
use std::os::fd::AsFd;

use airlock_actors::Channel;
use airlock_base::{Context, IoError, StateDir, StateDirError};
use airlock_control::uplink::UplinkConfig;
use airlock_daemon::access::AccessPolicy;
use airlock_daemon::enrolment::Enrolment;
use airlock_policy::language::PolicyError;
use airlock_remote::channel::StaticKey;

use super::connection::stay_connected;
use super::context::UplinkContext;
use crate::transport::RoostClient;

/// Why the uplink process could not start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The state directory has no enrolment.
    #[error("this wing is not enrolled")]
    NotEnrolled,
    /// A system call failed.
    #[error(transparent)]
    Io(#[from] IoError),
    /// The state directory cannot be used.
    #[error(transparent)]
    StateDir(#[from] StateDirError),
    /// A file in the state directory is invalid.
    #[error(transparent)]
    StateFile(#[from] PolicyError),
    /// The user's network settings cannot be read.
    #[error(transparent)]
    Policy(#[from] airlock_policy::Error),
    /// The connection to the daemon failed.
    #[error(transparent)]
    Control(#[from] airlock_control::Error),
    /// The machine's key cannot be read.
    #[error(transparent)]
    Remote(#[from] airlock_remote::Error),
}

/// Runs the uplink. Standard input is a socket to the daemon, and this returns when the daemon closes that socket.
pub async fn run() -> Result<(), Error> {
    let mut daemon = daemon_socket().context("reach the daemon")?;
    let (UplinkConfig { state, caller, .. }, _) =
        daemon.receiver.receive().await.map_err(airlock_control::Error::LostDaemon)?;
    let state = StateDir::at(state)?;
    let access = AccessPolicy::read(&state)?;
    let Enrolment { info, token, roots, .. } =
        Enrolment::read(&state, access.owner.as_deref())?.ok_or(Error::NotEnrolled)?;
    let context = UplinkContext {
        roost: RoostClient::new(&caller.launch_context(&state)?, &info.url, &token, &roots)?,
        hosted_relay: access.wing.hosted_relay,
        fingerprint: StaticKey::for_machine(&state)?.fingerprint,
        state,
        caller,
        info,
    };
    tokio::select! {
        never = stay_connected(context) => match never {},
        _ = daemon.receiver.receive::<()>() => Ok(()),
    }
}

fn daemon_socket() -> io::Result<Channel> {
    Channel::adopt(io::stdin().as_fd().try_clone_to_owned()?)
}
