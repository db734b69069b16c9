//! There are no control groups here, and this says so to whoever asks for one.

use std::io;
use std::os::fd::OwnedFd;

use crate::Resources;
use crate::launch::SetupError;

/// None can be made.
pub enum Group {}

#[allow(missing_docs)]
impl Group {
    pub fn new(_: &Resources) -> Result<Self, SetupError> {
        Err(SetupError::new("make a cgroup", "macOS has none"))
    }

    pub fn version(&self) -> u8 {
        match *self {}
    }

    pub fn entrances(&self) -> Result<Vec<OwnedFd>, SetupError> {
        match *self {}
    }

    pub fn hits(&self) -> io::Result<[u64; 2]> {
        match *self {}
    }
}
