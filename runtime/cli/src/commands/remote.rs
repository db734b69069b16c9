//! `--remote`: the same command on another machine, through OpenSSH.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::process::Command;

use airlock_base::Context;
use clap::Args;

use crate::Error;

const FLAG: &str = "--remote";
/// The login shell there may be of any kind, and without a terminal its `PATH` often lacks what the user has installed.
const LAUNCH: &str = r#"sh -c 'PATH=$PATH:$HOME/.cargo/bin:$HOME/.local/bin exec airlock "$@"' airlock"#;

#[derive(Args)]
pub struct Remote {
    /// Do this on another machine, through ssh
    #[arg(id = "remote", long, global = true, value_name = "SSH_HOST", value_parser = parse_host)]
    pub host: Option<String>,
}

fn parse_host(text: &str) -> Result<String, &'static str> {
    let is_plain = !text.is_empty()
        && !text.starts_with('-')
        && !text.contains(|letter: char| letter.is_whitespace() || letter.is_control());
    is_plain.then(|| text.to_owned()).ok_or("write it as for ssh: HOST, USER@HOST or ssh://USER@HOST:PORT")
}

/// Becomes ssh, and so returns only why it could not. `args` are this program's, without its name.
pub fn run(host: &str, mut args: Vec<OsString>, takes_terminal: bool) -> Result<u8, Error> {
    // No option takes a value that starts with a dash, so the first such word is the flag.
    let is_flag =
        |word: &OsString| word == FLAG || word.as_bytes().starts_with(format!("{FLAG}=").as_bytes());
    if let Some(place) = args.iter().position(is_flag) {
        args.drain(place..place + if args[place] == FLAG { 2 } else { 1 });
    }
    let words = shlex::bytes::try_join(args.iter().map(|word| word.as_bytes()))
        .map_err(io::Error::other)
        .context("quote the command")?;
    let has_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
    let mut ssh = Command::new("ssh");
    ssh.args(match (takes_terminal, has_terminal) {
        (true, true) => &["-t"][..],
        (true, false) => &["-T"],
        // It must not swallow the input of a script.
        (false, _) => &["-T", "-n"],
    });
    ssh.args(["--", host, LAUNCH]).arg(OsString::from_vec(words));
    Ok(Err(ssh.exec()).context("run ssh, which --remote needs on this machine")?)
}
