//! Finds Podman and the programs that it needs.

use airlock_base::AbsPath;
#[cfg(target_os = "linux")]
use rustix::process::geteuid;

#[cfg(target_os = "linux")]
use super::ids::{ContainerIds, SEARCH_PATH, find_id_mapper, find_program};
use crate::error::SetupError;

/// Where Podman looks for its network programs.
#[cfg(target_os = "linux")]
pub(super) const HELPER_FOLDERS: [&str; 4] =
    ["/usr/local/libexec/podman", "/usr/local/lib/podman", "/usr/libexec/podman", "/usr/lib/podman"];

/// What this machine has for running containers.
#[derive(Debug, Clone)]
pub struct Installation {
    /// Podman.
    pub podman: AbsPath,
    /// The OCI runtime: runc, or else crun.
    pub runtime: AbsPath,
    #[cfg(target_os = "linux")]
    pub(super) ids: ContainerIds,
}

impl Installation {
    /// Always fails, because Podman needs a virtual machine here.
    #[cfg(not(target_os = "linux"))]
    pub fn find() -> Result<Self, SetupError> {
        Err(SetupError::new("run containers", "they need Linux"))
    }

    /// The error names everything that is missing, and how to get it.
    #[cfg(target_os = "linux")]
    pub fn find() -> Result<Self, SetupError> {
        let program = |name| find_program(&SEARCH_PATH, name);
        // crun refuses a machine that has both versions of cgroups.
        let crun = || program("crun").filter(|_| !std::path::Path::new("/sys/fs/cgroup/unified").exists());
        let (podman, runtime) = (program("podman"), program("runc").or_else(crun));
        let can_map_ids =
            geteuid().is_root() || ["newuidmap", "newgidmap"].map(find_id_mapper).iter().all(Option::is_some);
        // Each entry has a program, its package on Debian, and whether it is installed.
        let required = [
            ("Podman", "podman", podman.is_some()),
            ("a runtime (runc, or crun with cgroups v2)", "runc", runtime.is_some()),
            ("netavark", "netavark iptables", find_program(&HELPER_FOLDERS, "netavark").is_some()),
            ("aardvark-dns", "aardvark-dns", find_program(&HELPER_FOLDERS, "aardvark-dns").is_some()),
            ("nft", "nftables", program("nft").is_some()),
            ("newuidmap", "uidmap", can_map_ids),
        ];
        let (names, packages): (Vec<&str>, Vec<&str>) = required
            .into_iter()
            .filter(|(.., is_found)| !is_found)
            .map(|(name, package, _)| (name, package))
            .unzip();
        let ids = ContainerIds::of_this_user();
        if let (Some(podman), Some(runtime), true) = (podman, runtime, names.is_empty()) {
            return Ok(Self { podman, runtime, ids: ids? });
        }
        let mut missing = names.join(", ");
        let mut advice = format!(
            "run `sudo apt install {}`, or install your system's packages for these",
            packages.join(" ")
        );
        if let Err(SetupError { advice: Some(more), .. }) = ids {
            missing += ", subordinate ids";
            advice += &format!("; then {more}");
        }
        Err(SetupError::new("run containers", format_args!("this machine lacks {missing}")).advise(&advice))
    }
}
