//! Settles, once and before the agent runs, which program a tool or a secret's command is. Nothing that the
//! agent can write may decide that, because the program gets secrets or runs in no sandbox.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use airlock_base::AbsPath;
use airlock_base::resolve::resolve;
use airlock_sandbox::{View, open_regular};

/// As many as the kernel follows.
const MAX_INTERPRETERS: usize = 5;

/// What of a command's fixed arguments must be beyond the agent's reach too: a script or a configuration
/// decides as much as the program.
#[derive(Clone, Copy)]
pub enum Arguments<'a> {
    /// Nothing: the program gets no secret.
    Unchecked,
    /// The files that they name, counted from this workspace.
    OfTool(&'a AbsPath),
    /// Every path in them, with this for `~`: the program runs in no sandbox.
    OfSource(Option<&'a AbsPath>),
}

/// Puts the program's path first in `argv`, takes the agent's folders out of `search_path`, and returns the
/// program, unless it is not installed.
pub fn settle(
    subject: &str,
    argv: &mut [OsString],
    search_path: &mut OsString,
    arguments: Arguments<'_>,
    agent: &View,
) -> Result<Option<AbsPath>, String> {
    let folders: Vec<AbsPath> = std::env::split_paths(search_path).filter_map(AbsPath::new).collect();
    let trusted: Vec<&OsStr> = folders
        .iter()
        .filter(|folder| !agent_controls(folder, agent))
        .map(|folder| folder.as_os_str())
        .collect();
    // An empty `PATH` would mean the current directory.
    *search_path = if trusted.is_empty() { "/dev/null".into() } else { trusted.join(OsStr::new(":")) };

    let (written, args) = argv.split_first_mut().ok_or_else(|| format!("{subject} has an empty command"))?;
    let candidates = match AbsPath::new(&*written) {
        Some(path) => vec![path],
        None if written.as_bytes().contains(&b'/') => {
            return Err(format!("{subject} needs an absolute path"));
        }
        None => folders.iter().map(|folder| folder.join(&*written)).filter(|path| is_program(path)).collect(),
    };
    let refusal = |path: &AbsPath| {
        format!(
            "{subject} would run or read {path}, which the sandbox can change; move it out of the folders that the sandbox writes, or add a deny-write rule for it"
        )
    };
    let Some(program) = candidates.iter().find(|path| !agent_controls(path, agent)) else {
        return candidates.first().map_or(Ok(None), |path| Err(refusal(path)));
    };
    *written = program.as_os_str().into();
    let named: Vec<AbsPath> = args.iter_mut().flat_map(|word| arguments.paths_in(word)).collect();
    let interpreters = std::iter::successors(interpreter(program), interpreter).take(MAX_INTERPRETERS);
    match interpreters.chain(named).find(|path| agent_controls(path, agent)) {
        Some(path) => Err(refusal(&path)),
        None => Ok(Some(program.clone())),
    }
}

impl Arguments<'_> {
    fn paths_in(self, word: &mut OsString) -> Vec<AbsPath> {
        let start = if word.as_bytes().starts_with(b"-") {
            word.as_bytes().iter().position(|byte| *byte == b'=').map_or(0, |at| at + 1)
        } else {
            0
        };
        // The whole word, or what follows `--option=`.
        let value = OsStr::from_bytes(&word.as_bytes()[start..]).to_owned();
        match self {
            Self::Unchecked => Vec::new(),
            Self::OfSource(home) => AbsPath::new(&value)
                .into_iter()
                .chain(paths_within(word, home).filter(|path| path.exists()))
                .collect(),
            Self::OfTool(workspace) => {
                let (path, mut paths) = (
                    workspace.join(&value),
                    Vec::from_iter(paths_within(word, None).filter(|path| is_program(path))),
                );
                if path.is_file() {
                    // The tool starts in the caller's directory, where the same name could be another file.
                    *word =
                        [OsStr::from_bytes(&word.as_bytes()[..start]), path.as_os_str()].join(OsStr::new(""));
                }
                let is_to_come = !path.exists()
                    && [&b"/"[..], b"./", b"../"].iter().any(|lead| value.as_bytes().starts_with(lead));
                paths.extend((path.is_file() || is_to_come).then_some(path));
                paths
            }
        }
    }
}

/// Whatever in a script, a list of folders or an option looks like a path from `/` or from the home folder.
pub fn paths_within<'a>(text: &'a OsStr, home: Option<&'a AbsPath>) -> impl Iterator<Item = AbsPath> + 'a {
    // A name may hold spaces, so each stretch counts both whole and word by word.
    let stretches = text.as_bytes().split(|byte| b":=,;|&<>()`'\"\n".contains(byte)).map(<[u8]>::trim_ascii);
    let parts = stretches.flat_map(|stretch| stretch.split(u8::is_ascii_whitespace).chain([stretch]));
    parts.filter_map(move |part| {
        match [&b"~/"[..], b"$HOME/", b"${HOME}/"].iter().find_map(|lead| part.strip_prefix(*lead)) {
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

/// Whether the agent can write `path` or a link on the way to it. What cannot be looked up counts too.
pub fn agent_controls(path: &AbsPath, agent: &View) -> bool {
    resolve(path).map_or(true, |found| {
        let links = found.links.iter().map(|link| &link.path);
        links.chain([&found.target]).any(|step| agent.may_have_written(step))
    })
}
