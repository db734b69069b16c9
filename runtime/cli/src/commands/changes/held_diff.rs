//! Prints a held change as a diff. Every character that a terminal would act on is escaped.

use airlock_base::IoError;
use airlock_base::output::print;
use airlock_held::Change;

use super::diff::print_patch_line;

/// A longer diff could scroll a dangerous line off the screen unnoticed.
const SCREEN_LINES: usize = 40;

pub fn print_diff(change: &Change) -> Result<(), IoError> {
    change.describe_file().into_iter().try_for_each(print)?;
    let mut line_count = 0;
    for line in change.hunks().split_terminator('\n') {
        print_patch_line(line)?;
        line_count += 1 + line.len() / 200;
    }
    if line_count > SCREEN_LINES {
        print("This diff is long; scroll up and read all of it.")?;
    }
    Ok(())
}
