//! Shows what a policy would grant, and asks the user.

use std::io::{self, IsTerminal, Write};

use airlock_base::output::{print_notice, print_notice_line};
use airlock_base::{Context, IoError};

use super::review::Review;
use super::store::group_details;

/// A longer list could scroll a dangerous grant off the screen unnoticed.
const SCREEN_LINES: usize = 20;

/// Prints the grants, concerns, warnings, bases and digest of the policy. If another version was approved, it prints
/// only the grants that differ.
pub fn show(review: &Review<'_>) {
    let is_approved = |grant: &String| review.approved_grants.as_ref().is_some_and(|old| old.contains(grant));
    let (unchanged, new): (Vec<_>, Vec<_>) = group_details(&review.grants).into_iter().partition(is_approved);
    let lines = Vec::from_iter(
        new.iter().flat_map(|grant| grant.split('\n')).chain(review.concerns.iter().map(String::as_str)),
    );
    let line_count = lines.len();
    let heading = match (review.approved_grants.is_some(), line_count) {
        (false, 0) => "only narrows what a session may do",
        (false, _) => "would let a session:",
        (true, 0) => "has changed since you approved it, and grants nothing new",
        (true, _) => "has changed since you approved it, and would let a session:",
    };
    print_notice(format_args!("{} {heading}", review.name()));
    lines.iter().for_each(|line| print_notice_line(format_args!("  {line}")));
    let withdrawn = review.withdrawn_grants();
    if !withdrawn.is_empty() {
        print_notice_line("It no longer lets a session:");
        withdrawn
            .iter()
            .flat_map(|grant| grant.split('\n'))
            .for_each(|line| print_notice_line(format_args!("  {line}")));
    }
    if !review.added_restrictions.is_empty() {
        print_notice_line("It has these new restrictions:");
        review.added_restrictions.iter().for_each(|line| print_notice_line(format_args!("  {line}")));
    }
    if !unchanged.is_empty() {
        let count = unchanged.len();
        print_notice_line(format_args!(
            "Grants that are as you approved them: {count}. `airlock explain` lists them."
        ));
    }
    let loaded = &review.project.loaded;
    for warning in loaded.policy.warnings(review.context) {
        print_notice_line(format_args!("Warning: {warning}"));
    }
    warn_if_long(line_count);
    for base in loaded.files.iter().skip(1) {
        print_notice_line(format_args!("It builds on {}.", base.path));
    }
    print_notice_line(format_args!("SHA-256: {}", review.digest));
}

/// Tells the user to scroll up if the list that was just printed does not fit on a screen.
pub fn warn_if_long(line_count: usize) {
    if line_count > SCREEN_LINES {
        print_notice_line(format_args!("These are {line_count} lines; scroll up and read them all."));
    }
}

/// Whether the user can be prompted.
pub fn has_terminal() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Asks a question on the terminal. Returns true only for the answers `y` and `yes`.
pub fn ask(question: &str) -> Result<bool, IoError> {
    Ok(matches!(prompt(&format!("{question} [y/N]"))?.as_deref(), Some("y" | "yes")))
}

/// Prints `question`, and reads a line from the terminal, in lower case. Returns `None` at the end of the input.
pub fn prompt(question: &str) -> Result<Option<String>, IoError> {
    write!(io::stderr(), "{question} ").context("ask a question")?;
    // The read is unbuffered, because whatever is typed after this line belongs to the session's command.
    let mut answer = Vec::new();
    loop {
        let mut byte = [0];
        let count = rustix::io::retry_on_intr(|| rustix::io::read(io::stdin(), &mut byte))
            .context("read the answer")?;
        if count == 0 || matches!(byte[0], b'\r' | b'\n') {
            let is_closed = count == 0 && answer.is_empty();
            return Ok((!is_closed).then(|| String::from_utf8_lossy(answer.trim_ascii()).into_owned()));
        }
        answer.push(byte[0].to_ascii_lowercase());
    }
}
