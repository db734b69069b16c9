//! Mounts that have been created, and wait to be attached.

use std::collections::BTreeMap;

use airlock_base::{AbsPath, Context};

use crate::error::SetupError;
use crate::sys::linux::mount::{AttachedMount, DetachedMount};

/// A detached mount, with its future mount point.
pub struct PendingMount {
    mount_point: AbsPath,
    mount: DetachedMount,
}

impl PendingMount {
    pub fn new(mount_point: &AbsPath, mount: DetachedMount) -> Self {
        Self { mount_point: mount_point.clone(), mount }
    }
}

/// All the mounts of a sandbox, in the order in which they must be attached.
pub struct PendingMounts(pub(super) Vec<PendingMount>);

impl PendingMounts {
    /// Attaches every mount. Returns the mounts by mount point.
    pub fn attach(self) -> Result<BTreeMap<AbsPath, AttachedMount>, SetupError> {
        let mut attached = BTreeMap::new();
        for PendingMount { mount_point, mount } in self.0 {
            let mount = mount.attach(&mount_point).context(format_args!("mount {mount_point}"))?;
            attached.insert(mount_point, mount);
        }
        Ok(attached)
    }
}
