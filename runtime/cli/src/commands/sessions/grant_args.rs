//! The options that name a path or a local port, for `session allow`, `session deny` and `request`.

use std::ffi::{OsStr, OsString};

use airlock_base::paths::{current_dir, real_path};
use airlock_base::{AbsPath, StateDir};
use airlock_control::session_match;
use airlock_policy::language::{parse_domain, parse_port};
use airlock_policy::spec::Grant;
use clap::Args;

use super::lookup::running_sessions;
use crate::error::Error;

pub const HOST_HELP: &str =
    "A host name, a wildcard such as *.example.org, an IP address, or an address range";

#[derive(Args)]
pub struct GrantArgs {
    /// A file or folder to read
    #[arg(long, value_name = "PATH", group = "access")]
    read: Option<OsString>,
    /// A folder to read and write
    #[arg(long, value_name = "PATH", group = "access")]
    write: Option<OsString>,
    /// A port on the host's loopback to reach
    #[arg(long, value_name = "PORT", value_parser = parse_port, group = "access")]
    local_port: Option<u16>,
}

impl GrantArgs {
    pub fn grant(&self) -> Result<Option<Grant>, Error> {
        Ok(match (&self.read, &self.write) {
            (Some(path), _) => Some(Grant::Read(absolute(path)?)),
            (_, Some(path)) => Some(Grant::Write(absolute(path)?)),
            _ => self.local_port.map(Grant::LocalPort),
        })
    }
}

/// Resolves `~`, a relative path and `..`.
pub fn absolute(path: &OsStr) -> Result<AbsPath, Error> {
    let in_home = std::path::Path::new(path).strip_prefix("~").ok().zip(std::env::home_dir());
    let path =
        current_dir()?.join(in_home.map_or_else(|| path.into(), |(relative, home)| home.join(relative)));
    let mut resolved = AbsPath::from_root("/");
    for name in path.iter().skip(1) {
        resolved = if name == ".." { real_path(&resolved.join(name))? } else { resolved.join(name) };
    }
    Ok(resolved)
}

/// Interprets `[SESSION] HOST`, or `[SESSION]` if an option has given the grant.
pub fn session_and_grant(
    state: &StateDir,
    words: (Option<String>, Option<String>),
    from_option: Option<Grant>,
) -> Result<(Option<String>, Grant), Error> {
    let (session, host) = match (words, from_option) {
        ((session, None), Some(grant)) => return Ok((session, grant)),
        ((Some(word), None), None) if is_session(state, &word)? => {
            return Err(Error::Usage(format!("{word} is a session; name a host, a path or a port after it")));
        }
        ((Some(host), None), None) => (None, host),
        ((session, Some(host)), None) => (session, host),
        _ => return Err(Error::Usage("name either a host, or a path or a port with an option".to_owned())),
    };
    let host =
        parse_domain(&host).map_err(|error| Error::Usage(format!("invalid value for HOST: {error}")))?;
    Ok((session, Grant::Host(host)))
}

fn is_session(state: &StateDir, word: &str) -> Result<bool, Error> {
    Ok(session_match::find(&running_sessions(state)?, word).is_ok())
}
