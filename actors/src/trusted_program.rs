//! Settles, once and before the agent runs, which program a tool or a secret's command is. Nothing that the
//! agent can write may decide that, because the program gets secrets or runs in no sandbox.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use airlock_sandbox::{AbsPath, View, open_regular, resolve};

/// As many as the kernel follows.
const MAX_INTERPRETERS: usize = 5;

/// Puts the program's path first in `argv`, takes the agent's folders out of `search_path`, and returns the
/// program, unless it is not installed. With `files_from`, the files that the arguments name from that folder
/// are checked too: a script or a configuration decides as much as the program.
pub fn settle(
    subject: &str,
    argv: &mut [OsString],
    search_path: &mut OsString,
    files_from: Option<&AbsPath>,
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
            "{subject} would run {path}, which the sandbox can change; move it out of the folders that the sandbox writes, or add a deny-write rule for it"
        )
    };
    let Some(program) = candidates.iter().find(|path| !agent_controls(path, agent)) else {
        return candidates.first().map_or(Ok(None), |path| Err(refusal(path)));
    };
    *written = program.as_os_str().into();
    // As in `--config=FILE`, too.
    let words = args.iter().flat_map(|word| {
        [
            word.as_os_str(),
            OsStr::from_bytes(word.as_bytes().splitn(2, |byte| *byte == b'=').last().unwrap_or_default()),
        ]
    });
    let named_files = words.filter_map(|word| Some(files_from?.join(word))).filter(|path| path.is_file());
    let interpreters = std::iter::successors(interpreter(program), interpreter).take(MAX_INTERPRETERS);
    match interpreters.chain(named_files).find(|path| agent_controls(path, agent)) {
        Some(path) => Err(refusal(&path)),
        None => Ok(Some(program.clone())),
    }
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
fn agent_controls(path: &AbsPath, agent: &View) -> bool {
    resolve(path).map_or(true, |found| {
        let links = found.links.iter().map(|link| &link.at);
        links.chain([&found.target]).any(|step| agent.may_have_written(step))
    })
}
