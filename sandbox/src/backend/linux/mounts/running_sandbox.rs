//! Gives a short-lived child of the helper access to the mounts of a running sandbox.

use std::os::fd::{AsFd, OwnedFd};

use airlock_base::Context;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::error::SetupError;

/// The descriptors of a sandbox whose user namespace this process has joined.
pub struct JoinedSandbox<'a> {
    mount_namespace: &'a OwnedFd,
    roots: &'a [OwnedFd],
}

impl<'a> JoinedSandbox<'a> {
    /// `fds` are the sandbox's user namespace, its mount namespace, and then the roots that the request refers to.
    pub fn join_user_namespace(fds: &'a [OwnedFd]) -> Result<Self, SetupError> {
        let [user_namespace, mount_namespace, roots @ ..] = fds else {
            return Err(SetupError::new("join the sandbox", "the request has no namespace descriptors"));
        };
        move_into_link_name_space(user_namespace.as_fd(), Some(LinkNameSpaceType::User))
            .context("join the user namespace")?;
        Ok(Self { mount_namespace, roots })
    }

    pub fn join_mount_namespace(&self) -> Result<(), SetupError> {
        Ok(move_into_link_name_space(self.mount_namespace.as_fd(), Some(LinkNameSpaceType::Mount))
            .context("join the mount namespace")?)
    }

    pub fn roots(&self) -> &'a [OwnedFd] {
        self.roots
    }

    /// The root at `index`, which `operation` needs.
    pub fn root(&self, index: usize, operation: &str) -> Result<&'a OwnedFd, SetupError> {
        self.roots
            .get(index)
            .ok_or_else(|| SetupError::new(operation, "the request has no descriptor for its folder"))
    }
}
