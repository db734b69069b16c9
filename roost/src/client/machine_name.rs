//! The name under which a roost lists this machine's device token and, by default, its wing.

/// Returns the host name up to its first dot, in lower case.
pub fn machine_name() -> String {
    let host_name = rustix::system::uname().nodename().to_string_lossy().to_ascii_lowercase();
    host_name.split('.').next().unwrap_or_default().to_owned()
}
