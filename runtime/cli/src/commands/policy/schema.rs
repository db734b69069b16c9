//! `airlock schema`.

use airlock_base::IoError;
use airlock_base::output::print;
use airlock_policy::language::SCHEMA;

pub fn print_schema() -> Result<(), IoError> {
    SCHEMA.lines().try_for_each(print)
}
