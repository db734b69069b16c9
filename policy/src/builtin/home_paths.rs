//! Finds where an entry of the home folder is, given variables such as `XDG_CONFIG_HOME` that relocate it.

use std::path::Path;

use airlock_base::AbsPath;

use crate::context::LaunchContext;

/// A path relative to the home folder, and the variable that replaces that path.
const RELOCATED_BY: [(&str, &str); 17] = [
    (".config", "XDG_CONFIG_HOME"),
    (".cache", "XDG_CACHE_HOME"),
    (".local/share", "XDG_DATA_HOME"),
    (".local/state", "XDG_STATE_HOME"),
    (".cargo", "CARGO_HOME"),
    (".rustup", "RUSTUP_HOME"),
    (".gradle", "GRADLE_USER_HOME"),
    ("go", "GOPATH"),
    ("go/pkg/mod", "GOMODCACHE"),
    (".gnupg", "GNUPGHOME"),
    (".docker", "DOCKER_CONFIG"),
    (".config/gh", "GH_CONFIG_DIR"),
    (".config/gcloud", "CLOUDSDK_CONFIG"),
    (".codex", "CODEX_HOME"),
    (".claude", "CLAUDE_CONFIG_DIR"),
    (".cursor", "CURSOR_CONFIG_DIR"),
    (".bash_history", "HISTFILE"),
];

/// An entry of the home folder, and a variable that replaces the home folder when a program looks for the entry.
const ALTERNATE_HOMES: [(&str, &str); 2] = [(".gemini", "GEMINI_CLI_HOME"), (".env", "GEMINI_CLI_HOME")];

/// The names of all variables that relocate something.
pub fn relocation_variables() -> impl Iterator<Item = &'static str> {
    RELOCATED_BY.iter().chain(&ALTERNATE_HOMES).map(|(_, variable)| *variable)
}

/// Every location of `relative`, a path from the home folder: the default first, and then those that variables set.
pub fn home_locations(context: &LaunchContext, relative: &str) -> Vec<AbsPath> {
    let mut locations = vec![context.home.join(relative)];
    for (prefix, variable) in RELOCATED_BY {
        if let Some(rest) = relative.strip_prefix(prefix)
            && (rest.is_empty() || rest.starts_with('/'))
            && let Some(folder) = context.path_from_variable(variable)
        {
            let path = folder.join(rest.trim_start_matches('/'));
            // For example, `HISTFILE=/dev/null` does not name a file to hide.
            if !path.starts_with("/dev") {
                locations.push(path);
            }
        }
    }
    for (entry, variable) in ALTERNATE_HOMES {
        if Path::new(relative).starts_with(entry)
            && let Some(home) = context.path_from_variable(variable)
        {
            locations.push(home.join(relative));
        }
    }
    // A rule can let sessions write the cache. A symlink in it could redirect a rule to a path that other sessions
    // need.
    let depth_in_cache = relative.strip_prefix(".cache/").map_or(0, |rest| rest.split('/').count());
    locations.retain(|path| !path.self_and_ancestors().take(depth_in_cache).any(|path| path.is_symlink()));
    locations
}

/// The location of `relative` that programs use: the one that a variable sets, or else the default.
pub fn effective_location(context: &LaunchContext, relative: &str) -> AbsPath {
    home_locations(context, relative).pop().unwrap_or_else(|| context.home.join(relative))
}

/// The symlinks in `folder`, which need not exist.
pub fn symlinks_in(folder: &AbsPath) -> Vec<AbsPath> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|file_type| file_type.is_symlink()));
    links.map(|entry| folder.join(entry.file_name())).collect()
}
