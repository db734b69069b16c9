//! Looks at what an agent's state folder holds.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use airlock_base::{AbsPath, Context};
use airlock_sandbox::{open_regular, read_at_most};

use crate::Error;
use crate::spec::StateSpec;

/// In any agent's state, what goes by these names is likely to be run or obeyed. The host's are read-only inside, and the
/// user is told that a new one stays with the workspace. What reaches the host does not depend on this list.
#[rustfmt::skip]
pub const LIKELY_RUN: &[&str] = &[
    "*hook*", "*plugin*", "*mcp*", "*skill*", "*extension*", "*command*", "*settings*", "*config*", "*polic*", "*trust*",
    "*permission*", "*approval*", "*daemon*", "*.md", "*.sh", "*.bash", "*.zsh", "*.py", "*.js", "*.mjs", "*.cjs", "*.ts", "*.toml", ".env*", ".git*",
    "agents", "rules", "prompts", "bin", "scripts", "node_modules", "package.json",
];
/// Locks, and files on their way to another name.
pub const PRIVATE: &[&str] = &["*.lock", "*.tmp", "*.tmp.*", ".tmp*", "*.sock"];
/// The most that is copied for one entry, in bytes and in files and folders.
const MOST_COPIED: (u64, usize) = (4 << 20, 500);

/// Whether an entry of the host's with this name is read-only inside, unless the profile shares it.
pub fn is_read_only(spec: &StateSpec, name: &OsStr) -> bool {
    spec.protected.cover(name) || spec.likely_run.cover(name)
}

/// The files of an entry, if it is small and holds nothing but data.
pub fn to_copy(spec: &StateSpec, name: &OsStr, found: Metadata) -> Option<Vec<OsString>> {
    let (mut pending, mut files, mut bytes) = (vec![(PathBuf::from(name), found)], Vec::new(), 0);
    for _ in 0..MOST_COPIED.1 {
        let Some((path, found)) = pending.pop() else { return Some(files) };
        if found.is_dir() {
            for (name, found) in list(&spec.folder.join(&path)).ok()? {
                pending.push((path.join(&name), found.filter(|_| !is_read_only(spec, &name))?));
            }
            continue;
        }
        bytes += found.len();
        let is_data = found.is_file() && found.mode() & 0o111 == 0 && found.nlink() == 1;
        files.push((is_data && bytes <= MOST_COPIED.0).then_some(path)?.into());
    }
    None
}

pub fn list(folder: &AbsPath) -> Result<Vec<(OsString, Option<Metadata>)>, Error> {
    let listed = match std::fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        listed => listed
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .context(format_args!("list the agent's state in {folder}"))?,
    };
    // An entry that has vanished since is left out.
    Ok(listed.iter().filter_map(|entry| Some((entry.file_name(), Some(entry.metadata().ok()?)))).collect())
}

/// The entries that the host's settings refer to, as they do to a hook's script.
pub fn mentioned(spec: &StateSpec, spelled: &AbsPath) -> BTreeSet<String> {
    let [real, spelled] = [&spec.folder, spelled]
        .map(|folder| format!("{}/", folder.file_name().unwrap_or_default().display()));
    let mut names = BTreeSet::new();
    for bytes in
        spec.settings.iter().filter_map(|file| read_at_most(open_regular(&file.host)?, 64 << 20).ok())
    {
        let text = String::from_utf8_lossy(&bytes);
        for (at, found) in [&real, &spelled, "_DIR/", "_DIR}/", "_HOME/", "_HOME}/"]
            .into_iter()
            .flat_map(|start| text.match_indices(start))
        {
            let name = text[at + found.len()..]
                .split(|letter: char| !letter.is_alphanumeric() && !"._-".contains(letter))
                .next();
            names.extend(name.filter(|name| !name.is_empty()).map(str::to_owned));
        }
    }
    names
}
