//! The built-in policies for files. The default has everything readable and keys hidden.

use std::ffi::OsStr;
use std::path::Path;

use airlock_base::AbsPath;
use airlock_base::state_dir::short_socket_folder;
use airlock_sandbox::{Access, PathRule};

use crate::language::FILE_NAMES;
use crate::setting::Setting;

/// Beneath the home folder.
#[rustfmt::skip]
const HIDDEN: &[&str] = &[
    // Keys and tokens.
    ".ssh", ".gnupg", ".aws", ".azure", ".config/gcloud", ".config/gh", ".config/glab-cli", ".config/op", ".docker",
    ".config/containers/auth.json", ".kube", ".netrc", ".npmrc", ".pypirc", ".git-credentials",
    ".config/git/credentials", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".pgpass",
    ".vault-token", ".terraform.d/credentials.tfrc.json", ".cache/huggingface/token",
    ".cache/huggingface/stored_tokens", ".Xauthority",
    // Histories.
    ".bash_history", ".zsh_history", ".zhistory", ".histfile", ".history", ".sh_history",
    ".local/share/fish/fish_history", ".local/share/atuin", ".python_history", ".node_repl_history", ".psql_history",
    ".mysql_history", ".sqlite_history",
    // Keyrings.
    ".local/share/keyrings", ".local/share/kwalletd", ".password-store", ".pki", ".local/share/pki", "Library/Keychains",
    // Browsers and mail.
    ".mozilla", ".config/mozilla", ".thunderbird", ".config/google-chrome", ".config/chromium", ".config/BraveSoftware",
    ".config/microsoft-edge", ".config/vivaldi", ".config/opera", ".cache/mozilla", ".cache/google-chrome",
    ".config/google-chrome-beta", ".config/google-chrome-unstable", ".config/microsoft-edge-beta", ".config/microsoft-edge-dev",
    ".cache/chromium", "snap/firefox", "snap/chromium", ".var/app",
    "Library/Cookies", "Library/Safari", "Library/Mail", "Library/Messages", "Library/Application Support/Firefox",
    "Library/Application Support/Google/Chrome", "Library/Application Support/BraveSoftware",
    // Agents.
    ".claude", ".claude.json", ".claude.json.backup", ".codex", ".gemini", ".cursor", ".ollama", ".config/opencode",
    ".local/share/opencode", ".local/state/opencode", ".config/cursor", ".config/cursor-agent", ".config/cursor-dev",
    ".config/agent-serve", ".config/Cursor/User/globalStorage", "Library/Application Support/Cursor/User/globalStorage",
    ".config/anthropic", ".cache/.gemini",
    // Personal files.
    "Desktop", "Documents", "Downloads", "Music", "Movies", "Videos", "Pictures",
];

const PRIVATE: [&str; 2] = ["/tmp", "/dev/shm"];

/// Inside a hidden folder, and harmless.
const SHOWN: [&str; 1] = [".ssh/known_hosts"];

/// Large trees beneath the home folder that builds read a great deal.
#[rustfmt::skip]
const TOOLCHAINS: &[&str] = &[".rustup", ".nvm", ".volta", ".pyenv", ".rbenv", ".sdkman", ".asdf", ".local/share/mise"];

/// Further toolchains, which are not worth a mount of their own.
#[rustfmt::skip]
const SMALL_TOOLCHAINS: &[&str] = &[
    ".cargo/bin", ".local/share/uv/python", ".local/share/uv/tools", ".local/share/pipx", ".local/pipx", ".local/share/fnm",
    ".bun/install/global",
];

