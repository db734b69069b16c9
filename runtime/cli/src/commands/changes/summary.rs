//! The report that is printed when a session has ended.

use std::io::IsTerminal;

use airlock_actors::Outcome;
use airlock_base::StateDir;
use airlock_base::output::{print_notice, print_notice_line};
use airlock_journal::JournalError;
use airlock_journal::changes::{Changes, Diff, Range};
use airlock_journal::store::{Store, Unavailable};

/// With more changed paths than this, the user would have to wait for the summary.
const MAX_PATHS: usize = 100_000;

/// Prints the notes of `outcome`. If an agent has ended at a terminal, also says what it has changed.
pub fn print_exit_report(state: &StateDir, outcome: &Outcome) {
    outcome.notes.iter().for_each(print_notice);
    let Some(id) = outcome.agent_session.as_ref().filter(|_| std::io::stderr().is_terminal()) else { return };
    let summary = match summarise(&Store::new(&state.path), id.as_str()) {
        Ok(Some(summary)) => summary,
        Ok(None) | Err(JournalError::Unavailable { cause: Unavailable::TurnedOff, .. }) => return,
        Err(JournalError::TooManyPaths(limit)) => format!("more than {limit} paths changed"),
        Err(error) => return print_notice(error),
    };
    print_notice(format_args!("session {id}: {summary}"));
    print_notice_line(format_args!("  to see the changes:  airlock diff {id}"));
    print_notice_line(format_args!("  to undo them:        airlock undo {id}"));
}

fn summarise(store: &Store, id: &str) -> Result<Option<String>, JournalError> {
    let Some(mut journal) = store.open(id)? else { return Ok(None) };
    // Without a current directory, the workspace is taken to be where it was.
    airlock_base::paths::current_dir().iter().for_each(|cwd| _ = journal.find_workspace_around(cwd));
    let changes = Changes::read(&journal, Range::Since(0), MAX_PATHS)?;
    Ok(Diff::new(&changes, &[])?.summary())
}
