//! The devices that `gpu: true` opens.

use std::os::unix::fs::FileTypeExt;

use airlock_base::AbsPath;
use airlock_sandbox::{Access, PathRule};

use crate::language::Sourced;

/// Each entry is a folder, the name of a device there, and whether a number follows that name.
///
/// `/dev/dri/card*`, `/dev/nvidia-modeset` and `/dev/fb*` control displays, and so are not listed.
const DEVICES: [(&str, &str, bool); 8] = [
    ("/dev", "nvidia", true),
    ("/dev", "nvidiactl", false),
    ("/dev", "nvidia-uvm", false),
    ("/dev", "nvidia-uvm-tools", false),
    // The instances of a partitioned NVIDIA card.
    ("/dev/nvidia-caps", "nvidia-cap", true),
    // AMD's compute interface.
    ("/dev", "kfd", false),
    ("/dev/dri", "renderD", true),
    // WSL 2.
    ("/dev", "dxg", false),
];
/// NVIDIA's capabilities to repartition a card and to monitor every partition.
const ADMINISTRATIVE_DEVICES: [&str; 2] = ["nvidia-cap1", "nvidia-cap2"];

/// The folders in which drivers look their devices up. They are readable anyway, unless a policy denies `/`.
#[rustfmt::skip]
const DRIVER_FOLDERS: [&str; 10] = [
    "/sys/bus/pci", "/sys/class/drm", "/sys/class/kfd", "/sys/dev/char", "/sys/devices", "/sys/module/amdgpu",
    "/sys/module/nvidia", "/sys/module/nvidia_uvm", "/usr/lib/wsl/drivers", "/usr/lib/wsl/lib",
];

/// This machine's devices for computing on a GPU, sorted.
pub fn devices() -> Vec<AbsPath> {
    let mut devices = Vec::new();
    for (folder, stem, is_numbered) in DEVICES {
        let is_match = |name: &str| {
            let is_number = |rest: &str| !rest.is_empty() && rest.bytes().all(|byte| byte.is_ascii_digit());
            name.strip_prefix(stem)
                .is_some_and(|rest| if is_numbered { is_number(rest) } else { rest.is_empty() })
                && !ADMINISTRATIVE_DEVICES.contains(&name)
        };
        for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
            if entry.file_name().to_str().is_some_and(is_match)
                && entry.file_type().is_ok_and(|kind| kind.is_char_device())
            {
                devices.push(AbsPath::from_root(entry.path()));
            }
        }
    }
    devices.sort();
    devices
}

/// Why `devices` will not work as they are, and what to do.
pub fn problem(devices: &[AbsPath]) -> Option<String> {
    let has = |name| devices.iter().any(|device| device.is_named(name));
    let can_open = |device: &&AbsPath| {
        rustix::fs::access(&***device, rustix::fs::Access::READ_OK | rustix::fs::Access::WRITE_OK).is_ok()
    };
    if devices.is_empty() {
        Some("this machine has no NVIDIA, AMD, render or WSL device".to_owned())
    } else if !devices.iter().any(|device| can_open(&device)) {
        let advice = "join its group, usually `render`, log in again, and run `airlock daemon restart`";
        Some(format!("you may not open {}; {advice}", devices[0]))
    } else if has("nvidiactl") && !has("nvidia-uvm") {
        // The driver's library creates that device on first use, with a setuid program that a session cannot run.
        Some(
            "CUDA needs /dev/nvidia-uvm, which does not exist yet; run `nvidia-modprobe -u -c 0` first"
                .to_owned(),
        )
    } else {
        None
    }
}

/// The rules for the policy's `gpu` setting. Only an allow-list needs rules for the drivers' folders.
pub(crate) fn rules(setting: Option<&Sourced<bool>>, is_allow_list: bool) -> Vec<PathRule> {
    let Some(Sourced { value: true, source }) = setting else { return Vec::new() };
    let devices = devices().into_iter().map(|device| (Access::ReadWrite, device));
    let folders =
        DRIVER_FOLDERS.map(AbsPath::from_root).into_iter().filter(|it| is_allow_list && it.exists());
    let paths = devices.chain(folders.map(|folder| (Access::ReadOnly, folder)));
    paths.map(|(access, path)| PathRule::new(access, path, source.clone())).collect()
}
