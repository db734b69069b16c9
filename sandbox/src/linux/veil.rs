//! Shows a host folder read-only and without certain names, whatever the host does to those names.
//!
//! An overlay does it in one mount. The kernel refuses an overlay on a folder that holds another
//! mount, and on some file systems; there the folder is rebuilt from its entries, which is slower and
//! as tight.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, symlink};

use airlock_base::AbsPath;
use rustix::fs::{CWD, FileType, Mode, mknodat};

use super::filesystem::Step;
use super::mount::{self, Detached};
use super::premises::Premises;
use super::scratch::{Scratch, Stubs, blank_file, make_stubs};

/// The mounts that veil `folder`, outermost first.
pub fn prepare(
    scratch: &mut Scratch,
    folder: &AbsPath,
    hidden: &BTreeSet<AbsPath>,
    stubs: &Stubs,
    premises: &mut Premises,
) -> io::Result<Vec<Step>> {
    match overlay(scratch, folder, hidden, stubs, premises)? {
        Some(overlay) => Ok(vec![Step::shown(folder, overlay)]),
        None => rebuild(scratch, folder, hidden, stubs, premises),
    }
}

/// Three layers: stubs, whiteouts, the host's folder. A stub above a whiteout is a folder that shows
/// nothing of the host's, which is how `~/.ssh` can hold `known_hosts` alone.
fn overlay(
    scratch: &mut Scratch,
    folder: &AbsPath,
    hidden: &BTreeSet<AbsPath>,
    stubs: &Stubs,
    premises: &mut Premises,
) -> io::Result<Option<Detached>> {
    let (top, whiteouts) = (scratch.folder()?, scratch.folder()?);
    // A layer shows its own mode for a folder, so each that is not hidden takes the host's.
    copy_mode(folder, &top, premises)?;
    let mut mirror = |layer: &AbsPath, path: &AbsPath| {
        let above: Vec<AbsPath> =
            path.self_and_ancestors().skip(1).take_while(|above| above.is_beneath(folder)).collect();
        above.iter().rev().try_for_each(|above| {
            let copy = layer.join(above.relative_to(folder));
            match fs::create_dir(&copy) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
                made if hidden.iter().any(|name| above.is_within(name)) => made,
                made => made.and_then(|()| copy_mode(above, &copy, premises)),
            }
        })
    };
    for name in hidden {
        mirror(&whiteouts, name)?;
        mknodat(
            CWD,
            &*whiteouts.join(name.relative_to(folder)),
            FileType::CharacterDevice,
            Mode::empty(),
            0,
        )?;
    }
    for path in stubs.keys() {
        mirror(&top, path)?;
    }
    make_stubs(&top, folder, stubs)?;
    // By descriptor, because the option has no way to quote every name.
    let host = mount::locate(folder)?;
    let layers = format!("{top}:{whiteouts}:/proc/self/fd/{}", host.as_raw_fd());
    // `userxattr` also turns off redirects, which a sandbox could plant in a folder that it can write.
    Ok(Detached::create("overlay", &[("lowerdir", &layers), ("userxattr", "")], mount::READ_ONLY).ok())
}

fn rebuild(
    scratch: &mut Scratch,
    folder: &AbsPath,
    hidden: &BTreeSet<AbsPath>,
    stubs: &Stubs,
    premises: &mut Premises,
) -> io::Result<Vec<Step>> {
    let copy = scratch.folder()?;
    copy_mode(folder, &copy, premises)?;
    premises.note_entries(folder)?;
    let mut steps = vec![Step::shown(folder, Detached::copy_of(&copy, mount::READ_ONLY)?)];
    let mut own_stubs = stubs.clone();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (kind, path, place) =
            (entry.file_type()?, folder.join(entry.file_name()), copy.join(entry.file_name()));
        if hidden.contains(&path) {
            continue;
        }
        if kind.is_symlink() {
            symlink(fs::read_link(&path)?, &place)?;
            continue;
        }
        if kind.is_dir() { fs::create_dir(&place) } else { blank_file(&place) }?;
        let within: BTreeSet<AbsPath> =
            hidden.iter().filter(|name| name.is_beneath(&path)).cloned().collect();
        if !within.is_empty() {
            let inner: Stubs = own_stubs.extract_if(.., |stub, _| stub.is_beneath(&path)).collect();
            steps.extend(prepare(scratch, &path, &within, &inner, premises)?);
        } else if !kind.is_socket() && !crate::view::OWN_FOLDERS.iter().any(|own| *path == **own) {
            match Detached::copy_of(&path, mount::READ_ONLY) {
                // Removed since it was listed.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                shown => steps.push(Step::shown(&path, shown?)),
            }
        }
    }
    make_stubs(&copy, folder, &own_stubs)?;
    Ok(steps)
}

fn copy_mode(from: &AbsPath, to: &AbsPath, premises: &mut Premises) -> io::Result<()> {
    premises.note(from)?;
    fs::set_permissions(to, fs::symlink_metadata(from)?.permissions())
}
