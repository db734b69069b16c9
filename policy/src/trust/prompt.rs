//! Shows what a policy would grant, and asks.

use std::io::{self, IsTerminal, Write};

use airlock_base::Context;
use airlock_base::output::{print_notice, print_notice_line};

use super::Review;
use crate::Error;

/// More lines than these could push the worst of them off the screen unnoticed.
const SCREENFUL: usize = 20;

pub fn show(review: &Review<'_>) {
    let lines = review.concerns.len() + review.grants.len();
    print_notice(format_args!(
        "{} {}",
        review.name(),
        if lines == 0 { "only narrows what a session may do" } else { "would let a session:" }
    ));
    review.grants.iter().chain(&review.concerns).for_each(|line| print_notice_line(format_args!("  {line}")));
    let warnings = review.project.chain.policy.warnings(review.setting);
    warnings.iter().for_each(|warning| print_notice_line(format_args!("Warning: {warning}")));
    if lines > SCREENFUL {
        print_notice_line(format_args!("These are {lines} lines; scroll up and read them all."));
    }
    review
        .project
        .chain
        .files
        .iter()
        .skip(1)
        .for_each(|(base, _)| print_notice_line(format_args!("It builds on {base}.")));
    print_notice_line(format_args!("SHA-256: {}", review.digest));
}

pub fn has_terminal() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Anything but a yes is a no.
pub fn ask(question: &str) -> Result<bool, Error> {
    write!(io::stderr(), "{question} [y/N] ").context("ask for approval")?;
    // Byte by byte: what is typed after this line is the command's.
    let (mut answer, mut byte) = (Vec::new(), [0]);
    while rustix::io::retry_on_intr(|| rustix::io::read(io::stdin(), &mut byte)).context("read the answer")?
        == 1
        && !b"\r\n".contains(&byte[0])
    {
        answer.push(byte[0].to_ascii_lowercase());
    }
    Ok(matches!(answer.trim_ascii(), b"y" | b"yes"))
}
