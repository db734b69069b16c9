//! Saves the stand-ins that no session has any more: those of a killed daemon, and those that a full disk kept from
//! being saved.

use std::io;

use super::files;
use super::record::Place;
use super::stand_in::StandIn;

/// Saves one stand-in, unless a live session has it. Returns what the user is told.
pub fn save_left(place: &Place) -> Vec<String> {
    let saved = place.read_record().and_then(|record| {
        let _lock = record.map(|record| files::lock(&record.spec.folder)).transpose()?;
        save_locked(place)
    });
    notes_of(place, saved)
}

/// Saves those for the same folder as `new`. The caller holds the lock of that folder.
pub fn save_left_beside(new: &Place) -> Vec<String> {
    match Place::all(&new.state_dir) {
        Ok(all) => {
            let left = all.iter().filter(|place| place.is_for_same_folder(new));
            left.flat_map(|place| notes_of(place, save_locked(place))).collect()
        }
        Err(error) => {
            vec![format!("cannot look for agent state that earlier sessions left unsaved: {error}")]
        }
    }
}

fn save_locked(place: &Place) -> io::Result<Vec<String>> {
    let Some(claim) = place.claim()? else { return Ok(Vec::new()) };
    match place.read_record()? {
        Some(record) if place.is_whole() => Ok(StandIn::new(place.clone(), claim, record).close_locked()),
        _ => place.remove().map(|()| Vec::new()),
    }
}

fn notes_of(place: &Place, saved: io::Result<Vec<String>>) -> Vec<String> {
    let notes = saved.unwrap_or_else(|error| {
        vec![format!(
            "cannot save the agent's state in {} ({error}); take what you need from it, and remove it",
            place.root()
        )]
    });
    notes.into_iter().map(|note| format!("of the earlier session {}: {note}", place.session)).collect()
}
