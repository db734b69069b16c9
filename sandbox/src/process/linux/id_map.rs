//! The user and group id maps of a new user namespace. Every mapped id maps to itself.

use std::{fs, io};

use airlock_base::{Context, IoError};
use rustix::process::{Pid, getegid, geteuid};
use rustix::thread::{CapabilitySet, capabilities};

pub struct IdMaps {
    uid_map: String,
    gid_map: String,
    /// Root must leave its groups to create an overlay as `nobody`. For other users the kernel requires `deny`.
    setgroups: &'static str,
}

impl IdMaps {
    /// Root maps all the ids that it has, so that files show their real owners. Any other user may map only their own
    /// ids, and the files of other owners appear to belong to `nobody`.
    pub fn for_this_user() -> io::Result<Self> {
        if capabilities(None)?.effective.contains(CapabilitySet::SETUID | CapabilitySet::SETGID) {
            return Ok(Self {
                uid_map: map_all_ids_in("/proc/self/uid_map")?,
                gid_map: map_all_ids_in("/proc/self/gid_map")?,
                setgroups: if fs::read("/proc/self/setgroups")?.starts_with(b"allow") {
                    "allow"
                } else {
                    "deny"
                },
            });
        }
        Ok(Self {
            uid_map: map_one_id(geteuid().as_raw()),
            gid_map: map_one_id(getegid().as_raw()),
            setgroups: "deny",
        })
    }

    /// Applies the maps to the user namespace of the process `pid`.
    pub fn write(&self, pid: Pid) -> Result<(), IoError> {
        for (file, text) in
            [("setgroups", self.setgroups), ("uid_map", &self.uid_map), ("gid_map", &self.gid_map)]
        {
            fs::write(format!("/proc/{pid}/{file}"), text)
                .context(format_args!("write the sandbox's {file}"))?;
        }
        Ok(())
    }
}

fn map_one_id(id: u32) -> String {
    format!("{id} {id} 1\n")
}

/// An identity map for all the ids that the map file at `path` makes available to this process.
fn map_all_ids_in(path: &str) -> io::Result<String> {
    let mut map = String::new();
    for line in fs::read_to_string(path)?.lines() {
        let [first_id, _, count] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err(io::Error::other(format!("unexpected line in {path}: {line}")));
        };
        map += &format!("{first_id} {first_id} {count}\n");
    }
    Ok(map)
}
