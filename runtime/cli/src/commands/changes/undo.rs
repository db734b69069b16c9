//! `airlock undo` and `airlock redo`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use airlock_base::output::{print, print_notice, print_table};
use airlock_base::{Context, StateDir};
use airlock_control::client::Client;
use airlock_control::protocol::{Reply, Request, SessionRequest};
use airlock_journal::JournalError;
use airlock_journal::changes::count;
use airlock_journal::log::RestoreKind;
use airlock_journal::restore::{self, ListedStep, Report, Restorer};
use airlock_journal::store::Journal;
use airlock_policy::trust;
use clap::Args;

use super::paths::selected_paths;
use super::selection::SelectedSession;
use crate::commands::help::SESSION_HELP;
use crate::error::Error;

/// The most steps that are listed, except in a dry run.
const MAX_LISTED: usize = 30;
/// How long the processes of a session whose daemon is gone may take to end.
const ORPHAN_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Args)]
pub struct UndoArgs {
    #[command(flatten)]
    common: RedoArgs,
    /// Go back only to a checkpoint: its number, its name, or `last` for the last prompt that changed something
    #[arg(long, value_name = "CHECKPOINT")]
    to: Option<String>,
    /// Undo only these files and folders
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

#[derive(Args)]
pub struct RedoArgs {
    #[arg(help = SESSION_HELP)]
    session: Option<String>,
    /// Show what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Also restore the paths that someone else has changed since; their versions are saved first
    #[arg(long)]
    force: bool,
}

impl UndoArgs {
    pub fn run(self) -> Result<(), Error> {
        let request = restore::Request {
            checkpoint: self.to,
            paths: selected_paths(&self.paths)?,
            ..self.common.request(RestoreKind::Undo)
        };
        self.common.restore(&request)
    }
}

impl RedoArgs {
    pub fn run(self) -> Result<(), Error> {
        self.restore(&self.request(RestoreKind::Redo))
    }

    fn request(&self, kind: RestoreKind) -> restore::Request {
        restore::Request {
            kind,
            checkpoint: None,
            paths: Vec::new(),
            force: self.force,
            max_paths: usize::MAX,
        }
    }

    fn restore(&self, request: &restore::Request) -> Result<(), Error> {
        let (session, kind) = (SelectedSession::find(self.session.as_deref())?, request.kind);
        let Some(journal) = &session.journal else {
            return match kind {
                RestoreKind::Undo => session.print_no_changes(),
                RestoreKind::Redo => Err(JournalError::NothingToRedo(session.id).into()),
            };
        };
        if self.dry_run || !self.yes {
            let preview = request.preview(journal)?;
            print_steps(&preview, if self.dry_run { usize::MAX } else { MAX_LISTED })?;
            if self.dry_run {
                print_remarks(&preview, kind);
                return Ok(());
            }
            if !preview.has_no_steps() && !confirm(&preview, kind, &session.id)? {
                return Err(Error::RestoreDeclined);
            }
        }
        let restorer = Restorer::lock(journal.clone())?;
        let pause = pause(&session.state, journal)?;
        let report = restorer.restore(request)?;
        if let Some(daemon) = pause {
            // If the daemon has gone meanwhile, so has the session.
            daemon.send(&(), &[]).and_then(|()| daemon.receive()).ok();
        }
        if self.yes {
            print_steps(&report, MAX_LISTED)?;
        }
        print_remarks(&report, kind);
        if kind == RestoreKind::Undo {
            print_held_changes(&session.state, journal)?;
        }
        match report.left_alone.len() {
            0 => Ok(()),
            left => Err(Error::RestoreIncomplete {
                left,
                forcible: report.left_alone.iter().filter(|left| left.why.yields_to_force()).count(),
            }),
        }
    }
}

fn confirm(preview: &Report, kind: RestoreKind, session: &str) -> Result<bool, Error> {
    if !trust::has_terminal() {
        return Err(Error::RestoreUnconfirmed);
    }
    print_remarks(preview, kind);
    let (verb, reverse) = if kind == RestoreKind::Undo { ("Undo", "redo") } else { ("Redo", "undo") };
    Ok(trust::ask(&format!(
        "{verb} {} of session {session}? `airlock {reverse}` reverses that.",
        preview.extent()
    ))?)
}

/// Pauses the session if it is running. It continues when the returned connection is closed.
fn pause(state: &StateDir, journal: &Journal) -> Result<Option<Client>, Error> {
    let start = Instant::now();
    while journal.is_live()? {
        if let Some(daemon) = Client::connect(state)? {
            daemon.send(&Request::Session(journal.meta.session.clone(), SessionRequest::Pause), &[])?;
            if matches!(daemon.receive()?.0, Reply::Done) {
                return Ok(Some(daemon));
            }
        }
        if start.elapsed() > ORPHAN_TIMEOUT {
            return Err(Error::CannotPause(journal.meta.session.clone()));
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(None)
}

fn print_steps(report: &Report, limit: usize) -> Result<(), Error> {
    let row = |ListedStep { path, action, from }: &ListedStep| {
        [action.to_string(), from.as_ref().map_or_else(|| path.clone(), |from| format!("{from} -> {path}"))]
    };
    let in_git = ["restore".to_owned(), format!("{} of git's own files", report.git_steps)];
    print_table(report.steps.iter().take(limit).map(row).chain((report.git_steps > 0).then_some(in_git)))?;
    if let Some(more) = report.steps.len().checked_sub(limit).filter(|more| *more > 0) {
        print(format_args!("and {}, which --dry-run lists", count(more, "more path")))?;
    }
    Ok(())
}

fn print_remarks(report: &Report, kind: RestoreKind) {
    for left in &report.left_alone {
        print_notice(format_args!("{} is left alone: {}", left.path, left.why));
    }
    report.notes.iter().for_each(print_notice);
    if report.has_no_steps() && report.left_alone.is_empty() {
        print_notice(format_args!("there is nothing to {kind}"));
    }
}

/// A held change has not reached the host, so an undo has nothing to take back.
fn print_held_changes(state: &StateDir, journal: &Journal) -> Result<(), Error> {
    let store = airlock_held::Store::new(&state.path, &journal.workspace);
    let mut changes = store.changes().context("read the held changes")?;
    changes.retain(|change| change.sessions.contains(&journal.meta.session));
    airlock_held::reminder(&changes, &journal.workspace).into_iter().for_each(print_notice);
    Ok(())
}
