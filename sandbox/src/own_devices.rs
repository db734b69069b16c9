//! What every sandbox has in its `/dev`.

use std::ffi::OsStr;

pub const NODES: [&str; 6] = ["full", "null", "random", "tty", "urandom", "zero"];
pub const LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];

/// Whether every sandbox has an entry of this name in `/dev`.
pub fn is_own_device(name: &OsStr) -> bool {
    NODES.into_iter().chain(LINKS.map(|(link, _)| link)).chain(["pts", "airlock"]).any(|own| name == own)
}
