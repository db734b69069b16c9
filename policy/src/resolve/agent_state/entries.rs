//! Inspects the entries of an agent's state folder on the host.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use airlock_base::{AbsPath, Context, IoError};
use airlock_sandbox::{open_regular, read_at_most};

use crate::spec::{MAX_COPY_BYTES, NamePatterns, StateSpec};

/// Entries that any agent is likely to execute or obey. Matching entries on the host are read-only in the sandbox. If a
/// session creates a matching entry, the user is told that the entry is saved only to the workspace's private layer.
/// This list does not affect what reaches the host.
#[rustfmt::skip]
pub const LIKELY_EXECUTED: &[&str] = &[
    "*hook*", "*plugin*", "*mcp*", "*skill*", "*extension*", "*command*", "*settings*", "*config*", "*polic*",
    "*trust*", "*permission*", "*approval*", "*daemon*",
    "*.md", "*.sh", "*.bash", "*.zsh", "*.py", "*.js", "*.mjs", "*.cjs", "*.ts", "*.toml", ".env*", ".git*",
    "agents", "rules", "prompts", "bin", "scripts", "node_modules", "package.json",
];
/// Locks, temporary files and sockets, which belong to one run of any agent.
pub const ALWAYS_PRIVATE: &[&str] = &["*.lock", "*.tmp", "*.tmp.*", ".tmp*", "*.sock"];

/// An entry that is larger than this, or holds more than [`MAX_ENTRY_FILES`] files and folders, is mounted read-only
/// instead of copied.
const MAX_ENTRY_BYTES: u64 = 4 << 20;
const MAX_ENTRY_FILES: usize = 500;

/// The patterns among `paths` that are for the top level of the state folder.
pub fn top_level_patterns<'a>(paths: impl IntoIterator<Item = &'a String>) -> NamePatterns {
    let names = paths.into_iter().map(|path| path.trim_end_matches('/'));
    NamePatterns(names.filter(|name| !name.contains('/')).map(str::to_owned).collect())
}

/// Whether the host's entry `name` is read-only in the sandbox, unless the profile shares it.
pub fn is_read_only(spec: &StateSpec, name: &OsStr) -> bool {
    spec.protected.matches(name) || spec.likely_executed.matches(name)
}

/// The files to copy for the entry `name`. Returns `None` if the entry is too large, or holds anything but data.
pub fn files_to_copy(spec: &StateSpec, name: &OsStr, metadata: Metadata) -> Option<Vec<OsString>> {
    if is_read_only(spec, name) {
        return None;
    }
    let mut pending = vec![(PathBuf::from(name), metadata)];
    let mut files = Vec::new();
    let mut total_bytes = 0;
    for _ in 0..MAX_ENTRY_FILES {
        let Some((path, metadata)) = pending.pop() else { return Some(files) };
        if metadata.is_dir() {
            for (name, metadata) in list(&spec.folder.join(&path)).ok()? {
                if is_read_only(spec, &name) {
                    return None;
                }
                pending.push((path.join(&name), metadata));
            }
            continue;
        }
        total_bytes += metadata.len();
        let is_data = metadata.is_file() && metadata.mode() & 0o111 == 0 && metadata.nlink() == 1;
        if !is_data || total_bytes > MAX_ENTRY_BYTES {
            return None;
        }
        files.push(path.into());
    }
    None
}

/// The name and metadata of each entry of `folder`. A missing folder has no entries.
pub fn list(folder: &AbsPath) -> Result<Vec<(OsString, Metadata)>, IoError> {
    let entries = match std::fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        result => result.context(format_args!("list the agent's state in {folder}"))?,
    };
    // An entry that was removed after the listing is skipped.
    Ok(entries.iter().filter_map(|entry| Some((entry.file_name(), entry.metadata().ok()?))).collect())
}

/// The entries that the host's settings files refer to, such as a hook's script. A reference is a name that follows
/// the state folder's own name or a variable like `$CLAUDE_CONFIG_DIR`.
pub fn referenced_by_settings(spec: &StateSpec, unresolved_folder: &AbsPath) -> BTreeSet<String> {
    let [resolved_name, unresolved_name] = [&spec.folder, unresolved_folder]
        .map(|folder| format!("{}/", folder.file_name().unwrap_or_default().display()));
    let prefixes = [resolved_name.as_str(), &unresolved_name, "_DIR/", "_DIR}/", "_HOME/", "_HOME}/"];
    let ends_name = |character: char| !character.is_alphanumeric() && !"._-".contains(character);
    let mut names = BTreeSet::new();
    for file in &spec.settings {
        let Some(Ok(bytes)) = open_regular(&file.host).map(|file| read_at_most(file, MAX_COPY_BYTES)) else {
            continue;
        };
        let text = String::from_utf8_lossy(&bytes);
        for (offset, prefix) in prefixes.iter().flat_map(|prefix| text.match_indices(prefix)) {
            let name = text[offset + prefix.len()..].split(ends_name).next().unwrap_or_default();
            if !name.is_empty() {
                names.insert(name.to_owned());
            }
        }
    }
    names
}
