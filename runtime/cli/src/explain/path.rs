//! What a session can do with one path.

use airlock_base::output::print;
use airlock_base::paths::real_path;
use airlock_base::resolve::PathKind;
use airlock_base::{AbsPath, Context};
use airlock_policy::blueprint::Blueprint;
use airlock_policy::language::Foundation;
use airlock_policy::spec::{Destination, StateSpec};
use airlock_policy::summary::FsRule;
use airlock_sandbox::{Access, Answer, Plan, Visibility, is_dotenv_name};
use serde::Serialize;

use crate::Error;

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
    pub fn new(blueprint: &Blueprint<'_>, plan: &Plan, path: &AbsPath) -> Result<Self, Error> {
        let states = blueprint.agent_files()?.1;
        let look_up = |path: &AbsPath| plan.answer(path).context(format_args!("look up {path}"));
        // A copy is no link, whatever the host has; and a settings file kept elsewhere is a link to its copy.
        let unfollowed = path
            .parent()
            .zip(path.file_name())
            .map(|(folder, name)| real_path(&folder).map(|folder| folder.join(name)))
            .transpose()?;
        let copy = states.iter().find_map(|state| {
            let path = unfollowed.clone()?;
            let settings = state
                .settings
                .iter()
                .find(|file| file.host == path)
                .map(|file| state.folder.join(&file.name));
            Some((
                state,
                settings.or(state
                    .login
                    .iter()
                    .any(|file| state.folder.join(&file.name) == path)
                    .then_some(path))?,
            ))
        });
        let answer = match &copy {
            Some((state, _)) => Answer { target: path.clone(), ..look_up(&state.folder)? },
            None => look_up(path)?,
        };
        let inside = copy.as_ref().map_or(&answer.target, |(_, inside)| inside);
        let in_state = states
            .iter()
            .filter(|_| answer.visibility == Visibility::Private)
            .find_map(|state| in_stand_in(state, inside));
        let is_new_dotenv = blueprint.base() != Foundation::None
            && answer.visibility.shows_host()
            && !answer.found.exists()
            && answer.target.file_name().is_some_and(is_dotenv_name)
            && answer.rule.as_ref().is_some_and(|rule| rule.path != answer.target);
        let dotenv_note = is_new_dotenv.then_some(
            "in the workspace, a file of this name is hidden once it holds something that git does not",
        );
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
                .map_or_else(|| airlock_sandbox::Source::BUILT_IN.to_owned(), |rule| rule.source.to_string()),
            rule: answer.rule.as_ref().map(FsRule::from),
            notes: notes(&answer)
                .into_iter()
                .chain(in_state.map(|(_, note)| note))
                .chain(dotenv_note)
                .collect(),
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
        Ok(self.notes.iter().try_for_each(|note| print(format_args!("  {note}")))?)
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
            answer.found == PathKind::Socket && !names_it,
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
    let for_workspace = "its changes are kept for this workspace's later sessions, and never reach the host";
    Some(match state.destination(name) {
        _ if state.settings.iter().any(|file| *file.name == *name) => {
            ("copy", "the session has a copy, and only changes to harmless keys reach the host")
        }
        _ if state.is_login_or_settings(name) => {
            ("copy", "the session has a copy, and a renewed login reaches the host")
        }
        _ if state.per_workspace.contains(name) => ("copy", for_workspace),
        Destination::Host if !state.mounted.contains(name) => {
            ("copy", "the session has a copy, and its changes reach the host")
        }
        Destination::Layer if !state.mounted.contains(name) => ("copy", for_workspace),
        _ => ("private", "what the session puts here does not reach the host"),
    })
}
