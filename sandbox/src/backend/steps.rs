//! Describes, for the user, the steps that a backend takes to enforce a plan.

use super::kind::{Backend, BackendSupport};
use crate::plan::Plan;
use crate::plan::host::LANDLOCK_RENAMES;

impl Plan {
    /// The steps that a backend takes for this plan, in order.
    pub fn steps(&self, support: BackendSupport) -> Vec<String> {
        let backend = support.backend;
        let drop_capabilities = "drop every capability".to_owned();
        let install_seccomp = "install the seccomp filter".to_owned();
        let apply_landlock = format!("apply Landlock, version {}", self.landlock);

        let mut steps = Vec::new();
        if backend.has_namespaces() {
            steps.push("enter the namespaces".to_owned());
            steps.extend(self.mounts.iter().map(|(path, mount)| format!("mount {path}: {}", mount.kind)));
            steps.extend(["verify the mounts".to_owned(), drop_capabilities, install_seccomp]);
            if self.landlock >= LANDLOCK_RENAMES {
                steps.push(apply_landlock);
            }
        } else {
            steps.push("fill the sandbox's own folder".to_owned());
            match backend {
                Backend::Landlock => steps.extend([drop_capabilities, apply_landlock, install_seccomp]),
                Backend::Seatbelt => steps.push("apply the Seatbelt profile".to_owned()),
                _ => {}
            }
        }
        if support.has_write_broker(self.landlock) {
            steps.extend(self.writes.roots.iter().map(|root| format!("start the write broker for {root}")));
        }
        steps.push("start the command".to_owned());
        steps
    }
}
