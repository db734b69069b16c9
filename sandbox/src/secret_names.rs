//! The names of the files that can hold secrets.

use std::ffi::OsStr;
use std::path::Path;

use airlock_base::is_dotenv_name;

/// Shell start-up files, without the leading dot, which a dotfiles repository often leaves out.
#[rustfmt::skip]
const SHELL_FILES: &[&str] = &[
    "bashrc", "bash_profile", "bash_login", "bash_logout", "bash_aliases", "profile", "zshrc", "zshenv", "zprofile",
    "zlogin", "kshrc", "cshrc", "tcshrc", "xprofile", "xinitrc", "aliases", "exports", "extra", "envrc", "secrets",
];
const SHELL_EXTENSIONS: [&str; 5] = ["sh", "bash", "zsh", "fish", "env"];
/// The folders, without a leading dot, from which a shell reads every script when it starts.
const SHELL_FOLDERS: [&str; 10] =
    ["bashrc.d", "zshrc.d", "profile.d", "zsh", "bash", "shell", "fish", "conf.d", "custom", "dotfiles"];
/// Other files that mix settings and secrets, without the leading dot.
#[rustfmt::skip]
const SETTINGS_FILES: &[&str] = &[
    "npmrc", "yarnrc", "yarnrc.yml", "bunfig.toml", "pip.conf", "pip.ini", "uv.toml", "condarc", "settings.xml",
    "gradle.properties", "gitconfig", "gemrc", "nuget.config", "NuGet.Config", "curlrc", "wgetrc", "fish_variables",
    "mcp.json", "mcp_config.json", "mcp_settings.json", "cline_mcp_settings.json", "claude_desktop_config.json",
    "opencode.json", "opencode.jsonc", "settings.local.json", "gitmodules",
];
/// Such files that only their folder identifies: the folder's name without a leading dot, and the file's name.
#[rustfmt::skip]
const SETTINGS_IN_FOLDERS: &[(&str, &str)] = &[
    ("git", "config"), ("cargo", "config.toml"), ("cargo", "config"), ("bundle", "config"), ("pnpm", "rc"),
    ("pnpm", "config.yaml"), ("go", "env"), ("claude", "settings.json"), ("gemini", "settings.json"),
    ("codex", "config.toml"), ("vscode", "settings.json"), ("User", "settings.json"), ("zed", "settings.json"),
];
/// Files that are nothing but credentials.
#[rustfmt::skip]
const CREDENTIAL_FILES: &[&str] = &[
    ".netrc", ".pypirc", ".git-credentials", ".pgpass", ".vault-token", ".dev.vars", "kubeconfig", "master.key",
    "settings-security.xml",
];
const CREDENTIAL_EXTENSIONS: [&str; 6] = ["tfstate", "kubeconfig", "p12", "pfx", "jks", "kdbx"];
/// In a tool's folder, a data file with one of these names is the tool's login.
const CREDENTIAL_STEMS: [&str; 8] =
    ["token", "tokens", "access_token", "credentials", "auth", "secret", "apikey", "api_key"];
const DATA_EXTENSIONS: [&str; 6] = ["json", "toml", "yaml", "yml", "ini", "txt"];
const KEY_EXTENSIONS: [&str; 6] = ["pem", "key", "p8", "ppk", "asc", "priv"];
/// A file with one of these in its name is searched for a private key, unless its extension is that of source code.
const KEY_WORDS: [&str; 9] =
    ["key", "id_", "rsa", "ed25519", "ecdsa", "credential", "secret", "account", "adminsdk"];

/// What a file's name says about its content.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NameKind {
    DotEnv,
    Credentials,
    Settings,
    /// The file is a secret if it contains a private key.
    PossibleKey,
}

/// Settings that tools need and that rarely hold a secret, without the leading dot. A umask of 077 must not hide them.
#[rustfmt::skip]
const PLAIN_SETTINGS: &[&str] = &[
    "gitignore", "gitignore_global", "gitattributes", "gitmessage", "editorconfig", "inputrc", "vimrc", "tmux.conf",
    "tool-versions", "nvmrc", "ruff.toml", "rustfmt.toml",
];

fn without_backup_suffix(name: &str) -> &str {
    let suffixes = ["~", ".bak", ".backup", ".old", ".orig", ".save"];
    suffixes
        .iter()
        .find_map(|suffix| name.strip_suffix(suffix))
        .filter(|rest| !rest.is_empty())
        .unwrap_or(name)
}

