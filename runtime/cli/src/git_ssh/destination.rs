//! The host that `ssh` is asked to connect to, which may be an alias from the user's configuration.

use std::process::Command;

use airlock_base::AbsPath;
use airlock_proxy::Target;
use nix::unistd::{User, getuid};

const MAX_NAME_LENGTH: usize = 253;

pub struct Destination {
    user: Option<String>,
    pub host: String,
    port: Option<u16>,
}

impl Destination {
    /// Parses `HOST` or `USER@HOST`. Returns `None` for a name that could be an option, or that means something to the
    /// shell in which ssh runs a `ProxyCommand` or a `Match exec`.
    pub fn new(text: &str, port: Option<u16>) -> Option<Self> {
        let (user, host) = text.rsplit_once('@').map_or((None, text), |(user, host)| (Some(user), host));
        let host = host.trim_start_matches('[').trim_end_matches(']');
        let is_plain = |name: &str| {
            (1..=MAX_NAME_LENGTH).contains(&name.len())
                && !name.starts_with('-')
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:@".contains(&byte))
        };
        (is_plain(host) && user.is_none_or(is_plain)).then(|| Self {
            user: user.map(str::to_owned),
            host: host.to_owned(),
            port,
        })
    }

    /// Ends the options of `ssh`, and adds the destination.
    pub fn add_to(&self, ssh: &mut Command, home: &AbsPath) {
        // ssh ignores `$HOME`, and takes the home folder from the account.
        let account = User::from_uid(getuid()).ok().flatten();
        if account.is_none_or(|account| account.dir.canonicalize().ok() != home.canonicalize().ok()) {
            let config = home.join(".ssh/config");
            ssh.arg("-F").arg(if config.exists() { config.as_os_str() } else { "none".as_ref() });
        }
        ssh.args(self.user.iter().flat_map(|user| ["-l", user]));
        ssh.args(self.port.map(|port| format!("-p{port}"))).args(["--", &self.host]);
    }
}

/// The real host and port, from the output of `ssh -G`.
pub fn parse_target(settings: &str) -> Option<Target> {
    let value = |key: &str| settings.lines().find_map(|line| line.strip_prefix(key));
    Some(Target { host: value("hostname ")?.parse().ok()?, port: value("port ")?.parse().ok()? })
}
