//! Saves abandoned stand-ins: those of a killed daemon, and those that could not be saved because a disk was full.

use std::io;
use std::time::Duration;

use airlock_base::AbsPath;
use futures_util::future::try_join_all;

use super::files;
use super::manifest::StandInPaths;
use super::stand_in::StandIn;
use crate::async_io::{try_unblock, unblock};
use crate::outcome::{Notes, StateNote};

/// How long a new daemon waits for the recovery before it accepts clients.
const RECOVERY_WAIT: Duration = Duration::from_secs(1);

/// Saves the stand-ins that the previous daemon left. Notes for the user go to the daemon's log and to `notes`.
///
/// Call this before any session starts. A folder on a dead mount delays neither the daemon nor the other folders.
pub async fn recover_agent_state(state_dir: &AbsPath, notes: &Notes) -> io::Result<()> {
    let state_dir = state_dir.clone();
    let mut saves = Vec::new();
    for location in unblock(move || StandInPaths::all(&state_dir)).await? {
        let notes = notes.clone();
        saves.push(try_unblock(move || {
            for note in recover(&location) {
                tracing::warn!("{note}");
                notes.add(note);
            }
            airlock_sandbox::sys::release_free_memory();
        }));
    }
    match tokio::time::timeout(RECOVERY_WAIT, try_join_all(saves)).await {
        Ok(result) => result.map(drop),
        // The slower saves continue, and a launch for the same folder waits for that folder's lock.
        Err(_) => Ok(()),
    }
}

/// Saves one stand-in, unless a live session uses it.
fn recover(location: &StandInPaths) -> Vec<StateNote> {
    let result = location.read_manifest().and_then(|manifest| {
        let _lock = manifest.map(|manifest| files::lock(&manifest.spec.folder)).transpose()?;
        recover_locked(location)
    });
    into_notes(location, result)
}

/// Saves the abandoned stand-ins for the same host folder as `new`. The caller must hold that folder's lock.
pub fn recover_same_folder(new: &StandInPaths) -> Vec<StateNote> {
    match StandInPaths::all(&new.state_dir) {
        Ok(all) => {
            let same_folder = all.iter().filter(|location| location.is_for_same_folder(new));
            same_folder.flat_map(|location| into_notes(location, recover_locked(location))).collect()
        }
        Err(error) => vec![StateNote::RecoveryScanFailed(error)],
    }
}

fn recover_locked(location: &StandInPaths) -> io::Result<Vec<StateNote>> {
    let Some(lock_file) = location.try_lock()? else { return Ok(Vec::new()) };
    match location.read_manifest()? {
        Some(manifest) if location.is_intact() => {
            Ok(StandIn::new(location.clone(), lock_file, manifest).close_locked())
        }
        _ => location.remove().map(|()| Vec::new()),
    }
}

fn into_notes(location: &StandInPaths, result: io::Result<Vec<StateNote>>) -> Vec<StateNote> {
    let notes =
        result.unwrap_or_else(|error| vec![StateNote::RecoveryFailed { root: location.root(), error }]);
    let name_session =
        |note| StateNote::OfEarlierSession { session: location.session.clone(), note: Box::new(note) };
    notes.into_iter().map(name_session).collect()
}
