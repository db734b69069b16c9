//! `airlock explain --path`: what a session can do with one path.

use airlock_base::output::print;
use airlock_base::paths::real_path;
use airlock_base::resolve::PathKind;
use airlock_base::{AbsPath, Context, IoError, is_dotenv_name};
use airlock_policy::language::BuiltInBase;
use airlock_policy::resolve::ResolvedPolicy;
use airlock_policy::spec::{SaveTarget, StateSpec};
use airlock_policy::summary::FsRule;
use airlock_sandbox::{Access, Mount, MountKind, Origin, PathAccess, Plan, Visibility};
use serde::Serialize;

use crate::error::Error;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum AccessKind {
    #[serde(rename = "rw")]
    ReadWrite,
    #[serde(rename = "ro")]
    ReadOnly,
    /// The session can change the path, but the host gets the change only after a review.
    Hold,
    Deny,
    /// The session has its own file or directory in place of the host's.
    Private,
    /// Like `Private`, but the session's version starts as a copy of the host's.
    Copy,
    /// The session reads the host's file, and its changes stay in the workspace's private layer.
    Layer,
    /// The session reads the file without its secrets.
    Redacted,
}

impl From<Visibility> for AccessKind {
    fn from(visibility: Visibility) -> Self {
        match visibility {
            Visibility::Hidden => Self::Deny,
            Visibility::Private => Self::Private,
            Visibility::ReadOnly => Self::ReadOnly,
            Visibility::Writable => Self::ReadWrite,
        }
    }
}

/// The result of `airlock explain --path`. It is also the output of `--json`.
#[derive(Serialize)]
pub struct PathExplanation {
    /// The path after resolving symlinks.
    path: String,
    access: AccessKind,
    readable: bool,
    writable: bool,
    movable: bool,
    source: String,
    rule: Option<FsRule>,
    /// Why a change is held, or why a secret is hidden.
    #[serde(skip_serializing_if = "Option::is_none")]
    why: Option<String>,
    notes: Vec<&'static str>,
}

impl PathExplanation {
    pub fn new(resolved: &ResolvedPolicy<'_>, plan: &Plan, path: &AbsPath) -> Result<Self, Error> {
        let (_, agent_states) = resolved.agent_files()?;
        let look_up = |path: &AbsPath| plan.access_to(path).context(format_args!("look up {path}"));
        let copied_file = CopiedFile::find(&agent_states, path)?;
        let lookup = match &copied_file {
            Some(file) => PathAccess { target: path.clone(), ..look_up(&file.state.folder)? },
            None => look_up(path)?,
        };

        let mut access = if lookup.held.is_some() { AccessKind::Hold } else { lookup.visibility.into() };
        let mut notes = rule_notes(&lookup);
        let mut why = lookup.held.as_ref().map(ToString::to_string);
        if let Some(secret) = &lookup.secret {
            why = Some(secret.kind.reason().to_owned());
            let is_mounted_copy =
                matches!(plan.mounts.get(&lookup.target), Some(Mount { kind: MountKind::Text(_), .. }));
            if is_mounted_copy || (secret.copy.is_some() && plan.secrets.contains_key(&lookup.target)) {
                access = AccessKind::Redacted;
            }
            notes.push("to show it whole, pass --allow-read with its path");
        } else if lookup.is_root_only {
            why = Some("only root can read it".to_owned());
        }
        if lookup.is_in_layer && access == AccessKind::ReadOnly {
            access = AccessKind::Layer;
        } else if lookup.is_in_layer {
            notes.push("the session can have its own version, in the workspace's private layer");
        }
        let session_path = copied_file.as_ref().map_or(&lookup.target, |file| &file.path_in_stand_in);
        if lookup.visibility == Visibility::Private
            && let Some(entry) =
                agent_states.iter().find_map(|state| StandInEntry::classify(state, session_path))
        {
            access = entry.access();
            notes.push(entry.note());
        }
        if resolved.base() != BuiltInBase::None && is_future_dotenv_file(&lookup) {
            notes.push(
                "in the workspace, a file of this name is hidden once it holds something that git does not",
            );
        }

        Ok(Self {
            path: lookup.target.to_string(),
            access,
            readable: (lookup.visibility.shows_host() && access != AccessKind::Redacted)
                || access == AccessKind::Copy,
            writable: lookup.visibility == Visibility::Writable
                || access == AccessKind::Copy
                || lookup.is_in_layer,
            movable: lookup.movable || access == AccessKind::Layer,
            source: match &lookup.rule {
                Some(rule) => rule.source.to_string(),
                None => Origin::BuiltIn.to_string(),
            },
            rule: lookup.rule.as_ref().map(FsRule::from),
            why,
            notes,
        })
    }

