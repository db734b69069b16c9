//! Mounts that have been created, and wait to be attached.

use std::collections::BTreeMap;

use airlock_base::{AbsPath, Context};

use crate::error::SetupError;
use crate::sys::linux::mount::{AttachedMount, DetachedMount};

/// A detached mount, with its future mount point.
pub struct PendingMount {
    mount_point: AbsPath,
    mount: DetachedMount,
    is_visible: bool,
}

impl PendingMount {
    /// A mount that the sandbox will see at `mount_point`.
    pub fn visible(mount_point: &AbsPath, mount: DetachedMount) -> Self {
        Self { mount_point: mount_point.clone(), mount, is_visible: true }
    }

    /// A mount that a later mount will cover.
    pub fn covered(mount_point: &AbsPath, mount: DetachedMount) -> Self {
        Self { mount_point: mount_point.clone(), mount, is_visible: false }
    }
}

/// All the mounts of a sandbox, in the order in which they must be attached.
pub struct PendingMounts(pub(super) Vec<PendingMount>);

impl PendingMounts {
    /// Attaches every mount. Returns the mounts that should be visible, by mount point.
    pub fn attach(self) -> Result<BTreeMap<AbsPath, AttachedMount>, SetupError> {
        let mut visible = BTreeMap::new();
        for PendingMount { mount_point, mount, is_visible } in self.0 {
            let attached = mount.attach(&mount_point).context(format_args!("mount {mount_point}"))?;
            if is_visible {
                visible.insert(mount_point, attached);
            }
        }
        Ok(visible)
    }
}