/// Variables that move a folder of the home folder elsewhere.
pub const MOVED_BY: [(&str, &str); 16] = [
    (".config", "XDG_CONFIG_HOME"),
    (".cache", "XDG_CACHE_HOME"),
    (".local/share", "XDG_DATA_HOME"),
    (".local/state", "XDG_STATE_HOME"),
    (".cargo", "CARGO_HOME"),
    (".rustup", "RUSTUP_HOME"),
    (".gradle", "GRADLE_USER_HOME"),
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

/// Variables that stand for the home folder, each with an entry that is looked for there.
pub const OTHER_HOMES: [(&str, &str); 2] = [(".gemini", "GEMINI_CLI_HOME"), (".env", "GEMINI_CLI_HOME")];

/// Variables that lead to a provider's credentials, each with their path from there.
pub const CREDENTIALS_AT: [(&str, &str); 8] = [
    ("ANTHROPIC_CONFIG_DIR", ""),
    ("ANTHROPIC_IDENTITY_TOKEN_FILE", ""),
    ("CLAUDE_SECURESTORAGE_CONFIG_DIR", ".credentials.json"),
    ("CLAUDE_CODE_CLIENT_KEY", ""),
    ("OPENAI_IDENTITY_TOKEN_FILE", ""),
    ("GOOGLE_APPLICATION_CREDENTIALS", ""),
    ("CURSOR_DATA_DIR", "projects"),
    ("AGENT_SERVE_CONFIG_DIR", ""),
];

/// Where `usual`, a path beneath the home folder, may be: there, and wherever a variable has moved it.
pub fn places(setting: &Setting, usual: &str) -> Vec<AbsPath> {
    let moved = MOVED_BY.iter().filter_map(|(folder, variable)| {
        let rest = usual.strip_prefix(folder).filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
        Some(setting.folder_in(variable)?.join(rest.trim_start_matches('/')))
            .filter(|path| !path.starts_with("/dev"))
    });
    let in_other_home = OTHER_HOMES.iter().filter(|(entry, _)| Path::new(usual).starts_with(entry));
    let moved =
        moved.chain(in_other_home.filter_map(|(_, variable)| Some(setting.folder_in(variable)?.join(usual))));
    // Every session can write the cache, and could aim a link there at what other sessions need.
    let in_cache = usual.strip_prefix(".cache/").map_or(0, |rest| rest.split('/').count());
    let is_planted = |path: &AbsPath| path.self_and_ancestors().take(in_cache).any(|step| step.is_symlink());
    [setting.home.join(usual)].into_iter().chain(moved).filter(|path| !is_planted(path)).collect()
}

pub fn toolchains(setting: &Setting) -> Vec<AbsPath> {
    TOOLCHAINS.iter().flat_map(|usual| places(setting, usual)).collect()
}

/// What every sandbox has, whatever its base: a read-only system, and no way to change a policy.
pub fn always(setting: &Setting) -> Vec<PathRule> {
    let mut rules = vec![PathRule::built_in(Access::ReadOnly, AbsPath::from_root("/"))];
    rules.extend(PRIVATE.map(|folder| PathRule::built_in(Access::Private, AbsPath::from_root(folder))));
    rules.extend(FILE_NAMES.map(|name| PathRule::built_in(Access::DenyWrite, setting.workspace.join(name))));
    let fixed = |access| move |path| PathRule::fixed(access, path);
    let [state, wingthing] = setting.policy_folders();
    let hidden = [
        setting.state.unresolved_path.clone(),
        setting.home.join(".airlock"),
        wingthing,
        short_socket_folder(),
    ];
    rules.extend(hidden.map(fixed(Access::Deny)));
    rules.push(PathRule::built_in(Access::Deny, setting.state.members_dir()));
    // These may be links into a dotfiles repository, and that may be the workspace.
    let own = FILE_NAMES.iter().chain(&["bases", "profiles"]).map(|name| state.join(name));
    rules.extend(own.filter(|path| path.is_symlink()).map(fixed(Access::DenyWrite)));
    rules
}

/// A home folder in a private folder would be out of sight along with the rest.
pub fn home_in_private_folder(setting: &Setting) -> Option<PathRule> {
    let is_in =
        |folder: AbsPath| setting.home.is_beneath(&folder) || setting.spelled_home.is_beneath(&folder);
    PRIVATE
        .map(AbsPath::from_root)
        .into_iter()
        .any(is_in)
        .then(|| PathRule::built_in(Access::Reveal, setting.spelled_home.clone()))
}

/// The credentials that variables lead to. `read` gives a variable's value.
pub fn named_credentials<'a>(setting: &Setting, read: impl Fn(&str) -> Option<&'a OsStr>) -> Vec<AbsPath> {
    let named = CREDENTIALS_AT
        .iter()
        .filter_map(|(variable, rest)| Some(setting.cwd.join(read(variable)?).join(rest)));
    let is_own_place = |path: &AbsPath| !setting.home.is_within(path) && !setting.workspace.is_within(path);
    named.filter(|path| !path.starts_with("/dev") && is_own_place(path)).collect()
}

pub fn hidden(setting: &Setting) -> Vec<AbsPath> {
    let named = named_credentials(setting, |variable| setting.variable(variable));
    // Gemini reads its key from this file. A folder of that name is a Python environment.
    let dotenv = places(setting, ".env").into_iter().filter(|path| path.is_file());
    HIDDEN.iter().flat_map(|usual| places(setting, usual)).chain(named).chain(dotenv).collect()
}

pub fn shown(setting: &Setting) -> impl Iterator<Item = PathRule> {
    SHOWN.iter().map(|usual| PathRule::built_in(Access::Reveal, setting.home.join(usual)))
}

/// What `strict` shows of the home folder so that programs run: known toolchains, and what is on `PATH`.
pub fn programs_in_home(setting: &Setting) -> Vec<AbsPath> {
    let mut folders = toolchains(setting);
    folders.extend(SMALL_TOOLCHAINS.iter().flat_map(|usual| places(setting, usual)));
    for bin in setting.search_path() {
        let prefix = bin.parent().filter(|prefix| {
            bin.ends_with("bin") && *prefix != setting.home && *prefix != setting.spelled_home
        });
        folders.extend(prefix.iter().flat_map(|prefix| ["lib", "libexec"].map(|name| prefix.join(name))));
        folders.push(bin);
    }
    folders
}

/// The user's own configuration of git, the weakest first.
pub fn git_configs(setting: &Setting) -> Vec<AbsPath> {
    places(setting, ".config/git/config").into_iter().chain([setting.home.join(".gitconfig")]).collect()
}
