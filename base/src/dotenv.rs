//! Recognizes `.env` files by their names.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// By convention, files with these suffixes hold no secret, and are edited and committed like any other file.
const TEMPLATE_SUFFIXES: [&[u8]; 4] = [b"example", b"sample", b"template", b"dist"];

/// Whether a file with this name is hidden by default: `.env`, or a variant such as `.env.local`, `.env-prod` or
/// `.env~` that is not a template.
pub fn is_dotenv_name(name: &OsStr) -> bool {
    let name = name.as_bytes();
    let is_template = || TEMPLATE_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
    match name.strip_prefix(b".env") {
        Some([]) => true,
        Some([b'.' | b'-' | b'_' | b'~', ..]) => !is_template(),
        _ => false,
    }
}
