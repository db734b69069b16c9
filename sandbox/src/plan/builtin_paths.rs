//! The paths that every sandbox provides itself, rather than taking them from the host.

use std::ffi::OsStr;
use std::path::Path;

/// The folder of Airlock's files, in a sandbox that has its own mounts.
pub const AIRLOCK_FOLDER: &str = "/dev/airlock";
/// The folder that holds `airlock` and a symlink for each tool. It is first on a session's `PATH`.
pub const BIN_FOLDER: &str = "/dev/airlock/bin";
/// The socket on which the daemon serves `airlock exec` in a session.
pub const TOOL_SOCKET: &str = "/dev/airlock/tools.sock";
/// The socket on which a session's container engine serves Docker's API.
pub const CONTAINER_SOCKET: &str = "/dev/airlock/docker.sock";

/// The folders of which every sandbox has its own instance.
pub const DEV_AND_PROC: [&str; 2] = ["/dev", "/proc"];

/// The device nodes in a sandbox's `/dev`.
pub const DEVICE_NODES: [&str; 6] = ["full", "null", "random", "tty", "urandom", "zero"];
/// The symlinks in a sandbox's `/dev`, each with its target.
pub const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];

/// Whether `path` is `/dev` or `/proc`, or is beneath one of them.
pub fn is_in_dev_or_proc(path: &Path) -> bool {
    DEV_AND_PROC.iter().any(|folder| path.starts_with(folder))
}

/// Whether the host's `path` is a device, or a folder of devices.
pub fn is_host_device(path: &Path) -> bool {
    path.starts_with("/dev") && !path.starts_with("/dev/shm")
}

/// Whether every sandbox provides `path` itself: `/dev`, the standard entries of `/dev`, and all of `/proc`.
pub fn is_built_in(path: &Path) -> bool {
    match path.strip_prefix("/dev") {
        Ok(relative) => relative.iter().next().is_none_or(is_standard_dev_entry),
        Err(_) => path.starts_with("/proc"),
    }
}

fn is_standard_dev_entry(name: &OsStr) -> bool {
    let links = DEVICE_LINKS.map(|(link, _)| link);
    DEVICE_NODES.into_iter().chain(links).chain(["pts", "airlock"]).any(|standard| name == standard)
}
