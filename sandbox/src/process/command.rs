//! Finds the command's program in the finished sandbox, and starts it.

use std::ffi::{CString, OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use airlock_base::{Context, IoError};
use rustix::fs::{Access, Mode};
use rustix::process::Pid;

use super::stdio::Stdio;
use crate::launch::{Command, SetupError, SetupErrorKind};
use crate::sys::ExecImage;

/// Starts `command` as a child of this process.
///
/// If `wrapper` is not empty, it is a program and its arguments. That program is started instead, and is expected to
/// confine itself and then execute the command.
pub fn spawn(command: Command, stdio: &Stdio, wrapper: &[OsString]) -> Result<Pid, SetupError> {
    let (image, name) = prepare(command, stdio, wrapper)?;
    image.spawn().map_err(|cause| exec_error(&name, &cause))
}

/// Replaces this process with `command`. Returns only on failure.
#[cfg(target_os = "linux")]
pub fn exec(command: Command, stdio: &Stdio) -> SetupError {
    match prepare(command, stdio, &[]) {
        Ok((image, name)) => exec_error(&name, &image.exec()),
        Err(error) => error,
    }
}

/// Sets this process's directory, umask and scheduling, which the command inherits. Returns the image to execute, and
/// the command's name for error messages.
fn prepare(
    command: Command,
    stdio: &Stdio,
    wrapper: &[OsString],
) -> Result<(ExecImage, OsString), SetupError> {
    let Some((name, arguments)) = command.argv.split_first() else {
        return Err(SetupError::new("start", "there is no command"));
    };
    let inherited = &command.inherited;
    rustix::process::chdir(&*command.cwd).context(format_args!("enter {} in the sandbox", command.cwd))?;
    rustix::process::umask(Mode::from_raw_mode(inherited.umask as rustix::fs::RawMode));
    inherited.apply_scheduling().context("take over the launcher's cores and niceness")?;

    let search_path =
        command.env.iter().find(|(variable, _)| variable == "PATH").map(|(_, value)| value.as_os_str());
    let Some(program) = find_program(name, search_path.unwrap_or_default()) else {
        return Err(run_error(SetupErrorKind::NotFound, name, "no such command on the sandbox's PATH")
            .advise("check the name, or pass --allow-read with the folder that it is in"));
    };
    let (executable, leading_args) = match wrapper.first() {
        None => (program.into(), vec![name.clone()]),
        Some(wrapper_program) => (wrapper_program.clone(), [wrapper, &[program.into()]].concat()),
    };

    let streams = stdio.duplicate_streams().context("duplicate stdio")?;
    let terminal = stdio.duplicate_terminal().context("duplicate stdio")?;
    let argv = leading_args.iter().chain(arguments).map(|argument| c_string(&[argument.as_bytes()]));
    let cgroups = stdio.cgroups.iter().map(|cgroup| cgroup.try_clone());
    let image = ExecImage {
        program: c_string(&[executable.as_bytes()])?,
        argv: argv.collect::<Result<_, _>>()?,
        env: environment(&command)?,
        streams,
        terminal,
        limits: inherited.attainable_limits(),
        cgroups: cgroups.collect::<io::Result<_>>().context("join the cgroup")?,
        ignored_signals: inherited.ignored_signals.clone(),
    };
    Ok((image, name.clone()))
}

/// The `NAME=VALUE` strings for `command`. A secret overrides a plain variable with the same name.
fn environment(command: &Command) -> Result<Vec<CString>, IoError> {
    let mut variables = Vec::new();
    for (name, value) in &command.env {
        if command.secret_env.iter().all(|(secret_name, _)| *name != **secret_name) {
            variables.push(c_string(&[name.as_bytes(), b"=", value.as_bytes()])?);
        }
    }
    for (name, secret) in &command.secret_env {
        variables.push(c_string(&[name.as_bytes(), b"=", secret.expose()])?);
    }
    Ok(variables)
}

fn c_string(parts: &[&[u8]]) -> Result<CString, IoError> {
    CString::new(parts.concat()).context("pass on the command's arguments and variables")
}

/// Searches like a shell. Returns the first executable file called `name`. If there is none, returns the first
/// non-executable file, so that the error is "not executable" rather than "not found".
fn find_program(name: &OsStr, search_path: &OsStr) -> Option<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Some(name.into());
    }
    let candidates = || {
        std::env::split_paths(search_path)
            .map(|folder| Path::new(".").join(folder).join(name))
            .filter(|path| path.is_file())
    };
    candidates()
        .find(|path| rustix::fs::access(path, Access::EXEC_OK).is_ok())
        .or_else(|| candidates().next())
}

fn exec_error(name: &OsStr, cause: &io::Error) -> SetupError {
    match cause.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => run_error(SetupErrorKind::NotFound, name, cause).advise(
            "the file or its interpreter is absent or hidden; check the path, or pass --allow-read with it",
        ),
        ErrorKind::WouldBlock | ErrorKind::OutOfMemory => run_error(SetupErrorKind::Sandbox, name, cause),
        _ => run_error(SetupErrorKind::NotExecutable, name, cause).advise("check that it is an executable file"),
    }
}

fn run_error(kind: SetupErrorKind, name: &OsStr, cause: impl std::fmt::Display) -> SetupError {
    SetupError::new(format!("run {}", name.display()), cause).with_kind(kind)
}
