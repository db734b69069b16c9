//! Help text that several commands share.

use clap::builder::{StyledStr, Styles};

/// The help of the optional argument that selects a session.
pub const SESSION_HELP: &str = "The session's name, its id, or the start of its id \
                                [default: this workspace's running session, or its latest]";

/// Formats the `Examples:` section of a command's help. A line may end in ` # comment`, and the comments are aligned.
pub fn examples(lines: &[&str]) -> StyledStr {
    let header = *Styles::default().get_header();
    let width = lines.iter().filter_map(|line| line.find(" # ")).max().unwrap_or(0);
    let mut text = format!("{header}Examples:{header:#}");
    for line in lines {
        text += &match line.split_once(" # ") {
            Some((command, comment)) => format!("\n  {command:width$}  # {comment}"),
            None => format!("\n  {line}"),
        };
    }
    text.into()
}
