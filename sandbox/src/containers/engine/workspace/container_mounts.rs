//! Points a container's mounts of the workspace at an overlay of its own. This runs in the runtime wrapper.

use std::path::{Path, PathBuf};
use std::{fs, io};

use airlock_base::AbsPath;
use rustix::io::Errno;
use rustix::mount::{UnmountFlags, unmount};
use serde_json::Value;

use super::requests::Request;
use crate::sys::linux::mount::DetachedMount;

/// Has each container's overlay, under the container's id.
const OVERLAYS_FOLDER: &str = "/run/airlock-workspaces";

/// A mount of a container that shows the workspace, or a part of it.
struct WorkspaceMount {
    /// Its position among the container's mounts.
    index: usize,
    /// The mounted path, relative to the workspace.
    source: PathBuf,
    destination: PathBuf,
}

/// `config` is a configuration of the OCI runtime specification.
pub fn redirect_to_own_overlay(config: &mut Value, container: &str, workspace: &Path) -> io::Result<()> {
    let cwd = config["process"]["cwd"].as_str().map(PathBuf::from);
    let Some(Value::Array(mounts)) = config.get_mut("mounts") else { return Ok(()) };
    let found = find_workspace_mounts(mounts, workspace);
    if found.is_empty() {
        return Ok(());
    }
    // The container keeps its mounts and its working directory in use.
    let destinations = mounts.iter().filter_map(|mount| mount["destination"].as_str().map(PathBuf::from));
    let mut folders = Vec::new();
    for path in destinations.chain(cwd) {
        let in_workspace =
            |mount: &WorkspaceMount| Some(mount.source.join(path.strip_prefix(&mount.destination).ok()?));
        folders.extend(found.iter().filter_map(in_workspace).map(AbsPath::from_root));
    }
    folders.retain(|folder| folder.iter().all(|name| name != ".."));
    let overlay = mount_overlay(container, folders)?;
    for WorkspaceMount { index, source, .. } in found {
        let own: PathBuf = overlay.iter().chain(&source).collect();
        // Podman has created a missing source only in its own overlay.
        if !own.exists() && workspace.join(source).is_dir() {
            fs::create_dir_all(&own)?;
        }
        mounts[index]["source"] = own.to_string_lossy().into();
    }
    Ok(())
}

/// Does nothing for a container that has no overlay.
pub fn release_overlay(container: &str) -> io::Result<()> {
    let mount_point = Path::new(OVERLAYS_FOLDER).join(container);
    match unmount(&mount_point, UnmountFlags::DETACH) {
        Err(Errno::NOENT | Errno::INVAL) => return Ok(()),
        result => result?,
    }
    // This also removes the copies of the mount that other containers have.
    fs::remove_dir(mount_point)?;
    Request::Release(container.to_owned()).send().map(drop)
}

/// After each mount of a folder above the workspace, this adds a mount of the workspace itself.
fn find_workspace_mounts(mounts: &mut Vec<Value>, workspace: &Path) -> Vec<WorkspaceMount> {
    let mut found = Vec::new();
    for mut mount in std::mem::take(mounts) {
        let path = |key: &str| mount[key].as_str().filter(|path| path.starts_with('/')).map(PathBuf::from);
        if let Some((source, mut destination)) = path("source").zip(path("destination")) {
            let mut source = fs::canonicalize(&source).unwrap_or(source);
            if let Ok(beneath) = workspace.strip_prefix(&source)
                && source != workspace
            {
                mounts.push(mount.clone());
                destination.push(beneath);
                mount["destination"] = destination.to_string_lossy().into();
                source = workspace.to_owned();
            }
            if let Ok(source) = source.strip_prefix(workspace) {
                found.push(WorkspaceMount { index: mounts.len(), source: source.to_owned(), destination });
            }
        }
        mounts.push(mount);
    }
    found
}

/// Returns the mount point.
fn mount_overlay(container: &str, folders: Vec<AbsPath>) -> io::Result<PathBuf> {
    release_overlay(container)?;
    let request = Request::Create { container: container.to_owned(), folders };
    let overlay = request.send()?.ok_or(io::ErrorKind::InvalidData)?;
    let mount_point = Path::new(OVERLAYS_FOLDER).join(container);
    fs::create_dir_all(&mount_point)?;
    DetachedMount::from(overlay).attach(&mount_point).map(|_| mount_point)
}
