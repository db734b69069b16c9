//! The built-in default for files: everything readable, the workspace writable, keys hidden.

use airlock_sandbox::{AbsPath, Access, Layer, PathRule, Source};

use super::{FILE_NAMES, Setting};
use crate::state_dir::short_socket_folder;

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
    ".local/share/keyrings", ".local/share/kwalletd", ".password-store", ".pki", "Library/Keychains",
    // Browsers and mail.
    ".mozilla", ".config/mozilla", ".thunderbird", ".config/google-chrome", ".config/chromium", ".config/BraveSoftware",
    ".config/microsoft-edge", ".config/vivaldi", ".config/opera", ".cache/mozilla", ".cache/google-chrome",
    ".cache/chromium", "snap/firefox", "snap/chromium", ".var/app",
    // Agents.
    ".claude", ".claude.json", ".claude.json.backup", ".codex", ".gemini", ".cursor", ".ollama", ".config/opencode",
    ".local/share/opencode", ".local/state/opencode",
    // Personal files.
    "Desktop", "Documents", "Downloads", "Music", "Movies", "Videos", "Pictures",
];

/// Inside a hidden folder, and harmless.
const SHOWN: [&str; 1] = [".ssh/known_hosts"];

/// Large trees beneath the home folder that builds read a great deal.
#[rustfmt::skip]
const TOOLCHAINS: &[&str] = &[".rustup", ".nvm", ".volta", ".pyenv", ".rbenv", ".sdkman", ".asdf", ".local/share/mise"];

/// Variables that move a folder of the home folder elsewhere.
const MOVED_BY: [(&str, &str); 15] = [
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
    (".bash_history", "HISTFILE"),
];

/// Where `usual`, a path beneath the home folder, may be: there, and wherever a variable has moved it.
pub fn places(setting: &Setting, usual: &str) -> Vec<AbsPath> {
    let moved = MOVED_BY.iter().filter_map(|(folder, variable)| {
        let rest = usual.strip_prefix(folder).filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
        Some(setting.folder_in(variable)?.join(rest.trim_start_matches('/')))
            .filter(|path| !path.starts_with("/dev"))
    });
    // Every session can write the cache, and could aim a link there at what other sessions need.
    let in_cache = usual.strip_prefix(".cache/").map_or(0, |rest| rest.split('/').count());
    let is_planted = |path: &AbsPath| path.lineage().take(in_cache).any(|step| step.is_symlink());
    [setting.home.join(usual)].into_iter().chain(moved).filter(|path| !is_planted(path)).collect()
}

pub fn toolchains(setting: &Setting) -> Vec<AbsPath> {
    TOOLCHAINS.iter().flat_map(|usual| places(setting, usual)).collect()
}

/// The rules that the agent's sandbox and every tool's have in common.
pub fn rules(setting: &Setting) -> Vec<PathRule> {
    let mut rules = vec![PathRule::built_in(Access::ReadOnly, AbsPath::at("/"))];
    let mut add = |access, path| rules.push(PathRule::built_in(access, path));
    for private in ["/tmp", "/dev/shm"].map(AbsPath::at) {
        // A home folder in there would be out of sight along with the rest.
        if setting.home.is_beneath(&private) || setting.spelled_home.is_beneath(&private) {
            add(Access::Reveal, setting.spelled_home.clone());
        }
        add(Access::Private, private);
    }
    HIDDEN.iter().flat_map(|usual| places(setting, usual)).for_each(|path| add(Access::Deny, path));
    SHOWN.iter().for_each(|usual| add(Access::Reveal, setting.home.join(usual)));
    FILE_NAMES.iter().for_each(|name| add(Access::DenyWrite, setting.workspace.join(name)));

    let state = [
        setting.state.spelled.clone(),
        setting.home.join(".airlock"),
        setting.home.join(".wingthing"),
        short_socket_folder(),
    ];
    rules.extend(state.map(|path| PathRule {
        path,
        access: Access::Deny,
        source: Source::built_in(Layer::Fixed),
    }));
    // The user's policy may be a link into a dotfiles repository, and that may be the workspace.
    let own_policy =
        FILE_NAMES.iter().map(|name| setting.state.path.join(name)).filter(|path| path.is_symlink());
    rules.extend(own_policy.map(|path| PathRule {
        path,
        access: Access::DenyWrite,
        source: Source::built_in(Layer::Fixed),
    }));
    rules
}
