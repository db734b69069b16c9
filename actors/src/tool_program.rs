//! Settles, once and before the agent runs, which program a tool is. Nothing that the agent can write
//! may decide that, because the tool is given secrets.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use airlock_sandbox::{AbsPath, Access, Layer, PathRule, Source, View, open_regular, resolve};

use crate::ToolSpec;

/// As many as the kernel follows.
const MAX_INTERPRETERS: usize = 5;

/// A tool of a running session.
pub struct Tool {
    pub spec: ToolSpec,
    /// False if its program is not installed, which is an error only once the tool is called.
    pub installed: bool,
}

/// `agent` is what the agent's sandbox can do.
pub fn settle(name: &str, mut spec: ToolSpec, agent: &View, workspace: &AbsPath) -> Result<Tool, String> {
    let sandbox = &mut spec.sandbox;
    let folders: Vec<AbsPath> =
        std::env::split_paths(&sandbox.env.remove(OsStr::new("PATH")).unwrap_or_default())
            .filter_map(AbsPath::new)
            .collect();
    let trusted =
        folders.iter().filter(|folder| !agent_controls(folder, agent)).map(|folder| folder.as_os_str());
    let search_path: Vec<&OsStr> = trusted.collect();
    // An empty `PATH` would mean the current directory.
    let search_path =
        if search_path.is_empty() { "/dev/null".into() } else { search_path.join(OsStr::new(":")) };
    sandbox.env.insert("PATH".into(), search_path);
    sandbox.fs.untrusted.extend(agent.writable().cloned());

    let written = sandbox.argv.first_mut().ok_or_else(|| format!("the tool {name} has an empty command"))?;
    let candidates = match AbsPath::new(&*written) {
        Some(path) => vec![path],
        None if written.as_bytes().contains(&b'/') => {
            return Err(format!("the tool {name} needs an absolute path"));
        }
        None => folders.iter().map(|folder| folder.join(&*written)).filter(|path| is_program(path)).collect(),
    };
    let Some(program) = candidates.iter().find(|path| !agent_controls(path, agent)) else {
        return match candidates.first() {
            None => Ok(Tool { spec, installed: false }),
            Some(path) => Err(refusal(name, path)),
        };
    };
    *written = OsString::from(program.as_os_str());
    // A file among the fixed arguments is a script or a configuration, and decides as much as the program.
    let named_files =
        sandbox.argv.iter().skip(1).map(|word| workspace.join(word)).filter(|path| path.is_file());
    let interpreters = std::iter::successors(interpreter(program), interpreter).take(MAX_INTERPRETERS);
    let holds_secrets = !spec.secret_env.is_empty();
    if let Some(path) =
        interpreters.chain(named_files.filter(|_| holds_secrets)).find(|path| agent_controls(path, agent))
    {
        return Err(refusal(name, &path));
    }
    let source = Source::built_in(Layer::BuiltIn);
    sandbox.fs.rules.push(PathRule { path: program.clone(), access: Access::Reveal, source });
    Ok(Tool { spec, installed: true })
}

fn refusal(tool: &str, path: &AbsPath) -> String {
    format!(
        "the tool {tool} would run {path}, which the sandbox can change; move it out of the folders that the sandbox writes, or add a deny-write rule for it"
    )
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
