//! The user and group maps of a new user namespace. Every id that is mapped stays what it is.

use std::{fs, io};

use airlock_base::Context;
use rustix::process::{Pid, getegid, geteuid};
use rustix::thread::{CapabilitySet, capabilities};

use crate::launch::SetupError;

pub struct IdMaps {
    users: String,
    groups: String,
}

impl IdMaps {
    /// Root maps every id it has, so that files show their true owners. Anyone else may map only
    /// their own, and other owners show as `nobody`.
    pub fn for_this_user() -> io::Result<Self> {
        if capabilities(None)?.effective.contains(CapabilitySet::SETUID | CapabilitySet::SETGID) {
            return Ok(Self { users: mirror("/proc/self/uid_map")?, groups: mirror("/proc/self/gid_map")? });
        }
        let only = |id: u32| format!("{id} {id} 1\n");
        Ok(Self { users: only(geteuid().as_raw()), groups: only(getegid().as_raw()) })
    }

    pub fn write(&self, pid: Pid) -> Result<(), SetupError> {
        for (file, text) in [("setgroups", "deny"), ("uid_map", &self.users), ("gid_map", &self.groups)] {
            fs::write(format!("/proc/{pid}/{file}"), text)
                .context(format_args!("write the sandbox's {file}"))?;
        }
        Ok(())
    }
}

fn mirror(own_map: &str) -> io::Result<String> {
    let identity = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [first, _, count] => Ok(format!("{first} {first} {count}\n")),
        _ => Err(io::Error::other(format!("unexpected line in {own_map}: {line}"))),
    };
    fs::read_to_string(own_map)?.lines().map(identity).collect()
}
