//! macOS has no cgroups. This module has the interface of the Linux module, and always fails.

use std::io;
use std::os::fd::OwnedFd;

use super::report::{CgroupVersion, LimitEvents};
use crate::error::SetupError;
use crate::process::limits::resources::Resources;

/// A cgroup. No value of this type exists on macOS.
pub enum Group {}

impl Group {
    /// Always fails.
    pub fn new(_: &Resources) -> Result<Self, SetupError> {
        Err(SetupError::new("make a cgroup", "macOS has none"))
    }

    /// The version of the cgroup interface.
    pub fn version(&self) -> CgroupVersion {
        match *self {}
    }

    /// Opens the files through which a process joins the group.
    pub fn open_procs_files(&self) -> Result<Vec<OwnedFd>, SetupError> {
        match *self {}
    }

    /// How often the limits have been enforced.
    pub fn limit_events(&self) -> io::Result<LimitEvents> {
        match *self {}
    }
}
