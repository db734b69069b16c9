//! `--remote`: runs the same command on another machine, through OpenSSH.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::process::Command;

use airlock_base::{Context, IoError};
use clap::Args;

const REMOTE_FLAG: &str = "--remote";

/// Starts Airlock on the other machine. It goes through `sh` because the login shell may have any syntax, and it
/// extends `PATH` because a non-interactive shell often lacks the directories where users install programs.
const REMOTE_COMMAND: &str =
    r#"sh -c 'PATH=$PATH:$HOME/.cargo/bin:$HOME/.local/bin exec airlock "$@"' airlock"#;

#[derive(Args)]
pub struct SshArgs {
    /// Run this command on another machine, over SSH
    #[arg(long, global = true, value_name = "SSH_HOST", value_parser = parse_host)]
    remote: Option<String>,
}

impl SshArgs {
    /// Returns `None` if `--remote` was not given.
    pub fn target(&self, interaction: Interaction) -> Option<SshTarget<'_>> {
        Some(SshTarget { host: self.remote.as_deref()?, interaction })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("write it as for ssh: HOST, USER@HOST or ssh://USER@HOST:PORT")]
struct InvalidSshHost;

fn parse_host(text: &str) -> Result<String, InvalidSshHost> {
    let is_invalid = |character: char| character.is_whitespace() || character.is_control();
    if text.is_empty() || text.starts_with('-') || text.contains(is_invalid) {
        return Err(InvalidSshHost);
    }
    Ok(text.to_owned())
}

/// Whether the remote command uses this process's input and terminal.
#[derive(Clone, Copy)]
pub enum Interaction {
    Interactive,
    Batch,
}

/// A machine on which to run a command.
pub struct SshTarget<'a> {
    host: &'a str,
    interaction: Interaction,
}

impl SshTarget<'_> {
    /// Replaces this process with `ssh`, and so returns only on failure. `args` excludes the program's name.
    pub fn exec<T>(&self, args: &[OsString]) -> Result<T, IoError> {
        let args = without_remote_flag(args);
        let quoted_args = shlex::bytes::try_join(args.iter().map(|arg| arg.as_bytes()))
            .map_err(io::Error::other)
            .context("quote the command")?;
        let has_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
        let terminal_options: &[&str] = match self.interaction {
            Interaction::Interactive if has_terminal => &["-t"],
            Interaction::Interactive => &["-T"],
            // Without `-n`, ssh would consume the standard input of a calling script.
            Interaction::Batch => &["-T", "-n"],
        };
        let error = Command::new("ssh")
            .args(terminal_options)
            .args(["--", self.host, REMOTE_COMMAND])
            .arg(OsString::from_vec(quoted_args))
            .exec();
        Err(error).context("run ssh, which --remote needs on this machine")
    }
}

/// Removes the first `--remote HOST` or `--remote=HOST`. No option accepts a value that starts with a dash, so the
/// first match is the flag itself.
fn without_remote_flag(args: &[OsString]) -> Vec<OsString> {
    let mut args = args.to_vec();
    let flag_with_value = format!("{REMOTE_FLAG}=");
    let is_flag =
        |arg: &OsString| arg == REMOTE_FLAG || arg.as_bytes().starts_with(flag_with_value.as_bytes());
    if let Some(index) = args.iter().position(is_flag) {
        let length = if args[index] == REMOTE_FLAG { 2 } else { 1 };
        args.drain(index..index + length);
    }
    args
}
