//! Finds the command inside the finished sandbox and starts it.

use std::ffi::{CString, OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use airlock_base::Context;
use rustix::fs::{Access, Mode};
use rustix::process::Pid;

use super::stdio::Stdio;
use crate::launch::{Command, SetupError, SetupErrorKind};
use crate::sys::{self, Image};

/// `wrapper` is a program, with its arguments, that confines and then executes the rest.
pub fn start(command: Command, stdio: &Stdio, wrapper: &[OsString]) -> Result<Pid, SetupError> {
    let (image, name) = prepare(command, stdio, wrapper)?;
    sys::spawn(&image).map_err(|cause| not_started(&name, &cause))
}

/// Turns this process into the command, and so returns only why it could not.
#[cfg(target_os = "linux")]
pub fn execute(command: Command, stdio: &Stdio) -> SetupError {
    prepare(command, stdio, &[])
        .map_or_else(|error| error, |(image, name)| not_started(&name, &image.executor()()))
}

fn prepare(command: Command, stdio: &Stdio, wrapper: &[OsString]) -> Result<(Image, OsString), SetupError> {
    let Command { argv, env, secret_env, cwd, inherited } = command;
    let (name, arguments) =
        argv.split_first().ok_or_else(|| SetupError::new("start", "there is no command"))?;
    rustix::process::chdir(&*cwd).context(format_args!("enter {cwd} in the sandbox"))?;
    rustix::process::umask(Mode::from_raw_mode(inherited.umask as rustix::fs::RawMode));
    inherited.schedule_alike().context("take over the launcher's cores and niceness")?;
    let search_path = env.iter().find(|(name, _)| name == "PATH").map(|(_, value)| value.as_os_str());
    let program = find(name, search_path.unwrap_or_default()).ok_or_else(|| {
        let error = refusal(SetupErrorKind::NotFound, name, "no such command on the sandbox's PATH");
        error.advise("check the name, or pass --allow-read with the folder that it is in")
    })?;

    let (program, first_words) = match wrapper {
        [] => (program.into(), vec![name.clone()]),
        [first, ..] => (first.clone(), [wrapper, &[program.into()]].concat()),
    };
    let text = |parts: &[&[u8]]| {
        CString::new(parts.concat()).context("pass on the command's arguments and variables")
    };
    let plain = env.iter().filter(|(name, _)| secret_env.iter().all(|(secret, _)| *name != **secret));
    let variables = plain.map(|(name, value)| (name.as_bytes(), value.as_bytes()));
    let variables = variables.chain(secret_env.iter().map(|(name, value)| (name.as_bytes(), value.expose())));
    let (streams, terminal) = stdio.copies().context("duplicate stdio")?;
    let image = Image {
        program: text(&[program.as_bytes()])?,
        argv: first_words
            .iter()
            .chain(arguments)
            .map(|word| text(&[word.as_bytes()]))
            .collect::<Result<_, _>>()?,
        env: variables.map(|(name, value)| text(&[name, b"=", value])).collect::<Result<_, _>>()?,
        streams,
        terminal,
        limits: inherited.reachable_limits(),
        groups: stdio
            .groups
            .iter()
            .map(|group| group.try_clone())
            .collect::<io::Result<_>>()
            .context("join the cgroup")?,
        ignored_signals: inherited.ignored_signals,
    };
    Ok((image, name.clone()))
}

/// As a shell does: the first executable file of that name, or else the first file, to be refused.
fn find(name: &OsString, search_path: &OsStr) -> Option<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Some(name.into());
    }
    let files = || {
        let candidates =
            std::env::split_paths(search_path).map(|folder| Path::new(".").join(folder).join(name));
        candidates.filter(|path| path.is_file())
    };
    files().find(|path| rustix::fs::access(path, Access::EXEC_OK).is_ok()).or_else(|| files().next())
}

fn not_started(name: &OsStr, cause: &io::Error) -> SetupError {
    match cause.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => refusal(SetupErrorKind::NotFound, name, cause)
            .advise("the file or its interpreter is absent or hidden; check the path, or pass --allow-read with it"),
        ErrorKind::WouldBlock | ErrorKind::OutOfMemory => refusal(SetupErrorKind::Sandbox, name, cause),
        _ => refusal(SetupErrorKind::NotExecutable, name, cause).advise("check that it is an executable file"),
    }
}

fn refusal(kind: SetupErrorKind, name: &OsStr, cause: impl std::fmt::Display) -> SetupError {
    SetupError { kind, ..SetupError::new(format!("run {}", name.display()), cause) }
}
