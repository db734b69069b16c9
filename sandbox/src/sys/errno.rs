//! Converts the return value of a C function to a `Result`.

use std::io;

/// Returns `errno` as an error if `return_value` is -1.
pub fn check_errno(return_value: impl Into<i64>) -> io::Result<i64> {
    match return_value.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}