    pub fn print(&self) -> Result<(), IoError> {
        let access = match self.access {
            AccessKind::ReadWrite | AccessKind::Copy => "readable and writable",
            AccessKind::Hold => {
                "readable and writable, but a change reaches the host only through `airlock review`"
            }
            AccessKind::Layer => {
                "readable and writable, but a change stays in this workspace's private layer"
            }
            AccessKind::Redacted => "the session reads a copy without the secrets",
            AccessKind::ReadOnly => "read-only",
            AccessKind::Private => "hidden; the session has its own, which is gone when it ends",
            AccessKind::Deny => "denied: hidden from the session",
        };
        print(format_args!("{}: {access}", self.path))?;
        if let Some(why) = &self.why {
            print(format_args!(
                "  {} because {why}",
                if self.access == AccessKind::Hold { "held" } else { "hidden" }
            ))?;
        } else if let Some(rule) = &self.rule {
            print(format_args!("  decided by {}:{} ({})", rule.access, rule.path, rule.from))?;
        }
        self.notes.iter().try_for_each(|note| print(format_args!("  {note}")))
    }
}

/// The exceptions to the access that the deciding rule gives.
fn rule_notes(lookup: &PathAccess) -> Vec<&'static str> {
    let mut notes = Vec::new();
    if lookup.visibility == Visibility::Writable && !lookup.movable {
        notes.push("it cannot be moved or removed");
    }
    if lookup.applies_once_created {
        notes.push("the session cannot create it; if the host does, it is hidden after a short delay");
    }
    let has_exact_rw_rule = lookup
        .rule
        .as_ref()
        .is_some_and(|rule| rule.path == lookup.target && rule.access == Access::ReadWrite);
    if lookup.kind == PathKind::Socket && !has_exact_rw_rule {
        notes.push("it is a socket, and only an rw: rule that names it lets the session connect");
    }
    notes
}

/// Whether the path is a `.env` file that does not exist yet, and that no rule names exactly.
fn is_future_dotenv_file(lookup: &PathAccess) -> bool {
    lookup.visibility.shows_host()
        && !lookup.kind.exists()
        && lookup.target.file_name().is_some_and(is_dotenv_name)
        && lookup.rule.as_ref().is_some_and(|rule| rule.path != lookup.target)
}

/// An agent's settings or login file, of which the session gets a copy in the stand-in.
struct CopiedFile<'a> {
    state: &'a StateSpec,
    path_in_stand_in: AbsPath,
}

impl<'a> CopiedFile<'a> {
    /// Does not follow a symlink in the last component of `path`, because the copy is a regular file even if the host
    /// has a symlink. In the session, a settings file outside the agent's state directory is a symlink to its copy.
    fn find(states: &'a [StateSpec], path: &AbsPath) -> Result<Option<Self>, Error> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(None) };
        let path = real_path(&parent)?.join(name);
        for state in states {
            if let Some(file) = state.settings.iter().find(|file| file.host == path) {
                return Ok(Some(Self { state, path_in_stand_in: state.folder.join(&file.name) }));
            }
            if state.login.iter().any(|file| state.folder.join(&file.name) == path) {
                return Ok(Some(Self { state, path_in_stand_in: path }));
            }
        }
        Ok(None)
    }
}

/// The kinds of path in a stand-in, by what happens to the session's changes.
#[derive(Clone, Copy)]
enum StandInEntry {
    Root,
    Settings,
    Login,
    SavedToHost,
    SavedToPrivateLayer,
    Discarded,
}

impl StandInEntry {
    /// Returns `None` if `path` is outside the agent's state directory. `path` must not be mounted from the host.
    fn classify(state: &StateSpec, path: &AbsPath) -> Option<Self> {
        let Some(name) = path.strip_prefix(&state.folder).ok()?.iter().next() else {
            return Some(Self::Root);
        };
        let entry = if state.settings.iter().any(|file| *file.name == *name) {
            Self::Settings
        } else if state.is_login_or_settings(name) {
            Self::Login
        } else if state.per_workspace.contains(name) {
            Self::SavedToPrivateLayer
        } else if state.mounted.contains(name) {
            Self::Discarded
        } else {
            match state.save_target(name) {
                SaveTarget::Host => Self::SavedToHost,
                SaveTarget::PrivateLayer => Self::SavedToPrivateLayer,
                _ => Self::Discarded,
            }
        };
        Some(entry)
    }

    fn access(self) -> AccessKind {
        match self {
            Self::Discarded => AccessKind::Private,
            _ => AccessKind::Copy,
        }
    }

    fn note(self) -> &'static str {
        match self {
            Self::Root => "the session has a stand-in for this folder; ask about the entries in it",
            Self::Settings => "the session has a copy, and only changes to harmless keys reach the host",
            Self::Login => "the session has a copy, and a renewed login reaches the host",
            Self::SavedToHost => "the session has a copy, and its changes reach the host",
            Self::SavedToPrivateLayer => {
                "its changes are kept for this workspace's later sessions, and never reach the host"
            }
            Self::Discarded => "what the session puts here does not reach the host",
        }
    }
}
