//! The path rules of the built-in bases. Under the default base, everything but credentials and personal files is
//! readable.

use std::ffi::OsStr;

use airlock_base::AbsPath;
use airlock_base::state_dir::short_socket_folder;
use airlock_sandbox::{Access, PathRule};

use super::home_paths::home_locations;
use crate::context::LaunchContext;
use crate::language::FILE_NAMES;

/// The hidden paths, relative to the home folder.
#[rustfmt::skip]
const HIDDEN: &[&str] = &[
    // Keys and tokens.
    ".ssh", ".gnupg", ".aws", ".azure", ".config/gcloud", ".config/gh", ".config/glab-cli", ".config/op",
    ".docker", ".config/containers/auth.json", ".kube", ".netrc", ".pypirc", ".git-credentials",
    ".config/git/credentials", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".pgpass",
    ".vault-token", ".terraform.d/credentials.tfrc.json", ".cache/huggingface/token",
    ".cache/huggingface/stored_tokens", ".Xauthority",
    // Histories.
    ".bash_history", ".zsh_history", ".zhistory", ".histfile", ".history", ".sh_history",
    ".local/share/fish/fish_history", ".local/share/atuin", ".python_history", ".node_repl_history",
    ".psql_history", ".mysql_history", ".sqlite_history",
    // Keyrings.
    ".local/share/keyrings", ".local/share/kwalletd", ".password-store", ".pki", ".local/share/pki",
    "Library/Keychains",
    // Browsers and mail.
    ".mozilla", ".config/mozilla", ".thunderbird", ".config/google-chrome", ".config/chromium",
    ".config/BraveSoftware", ".config/microsoft-edge", ".config/vivaldi", ".config/opera", ".cache/mozilla",
    ".cache/google-chrome", ".config/google-chrome-beta", ".config/google-chrome-unstable",
    ".config/microsoft-edge-beta", ".config/microsoft-edge-dev", ".cache/chromium", "snap/firefox",
    "snap/chromium", ".var/app", "Library/Cookies", "Library/Safari", "Library/Mail", "Library/Messages",
    "Library/Application Support/Firefox", "Library/Application Support/Google/Chrome",
    "Library/Application Support/BraveSoftware",
    // The state of the built-in agents. A profile makes its own agent's state visible again.
    ".claude", ".claude.json", ".claude.json.backup", ".codex", ".gemini", ".cursor", ".ollama",
    ".config/opencode", ".local/share/opencode", ".local/state/opencode", ".config/cursor",
    ".config/cursor-agent", ".config/cursor-dev", ".config/agent-serve", ".config/Cursor/User/globalStorage",
    "Library/Application Support/Cursor/User/globalStorage", ".config/anthropic", ".cache/.gemini",
    // Personal files.
    "Desktop", "Documents", "Downloads", "Music", "Movies", "Videos", "Pictures",
];

/// Each sandbox gets its own empty copy of these folders.
const PRIVATE_FOLDERS: [&str; 2] = ["/tmp", "/dev/shm"];

/// Harmless files inside a hidden folder, which stay visible.
const REVEALED: [&str; 2] = [".ssh/known_hosts", ".ssh/allowed_signers"];

/// Large trees in the home folder that builds read heavily.
#[rustfmt::skip]
pub const TOOLCHAINS: &[&str] = &[
    ".rustup", ".nvm", ".volta", ".pyenv", ".rbenv", ".sdkman", ".asdf", ".local/share/mise",
];

/// Toolchains that are too small to be worth a mount of their own.
#[rustfmt::skip]
pub const SMALL_TOOLCHAINS: &[&str] = &[
    ".cargo/bin", ".local/share/uv/python", ".local/share/uv/tools", ".local/share/pipx", ".local/pipx",
    ".local/share/fnm", ".bun/install/global",
];

/// A variable that holds a path, and the path from there to a provider's credentials.
const CREDENTIAL_VARIABLES: [(&str, &str); 8] = [
    ("ANTHROPIC_CONFIG_DIR", ""),
    ("ANTHROPIC_IDENTITY_TOKEN_FILE", ""),
    ("CLAUDE_SECURESTORAGE_CONFIG_DIR", ".credentials.json"),
    ("CLAUDE_CODE_CLIENT_KEY", ""),
    ("OPENAI_IDENTITY_TOKEN_FILE", ""),
    ("GOOGLE_APPLICATION_CREDENTIALS", ""),
    ("CURSOR_DATA_DIR", "projects"),
    ("AGENT_SERVE_CONFIG_DIR", ""),
];