fn without_dot(name: &str) -> &str {
    name.strip_prefix('.').unwrap_or(name)
}

/// Whether a file with this name is read by a shell.
pub fn is_shell_file(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    let mut parts = without_dot(without_backup_suffix(&name)).split('.');
    let is_variant = |stem: &str| {
        ["bash_", "zsh_", "localrc"].iter().any(|start| stem.starts_with(start)) && !stem.ends_with("history")
    };
    parts
        .next()
        .is_some_and(|stem| SHELL_FILES.contains(&stem) || (name.starts_with('.') && is_variant(stem)))
        || parts.next_back().is_some_and(|extension| SHELL_EXTENSIONS.contains(&extension))
}

/// What the name of the file at `path`, and that of its folder, say about its content.
pub fn kind_by_name(path: &Path) -> Option<NameKind> {
    let name = path.file_name()?;
    if is_dotenv_name(name) {
        return Some(NameKind::DotEnv);
    }
    let name = without_backup_suffix(name.to_str()?);
    let folder = path.parent().and_then(Path::file_name).and_then(OsStr::to_str).unwrap_or_default();
    let extension = Path::new(name).extension().and_then(OsStr::to_str);
    let has_extension = |extensions: &[&str]| extension.is_some_and(|found| extensions.contains(&found));
    // A repository's `.terraform/terraform.tfstate` only names the backend, and Terraform needs it.
    if CREDENTIAL_FILES.contains(&name) || (has_extension(&CREDENTIAL_EXTENSIONS) && folder != ".terraform") {
        return Some(NameKind::Credentials);
    }
    let stem = without_dot(name).split('.').next().unwrap_or_default();
    let is_start_up_file = SHELL_FILES.contains(&stem) && (name.starts_with('.') || name.ends_with("rc"));
    if is_start_up_file
        || has_extension(&["env"])
        || SETTINGS_FILES.contains(&without_dot(name))
        || without_dot(name).starts_with("gitconfig")
        || SETTINGS_IN_FOLDERS.contains(&(without_dot(folder), name))
        || is_git_config(path)
    {
        return Some(NameKind::Settings);
    }
    let is_data = extension.is_none() || has_extension(&["json", "txt"]);
    let has_key_word = || KEY_WORDS.iter().any(|word| name.to_ascii_lowercase().contains(word));
    (has_extension(&KEY_EXTENSIONS) || (is_data && has_key_word())).then_some(NameKind::PossibleKey)
}

/// Whether a file with this name has a [`NameKind`] in some folder other than a git directory.
pub fn may_have_kind(name: &OsStr) -> bool {
    SETTINGS_IN_FOLDERS.iter().any(|(_, file)| name == *file) || kind_by_name(Path::new(name)).is_some()
}

/// Whether `path` is, or is inside, a git directory.
pub fn is_in_git_dir(path: &Path) -> bool {
    path.iter().any(|name| name.as_encoded_bytes().ends_with(b".git"))
}

/// Whether `path` is the configuration of a repository.
pub fn is_git_config(path: &Path) -> bool {
    (path.ends_with("config") || path.ends_with("config.worktree")) && is_in_git_dir(path)
}

/// Like [`kind_by_name`], for a file in a tool's folder, where more names are telling.
pub fn kind_in_tool_folder(path: &Path) -> Option<NameKind> {
    let name = path.file_name()?;
    let folder = without_dot(path.parent()?.file_name().and_then(OsStr::to_str).unwrap_or_default());
    let (stem, extension) = (path.file_stem()?.to_str()?, path.extension().and_then(OsStr::to_str));
    let is_dot_file = stem.starts_with('.');
    let is_start_up_file = is_shell_file(name) && (is_dot_file || SHELL_FOLDERS.contains(&folder));
    let is_plain = name.to_str().is_some_and(|name| PLAIN_SETTINGS.contains(&without_dot(name)))
        || (folder == "git" && !CREDENTIAL_STEMS.contains(&stem))
        || (folder, stem) == ("cargo", "env");
    match kind_by_name(path) {
        Some(kind) if kind != NameKind::PossibleKey => Some(kind),
        _ if is_start_up_file || is_plain || folder == "environment.d" => Some(NameKind::Settings),
        _ if CREDENTIAL_STEMS.contains(&without_dot(stem))
            && extension.is_none_or(|extension| DATA_EXTENSIONS.contains(&extension)) =>
        {
            Some(NameKind::Credentials)
        }
        kind => kind,
    }
}
