//! What a session can do with one path.

use airlock_actors::agent_state::StateSpec;
use airlock_sandbox::{AbsPath, Access, Answer, Found, Visibility};
use serde::Serialize;

use super::FsRule;
use crate::blueprint::Blueprint;
use crate::output::print;
use crate::{Context, Error};

#[derive(Serialize)]
pub struct PathAnswer {
    /// Where the path leads.
    path: String,
    /// `rw`, `ro`, `deny`; `private` if the session has its own in place of the host's; `copy` if that starts as the host's.
    access: &'static str,
    readable: bool,
    writable: bool,
    movable: bool,
    source: String,
    rule: Option<FsRule>,
    notes: Vec<&'static str>,
}

impl PathAnswer {
    pub fn new(blueprint: &Blueprint<'_>, path: &AbsPath) -> Result<Self, Error> {
        let plan = blueprint.plan()?;
        let state = blueprint.agent_files()?.1;
        // A settings file that the host keeps elsewhere is a link into the stand-in.
        let moved = state.iter().find_map(|state| {
            Some(state.folder.join(&state.settings.iter().find(|file| file.host == *path)?.name))
        });
        let mut answer = plan.answer(path).context(format_args!("look up {path}"))?;
        if let Some((state, _)) = state.as_ref().zip(moved.as_ref()) {
            answer = Answer {
                target: path.clone(),
                ..plan.answer(&state.folder).context(format_args!("look up {path}"))?
            };
        }
        let in_state = state
            .as_ref()
            .filter(|_| answer.visibility == Visibility::Private)
            .and_then(|state| in_stand_in(state, moved.as_ref().unwrap_or(&answer.target)));
        let access = match (answer.visibility, in_state) {
            (_, Some((access, _))) => access,
            (Visibility::Hidden, _) => "deny",
            (Visibility::Private, _) => "private",
            (Visibility::ReadOnly, _) => "ro",
            (Visibility::Writable, _) => "rw",
        };
        Ok(Self {
            path: answer.target.to_string(),
            access,
            readable: answer.visibility.shows_host() || access == "copy",
            writable: answer.visibility == Visibility::Writable || access == "copy",
            movable: answer.movable,
            source: answer
                .rule
                .as_ref()
                .map_or_else(|| "built-in".to_owned(), |rule| rule.source.to_string()),
            rule: answer.rule.as_ref().map(FsRule::from),
            notes: notes(&answer).into_iter().chain(in_state.map(|(_, note)| note)).collect(),
        })
    }

    pub fn print(&self) -> Result<(), Error> {
        let verdict = match self.access {
            "rw" | "copy" => "readable and writable",
            "ro" => "read-only",
            "private" => "hidden; the session has its own, which is gone when it ends",
            _ => "denied: hidden from the session",
        };
        print(format_args!("{}: {verdict}", self.path))?;
        self.rule.iter().try_for_each(|rule| {
            print(format_args!("  decided by {}:{} ({})", rule.access, rule.path, rule.from))
        })?;
        self.notes.iter().try_for_each(|note| print(format_args!("  {note}")))
    }
}

fn notes(answer: &Answer) -> Vec<&'static str> {
    let names_it = answer
        .rule
        .as_ref()
        .is_some_and(|rule| rule.path == answer.target && rule.access == Access::ReadWrite);
    let notes = [
        (answer.visibility == Visibility::Writable && !answer.movable, "it cannot be moved or removed"),
        (
            answer.holds_later,
            "the rule's path is absent, beneath a writable folder; it is protected once it appears",
        ),
        (
            answer.found == Found::Socket && !names_it,
            "it is a socket, and only an rw: rule that names it lets the session connect",
        ),
    ];
    notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect()
}

/// The access to `path` if it is in the agent's state folder and is not mounted from the host, and a note.
fn in_stand_in(state: &StateSpec, path: &AbsPath) -> Option<(&'static str, &'static str)> {
    let Some(name) = path.strip_prefix(&state.folder).ok()?.iter().next() else {
        return Some(("copy", "the session has a stand-in for this folder; ask about the entries in it"));
    };
    Some(if state.settings.iter().any(|file| *file.name == *name) {
        ("copy", "the session has a copy, and only changes to harmless keys reach the host")
    } else if state.login.iter().any(|login| login == name)
        || !(state.protects(name) || state.private.cover(name) || state.mounted.contains(name))
    {
        ("copy", "the session has a copy, and its changes reach the host")
    } else {
        ("private", "what the session puts here does not reach the host")
    })
}