fn all_locations(context: &LaunchContext, relative_paths: &[&str]) -> Vec<AbsPath> {
    relative_paths.iter().flat_map(|relative| home_locations(context, relative)).collect()
}

pub fn toolchains(context: &LaunchContext) -> Vec<AbsPath> {
    all_locations(context, TOOLCHAINS)
}

/// The rules of every sandbox, whatever its base: the system is read-only, and the user's policies cannot be changed.
pub fn mandatory_rules(context: &LaunchContext) -> Vec<PathRule> {
    let mut rules = vec![PathRule::built_in(Access::ReadOnly, AbsPath::from_root("/"))];
    rules.extend(
        PRIVATE_FOLDERS.map(|folder| PathRule::built_in(Access::Private, AbsPath::from_root(folder))),
    );
    let [state, wingthing] = context.policy_folders();
    let airlock_folders = [
        context.state.unresolved_path.clone(),
        context.home.join(".airlock"),
        wingthing,
        short_socket_folder(),
    ];
    rules.extend(airlock_folders.map(|folder| PathRule::fixed(Access::Deny, folder)));
    rules.push(PathRule::built_in(Access::Deny, context.state.members_dir()));
    // The user's configuration may be symlinks into a dotfiles repository, which may be the workspace.
    for name in FILE_NAMES.iter().chain(&["bases", "profiles"]) {
        let path = state.join(name);
        if path.is_symlink() {
            rules.push(PathRule::fixed(Access::DenyWrite, path));
        }
    }
    rules
}

/// Keeps the home folder visible if it is beneath a private folder such as `/tmp`.
pub fn reveal_home_in_private_folder(context: &LaunchContext) -> Option<PathRule> {
    let contains_home =
        |folder: &AbsPath| context.home.is_beneath(folder) || context.unresolved_home.is_beneath(folder);
    let is_needed = PRIVATE_FOLDERS.map(AbsPath::from_root).iter().any(contains_home);
    is_needed.then(|| PathRule::built_in(Access::Reveal, context.unresolved_home.clone()))
}

/// Whether the variable `name` holds a path to a provider's credentials.
pub fn is_credential_variable(name: &str) -> bool {
    CREDENTIAL_VARIABLES.iter().any(|(variable, _)| *variable == name)
}

/// The credentials that variables point to. `lookup` returns a variable's value.
pub fn credential_paths<'a>(
    context: &LaunchContext,
    lookup: impl Fn(&str) -> Option<&'a OsStr>,
) -> Vec<AbsPath> {
    let mut paths = Vec::new();
    for (variable, rest) in CREDENTIAL_VARIABLES {
        let Some(value) = lookup(variable) else { continue };
        let path = context.cwd.join(value).join(rest);
        let would_hide_too_much = context.home.is_within(&path) || context.workspace.is_within(&path);
        if !path.starts_with("/dev") && !would_hide_too_much {
            paths.push(path);
        }
    }
    paths
}

/// The credentials, histories and personal files that the bases `default` and `strict` hide.
pub fn hidden_paths(context: &LaunchContext) -> Vec<AbsPath> {
    let mut paths = all_locations(context, HIDDEN);
    paths.extend(credential_paths(context, |variable| context.variable(variable)));
    // Gemini reads its key from the file `~/.env`. A folder with that name is a Python environment.
    paths.extend(home_locations(context, ".env").into_iter().filter(|path| path.is_file()));
    paths
}

/// The exceptions to [`hidden_paths`] under the default base.
pub fn reveal_rules(context: &LaunchContext) -> impl Iterator<Item = PathRule> {
    REVEALED.iter().map(|relative| PathRule::built_in(Access::Reveal, context.home.join(relative)))
}

/// The folders that programs need in order to run: known toolchains, the folders on `PATH`, and their libraries.
pub fn program_folders(context: &LaunchContext) -> Vec<AbsPath> {
    let mut folders = toolchains(context);
    folders.extend(all_locations(context, SMALL_TOOLCHAINS));
    for bin in context.search_path() {
        if bin.ends_with("bin")
            && let Some(prefix) = bin.parent()
            && prefix != context.home
            && prefix != context.unresolved_home
        {
            folders.extend([prefix.join("lib"), prefix.join("libexec")]);
        }
        folders.push(bin);
    }
    folders
}
