//! The processes of a container engine.
//!
//! ```text
//! starter        the daemon's child, with the user's own rights
//! └─ init        PID 1 of an outer user, PID and mount namespace. It builds the engine's files, and serves the engine.
//!    └─ Podman   root in a further set of namespaces, which cannot change init's mounts or inspect init
//! ```
//!
//! The session has no right to mount, so the engine cannot run in the session's sandbox. Landlock forbids mounting
//! too, so the engine is limited by what its namespaces contain: `root` lists all the files, and `network` has no
//! route to anywhere but the session's proxy.

mod api;
mod init;
mod network;
mod podman;
mod ports;
mod root;
pub mod runtime;
mod session_files;
mod workspace;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};

use airlock_base::{Context, framing};
use rustix::thread::UnshareFlags;

use self::init::Init;
use self::session_files::SessionFiles;
use super::ids::wait_for;
use super::programs::Installation;
use super::protocol::{EngineLaunch, FromEngine};
use super::store::Slot;
use crate::error::SetupError;
use crate::sys::SingleThread;

/// Runs the starter, whose standard input is the daemon's connection. Returns when the engine has ended.
pub fn serve() -> io::Result<()> {
    let daemon = io::stdin().as_fd().try_clone_to_owned()?;
    let (launch, fds) = framing::receive(&daemon)?;
    start(&daemon, launch, fds).or_else(|error| framing::send(&daemon, &FromEngine::Ended(error.into()), &[]))
}

fn start(daemon: &OwnedFd, launch: EngineLaunch, mut fds: Vec<OwnedFd>) -> Result<(), SetupError> {
    let operation = "start the container engine";
    let single_thread = SingleThread::check().context(operation)?;
    let cgroups = fds.split_off(fds.len().min(3));
    let Ok([user_namespace, mount_namespace, api_listener]) = <[OwnedFd; 3]>::try_from(fds) else {
        return Err(SetupError::new(operation, "the request lacks descriptors"));
    };
    let installation = Installation::find()?;
    let slot = Slot::claim(&launch.state_dir, &launch.workspace)?;
    let files = SessionFiles::collect(&single_thread, &launch, [user_namespace, mount_namespace])?;
    if installation.ids.is_for_root() {
        files.map_owners(&installation.ids.root_mapping(&single_thread)?)?;
    }
    match installation.ids.fork(&single_thread, UnshareFlags::NEWPID | UnshareFlags::NEWNS)? {
        Some(init) => wait_for(init),
        None => {
            let init =
                Init { single_thread, daemon, launch, installation, slot: &slot, cgroups, api_listener };
            std::process::exit(init.run(files))
        }
    }
}

/// A thread that panics ends the engine, so a poisoned lock does no further harm.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
