//! Podman's settings, and the process that becomes PID 1 of Podman's namespaces.

use std::ffi::CString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::{fs, io};

use airlock_base::{Context, framing};
use rustix::mount::MountAttrFlags;
use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use super::network::{self, HOST_ADDRESS};
use super::runtime;
use crate::backend::linux::seccomp::install_engine_filter;
use crate::containers::ids::SEARCH_PATH;
use crate::containers::programs::{HELPER_FOLDERS, Installation};
use crate::error::SetupError;
use crate::sys::ExecImage;
use crate::sys::linux::mount::{self, DetachedMount};

/// Where the engine has its slot of the workspace's store.
pub const DATA_FOLDER: &str = "/var/lib/containers";
const HOME: &str = "/root";

/// The shell stays PID 1, because Podman does not reap orphans. Standard input is the listener for the API.
const SCRIPT: &str = r#"
exec 3<&0 </dev/null
nft --file /etc/airlock.nft
# An engine ends without removing its containers.
if [ -d /var/lib/containers/storage ] && ! podman rm --all --force --volumes >/dev/null 3<&-; then
    echo 'end the session, and run `airlock clean --caches`, which removes its images and volumes' >&2
    exit 1
fi
sh -c 'LISTEN_PID=$$ LISTEN_FDS=1 exec podman --log-level error system service --time 0'
exit
"#;

/// Writes the files that Podman reads. The engine's root must still be writable.
pub fn write_settings(installation: &Installation) -> io::Result<()> {
    // Podman chooses the options for a runtime by its name.
    let wrapper =
        Path::new(runtime::WRAPPER_FOLDER).join(installation.runtime.file_name().unwrap_or_default());
    fs::create_dir_all(runtime::WRAPPER_FOLDER)?;
    symlink(runtime::AIRLOCK_PROGRAM, &wrapper)?;
    symlink(&installation.runtime, runtime::REAL_RUNTIME)?;
    let containers = format!(
        r#"[containers]
        apparmor_profile = "unconfined"
        cgroupns = "host"
        default_sysctls = ["net.ipv4.ip_unprivileged_port_start=0"]
        http_proxy = false
        label = false
        log_driver = "k8s-file"
        [engine]
        cgroup_manager = "cgroupfs"
        events_logger = "file"
        helper_binaries_dir = {HELPER_FOLDERS:?}
        runtime = "{}"
        volume_path = "{DATA_FOLDER}/volumes"
        [network]
        network_backend = "netavark"
        network_config_dir = "/run/containers/networks"
        "#,
        wrapper.display()
    );
    let storage = format!(
        r#"[storage]
        driver = "overlay"
        graphroot = "{DATA_FOLDER}/storage"
        runroot = "/run/containers/storage"
        "#
    );
    // Docker too uses plain HTTP for a registry on the same machine.
    let local_registries = ["localhost", "127.0.0.1"]
        .map(|host| format!("[[registry]]\nlocation = \"{host}\"\ninsecure = true\n"));
    let hosts = "127.0.0.1 localhost\n::1 localhost";
    for (path, content) in [
        ("/etc/airlock.nft", network::rules()),
        ("/etc/containers/containers.conf", containers),
        ("/etc/containers/storage.conf", storage),
        ("/etc/group", "root:x:0:\n".to_owned()),
        ("/etc/hosts", format!("{hosts}\n{HOST_ADDRESS} host.docker.internal host.containers.internal\n")),
        ("/etc/passwd", format!("root:x:0:0::{HOME}:/bin/sh\n")),
        ("/etc/resolv.conf", format!("nameserver {HOST_ADDRESS}\n")),
        (&format!("{HOME}/.config/containers/registries.conf.d/local.conf"), local_registries.concat()),
    ] {
        Path::new(path).parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(path, content)?;
    }
    Ok(())
}

/// Runs in Podman's new namespaces. Sends the seccomp listener on `init`, and executes the script once init has
/// answered, with the workspace's mount if there is one. Returns only on failure.
pub fn exec(
    api_listener: OwnedFd,
    log: OwnedFd,
    init: &UnixStream,
) -> Result<std::convert::Infallible, SetupError> {
    let operation = "start Podman";
    let become_root = || {
        set_thread_groups(&[])?;
        set_thread_res_gid(Gid::ROOT, Gid::ROOT, Gid::ROOT)?;
        set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT)
    };
    become_root().context("become root for containers")?;
    DetachedMount::create("proc", &[], mount::WRITABLE | MountAttrFlags::MOUNT_ATTR_NOEXEC)
        .and_then(|procfs| procfs.attach("/proc".as_ref()))
        .context("mount /proc for containers")?;
    let listen_calls = install_engine_filter().context("install the seccomp filter for containers")?;
    framing::send(init, &Ok::<(), SetupError>(()), &[listen_calls.as_fd()]).context(operation)?;
    drop(listen_calls);
    if let Some(overlay) = framing::receive::<()>(init).context(operation)?.1.pop() {
        let attach = |path: PathBuf| DetachedMount::from(overlay).attach(&path);
        fs::read_link(runtime::WORKSPACE_LINK).and_then(attach).context("mount the workspace for Podman")?;
    }

    let env = [
        format!("PATH={}", SEARCH_PATH.join(":")),
        format!("HOME={HOME}"),
        "TMPDIR=/var/tmp".to_owned(),
        "CONTAINERS_CONF=/etc/containers/containers.conf".to_owned(),
    ];
    let c_strings =
        |texts: &[&str]| texts.iter().map(|text| CString::new(*text)).collect::<Result<Vec<_>, _>>();
    let image = ExecImage {
        program: c"/bin/sh".into(),
        argv: c_strings(&["sh", "-ec", SCRIPT]).context(operation)?,
        env: c_strings(&env.each_ref().map(String::as_str)).context(operation)?,
        streams: [api_listener, log.try_clone().context(operation)?, log],
        terminal: None,
        limits: Vec::new(),
        cgroups: Vec::new(),
        ignored_signals: Vec::new(),
    };
    Err(SetupError::new(operation, image.exec()))
}
