//! Resolves the program of a tool or of a secret's command, once and before the agent runs. Nothing that the agent can
//! write may influence the result, because the program gets secrets or runs outside any sandbox.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use airlock_base::AbsPath;
use airlock_base::resolve::resolve as resolve_links;
use airlock_sandbox::{View, open_regular};

/// The longest chain of `#!` interpreters that the kernel follows.
const MAX_INTERPRETERS: usize = 5;

/// Why a command cannot be used. Each message follows the name of the tool or the secret.
#[derive(Debug, thiserror::Error)]
pub enum ProgramError {
    #[error("has an empty command")]
    EmptyCommand,
    #[error("needs an absolute path")]
    RelativePath,
    #[error(
        "would run or read {0}, which the sandbox can change; move it out of the folders that the sandbox \
         writes, or add a deny-write rule for it"
    )]
    AgentWritable(AbsPath),
}

/// Which paths in a command's fixed arguments the agent must not be able to write. A script or a configuration file has
/// as much influence as the program.
#[derive(Clone, Copy)]
pub enum ArgumentCheck<'a> {
    /// No path is checked, because the program gets no secret.
    Unchecked,
    /// The files that the arguments name, relative to this workspace.
    OfTool(&'a AbsPath),
    /// Every path in the arguments, because the program runs outside any sandbox. The field is the home folder, for
    /// `~`.
    OfSource(Option<&'a AbsPath>),
}

/// Replaces the first element of `argv` with the program's absolute path, and removes the folders that the agent can
/// write from `search_path`. Returns the program, or `None` if it is not installed.
pub fn resolve(
    argv: &mut [OsString],
    search_path: &mut OsString,
    arguments: ArgumentCheck<'_>,
    agent_view: &View,
) -> Result<Option<AbsPath>, ProgramError> {
    let folders: Vec<AbsPath> = std::env::split_paths(search_path).filter_map(AbsPath::new).collect();
    let trusted: Vec<&OsStr> = folders
        .iter()
        .filter(|folder| !is_agent_writable(folder, agent_view))
        .map(|folder| folder.as_os_str())
        .collect();
    // An empty `PATH` would mean the current directory.
    *search_path = if trusted.is_empty() { "/dev/null".into() } else { trusted.join(OsStr::new(":")) };

    let (command_name, args) = argv.split_first_mut().ok_or(ProgramError::EmptyCommand)?;
    let candidates = match AbsPath::new(&*command_name) {
        Some(path) => vec![path],
        None if command_name.as_bytes().contains(&b'/') => {
            return Err(ProgramError::RelativePath);
        }
        None => {
            folders.iter().map(|folder| folder.join(&*command_name)).filter(|path| is_program(path)).collect()
        }
    };

    let Some(program) = candidates.iter().find(|path| !is_agent_writable(path, agent_view)) else {
        return match candidates.first() {
            Some(path) => Err(ProgramError::AgentWritable(path.clone())),
            None => Ok(None),
        };
    };
    *command_name = program.as_os_str().into();
    let argument_paths: Vec<AbsPath> =
        args.iter_mut().flat_map(|argument| arguments.paths_in(argument)).collect();
    let interpreters = std::iter::successors(interpreter(program), interpreter).take(MAX_INTERPRETERS);
    match interpreters.chain(argument_paths).find(|path| is_agent_writable(path, agent_view)) {
        Some(path) => Err(ProgramError::AgentWritable(path)),
        None => Ok(Some(program.clone())),
    }
}

impl ArgumentCheck<'_> {
    /// The paths in `argument` to check. A tool's argument that names a file is also made absolute.
    fn paths_in(self, argument: &mut OsString) -> Vec<AbsPath> {
        let start = if argument.as_bytes().starts_with(b"-") {
            argument.as_bytes().iter().position(|byte| *byte == b'=').map_or(0, |index| index + 1)
        } else {
            0
        };
        // The whole argument, or the part after `--option=`.
        let value = OsStr::from_bytes(&argument.as_bytes()[start..]).to_owned();
        match self {
            Self::Unchecked => Vec::new(),
            Self::OfSource(home) => AbsPath::new(&value)
                .into_iter()
                .chain(paths_within(argument, home).filter(|path| path.exists()))
                .collect(),
            Self::OfTool(workspace) => {
                let path = workspace.join(&value);
                let mut paths = Vec::from_iter(paths_within(argument, None).filter(|path| is_program(path)));
                if path.is_file() {
                    // The tool starts in the caller's directory, where the same name could be another file.
                    *argument = [OsStr::from_bytes(&argument.as_bytes()[..start]), path.as_os_str()]
                        .join(OsStr::new(""));
                }
                let may_appear_later = !path.exists()
                    && [&b"/"[..], b"./", b"../"].iter().any(|prefix| value.as_bytes().starts_with(prefix));
                if path.is_file() || may_appear_later {
                    paths.push(path);
                }
                paths
            }
        }
    }
}

/// Everything in a script, a list of folders or an option that looks like an absolute path or a path in the home
/// folder.
pub fn paths_within<'a>(text: &'a OsStr, home: Option<&'a AbsPath>) -> impl Iterator<Item = AbsPath> + 'a {
    // A path may contain spaces, so each segment is tried both whole and word by word.
    let segments = text.as_bytes().split(|byte| b":=,;|&<>()`'\"\n".contains(byte)).map(<[u8]>::trim_ascii);
    let parts = segments.flat_map(|segment| segment.split(u8::is_ascii_whitespace).chain([segment]));
    parts.filter_map(move |part| {
        match [&b"~/"[..], b"$HOME/", b"${HOME}/"].iter().find_map(|prefix| part.strip_prefix(*prefix)) {
            Some(rest) => Some(home?.join(OsStr::from_bytes(rest))),
            None => AbsPath::new(OsStr::from_bytes(part)),
        }
    })
}

/// The program on a script's `#!` line.
fn interpreter(script: &AbsPath) -> Option<AbsPath> {
    let mut start = Vec::new();
    open_regular(script)?.take(256).read_to_end(&mut start).ok()?;
    let program = start.strip_prefix(b"#!")?.trim_ascii_start().split(u8::is_ascii_whitespace).next()?;
    AbsPath::new(OsStr::from_bytes(program))
}

fn is_program(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
}

/// Whether the agent can write `path` or a symlink that leads to it. A path that cannot be resolved counts as writable.
pub fn is_agent_writable(path: &AbsPath, agent_view: &View) -> bool {
    let Ok(resolved) = resolve_links(path) else { return true };
    let links = resolved.links.iter().map(|link| &link.path);
    links.chain([&resolved.target]).any(|step| agent_view.may_have_written(step))
}
