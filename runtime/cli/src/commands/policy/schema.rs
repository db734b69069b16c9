//! `airlock schema`.

use airlock_base::IoError;
use airlock_base::output::print;
use airlock_policy::language::json_schema;

pub fn print_schema() -> Result<(), IoError> {
    format!("{:#}", json_schema()).lines().try_for_each(print)
}
