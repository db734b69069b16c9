//! Prints a held change as a diff. Every character that a terminal would act on is escaped.

use std::time::Duration;

use airlock_base::IoError;
use airlock_base::output::{Colour, print, print_coloured};
use airlock_held::{Change, Content, ContentKind};
use similar::{ChangeTag, TextDiff};

/// After this long, the diff is completed quickly, and may not be the shortest.
const DIFF_TIME_LIMIT: Duration = Duration::from_secs(2);
/// A longer diff could scroll a dangerous line off the screen unnoticed.
const SCREEN_LINES: usize = 40;

pub fn print_diff(change: &Change) -> Result<(), IoError> {
    if let Some(problem) = &change.problem {
        return print(format_args!("It cannot be shown: {problem}"));
    }
    let [old_kind, new_kind] =
        [&change.host, &change.version].map(|content| content.as_ref().map(describe_kind));
    match (old_kind, new_kind) {
        (Some(old), Some(new)) if old != new => print(format_args!("It was {old}, and becomes {new}."))?,
        (None, Some(new)) => print(format_args!("It is {new}."))?,
        _ => {}
    }
    let [old, new] =
        [&change.host, &change.version].map(|content| content.as_ref().map(as_text).unwrap_or_default());
    let diff = TextDiff::configure().timeout(DIFF_TIME_LIMIT).diff_lines(&old, &new);
    let mut line_count = 0;
    for hunk in diff.unified_diff().iter_hunks() {
        print_coloured(&[(Colour::Cyan, hunk.header().to_string())])?;
        for line in hunk.iter_changes() {
            let colour = match line.tag() {
                ChangeTag::Delete => Colour::Red,
                ChangeTag::Insert => Colour::Green,
                ChangeTag::Equal => Colour::Plain,
            };
            let text = line.value().strip_suffix('\n').unwrap_or(line.value());
            print_coloured(&[(colour, format!("{}{}", line.tag(), text.replace('\t', "    ")))])?;
            line_count += 1 + text.len() / 200;
        }
    }
    if line_count > SCREEN_LINES {
        print("This diff is long; scroll up and read all of it.")?;
    }
    Ok(())
}

fn describe_kind(content: &Content) -> String {
    match content.kind {
        ContentKind::File(mode) => format!("a file with mode {mode:03o}"),
        ContentKind::Symlink => "a symlink".to_owned(),
    }
}

/// Bytes that are not UTF-8 are written as escapes, so that two different files never look the same.
fn as_text(content: &Content) -> String {
    let chunks = content.bytes.utf8_chunks();
    chunks.map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}
