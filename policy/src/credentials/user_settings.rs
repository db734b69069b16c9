//! Reads the user's own settings and runs the user's own programs, and refuses any that a session could have changed.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use airlock_base::resolve::resolve;
use airlock_base::{AbsPath, is_absent};
use airlock_sandbox::{open_regular_no_symlinks, read_at_most};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::context::LaunchContext;

const MAX_SIZE: u64 = 1 << 20;
/// Long enough to unlock a keychain.
const TIME_LIMIT: Duration = Duration::from_secs(20);

/// Why the user's settings cannot be used. No message quotes a file or a program's output.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    /// A session can change the file.
    #[error("a session can write {0}; move it out of the folders that sessions write")]
    WritableBySession(AbsPath),
    /// The file cannot be read.
    #[error("cannot read {0}: {1}; check that file")]
    Read(AbsPath, io::Error),
    /// The file is not in the format of its tool.
    #[error("{0} is not valid {1}; repair it")]
    Syntax(AbsPath, &'static str),
    /// The program cannot be run, or has not finished in time.
    #[error("`{0}` failed: {1}; try it yourself")]
    Program(String, io::Error),
    /// The user's own settings give the name to another registry.
    #[error("your own settings give the name {0} to another registry; rename one of the two")]
    NameOfOtherRegistry(String),
}

/// The settings of the user who starts a session.
pub struct UserSettings<'a> {
    /// The user's directories and variables.
    pub context: &'a LaunchContext,
    /// The folders that sessions can write, with symlinks resolved.
    writable: Vec<AbsPath>,
    /// The keys and values of git's system and global configuration, once they have been read.
    pub(super) git_config: OnceCell<Vec<(String, String)>>,
}

impl<'a> UserSettings<'a> {
    pub(crate) fn new(context: &'a LaunchContext, writable: Vec<AbsPath>) -> Self {
        Self { context, writable, git_config: OnceCell::new() }
    }

    /// One of the user's variables, if it is set and is text.
    pub fn variable(&self, name: &str) -> Option<&'a str> {
        self.context.variable(name)?.to_str()
    }

    /// The text of a file without any BOM, or `None` if the file does not exist.
    pub fn read(&self, path: &AbsPath) -> Result<Option<String>, SettingsError> {
        let failed = |error| SettingsError::Read(path.clone(), error);
        match path.metadata() {
            Err(error) if is_absent(&error) => return Ok(None),
            // `/dev/null` in place of a file turns that file off.
            Ok(metadata) if !metadata.is_file() => return Ok(None),
            result => result.map_err(failed)?,
        };
        self.check_not_writable(path)?;
        let file = open_regular_no_symlinks(&resolve(path).map_err(failed)?.target).map_err(failed)?;
        let bytes = read_at_most(file, MAX_SIZE).map_err(failed)?;
        Ok(Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned()))
    }

    /// Fails if a session can write `path` or a symlink that leads to it.
    pub fn check_not_writable(&self, path: &AbsPath) -> Result<(), SettingsError> {
        if self.is_writable(path) { Err(SettingsError::WritableBySession(path.clone())) } else { Ok(()) }
    }

    fn is_writable(&self, path: &AbsPath) -> bool {
        let is_inside = |path: &AbsPath| self.writable.iter().any(|folder| path.is_within(folder));
        match resolve(path) {
            Ok(resolved) => {
                is_inside(&resolved.target) || resolved.links.iter().any(|link| is_inside(&link.path))
            }
            Err(_) => is_inside(path),
        }
    }

    /// The first path in a command line or a list of folders that a session can write.
    pub(super) fn writable_path_in(&self, text: &[u8]) -> Option<AbsPath> {
        let parts = text.split(|byte| b":=,;|&<>()`'\"!\n".contains(byte)).map(<[u8]>::trim_ascii);
        // A path may contain spaces, so each part is tried both whole and word by word.
        let words = parts.flat_map(|part| part.split(u8::is_ascii_whitespace).chain([part]));
        let mut paths = words.filter_map(|word| {
            match [&b"~/"[..], b"$HOME/", b"${HOME}/"].iter().find_map(|home| word.strip_prefix(*home)) {
                Some(rest) => Some(self.context.home.join(OsStr::from_bytes(rest))),
                None => AbsPath::new(OsStr::from_bytes(word)),
            }
        });
        paths.find(|path| self.is_writable(path))
    }

    /// A command that starts in `/`, and has no variable that leads to a place where a session can write. Returns
    /// `None` if the program is not installed in any other place.
    pub fn command(&self, name: &str) -> Option<Command> {
        let mut folders = self.context.search_path();
        folders.retain(|folder| !self.is_writable(folder));
        let mut programs = folders.iter().map(|folder| folder.join(name));
        let mut command = Command::new(&*programs.find(|path| path.is_file() && !self.is_writable(path))?);
        let is_safe = |value: &OsStr| self.writable_path_in(value.as_bytes()).is_none();
        command
            .env_clear()
            .envs(self.context.env.iter().filter(|(_, value)| is_safe(value)))
            .env(
                "PATH",
                Vec::from_iter(folders.iter().map(|folder| folder.as_os_str())).join(OsStr::new(":")),
            )
            .current_dir("/");
        Some(command)
    }

    /// Runs `command` with a short `input`, and returns its output, or `None` if it exits with a failure. `label`
    /// names the command in an error.
    pub fn output(command: &mut Command, label: &str, input: &str) -> Result<Option<String>, SettingsError> {
        run(command, input).map_err(|error| SettingsError::Program(label.to_owned(), error))
    }
}

/// The program has a process group of its own, so it cannot read the terminal, and its children end with it.
fn run(command: &mut Command, input: &str) -> io::Result<Option<String>> {
    // The input fits in the pipe, so writing it first cannot block.
    let (stdin, mut writer) = io::pipe()?;
    writer.write_all(input.as_bytes())?;
    drop(writer);
    let mut child =
        command.process_group(0).stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (group, stdout) = (Pid::from_child(&child), child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let output = read_at_most(stdout, MAX_SIZE);
        // Nobody receives the result after the time limit.
        sender.send((output, child.wait())).ok();
    })?;
    let Ok((output, status)) = receiver.recv_timeout(TIME_LIMIT) else {
        kill_process_group(group, Signal::KILL)?;
        return Err(io::ErrorKind::TimedOut.into());
    };
    let output = String::from_utf8_lossy(&output?).into_owned();
    Ok(status?.success().then_some(output))
}
