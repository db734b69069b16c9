//! Shows what a policy would grant, and asks the user.

use std::io::{self, IsTerminal, Write};

use airlock_base::output::{print_notice, print_notice_line};
use airlock_base::{Context, IoError};

use super::review::Review;

/// A longer list could scroll a dangerous grant off the screen unnoticed.
const SCREEN_LINES: usize = 20;

/// Prints the grants, concerns, warnings, bases and digest of the policy.
pub fn show(review: &Review<'_>) {
    let line_count = review.concerns.len() + review.grants.len();
    let heading = if line_count == 0 { "only narrows what a session may do" } else { "would let a session:" };
    print_notice(format_args!("{} {heading}", review.name()));
    for line in review.grants.iter().chain(&review.concerns) {
        print_notice_line(format_args!("  {line}"));
    }
    let loaded = &review.project.loaded;
    for warning in loaded.policy.warnings(review.context) {
        print_notice_line(format_args!("Warning: {warning}"));
    }
    if line_count > SCREEN_LINES {
        print_notice_line(format_args!("These are {line_count} lines; scroll up and read them all."));
    }
    for base in loaded.files.iter().skip(1) {
        print_notice_line(format_args!("It builds on {}.", base.path));
    }
    print_notice_line(format_args!("SHA-256: {}", review.digest));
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
