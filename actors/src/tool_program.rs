//! Settles, once and before the agent runs, which program a tool is. Nothing that the agent can write
//! may decide that, because the tool is given secrets.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use airlock_sandbox::{AbsPath, Access, Layer, PathRule, Source, View, Visibility, resolve};

use crate::ToolSpec;

/// A tool of a running session.
pub struct Tool {
    pub spec: ToolSpec,
    /// False if its program is not installed, which is an error only once the tool is called.
    pub installed: bool,
}

/// `agent` is what the agent's sandbox can do.
pub fn settle(name: &str, mut spec: ToolSpec, agent: &View) -> Result<Tool, String> {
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
            Some(path) => Err(format!(
                "the tool {name} would run {path}, which the sandbox can change; install it outside the folders that it writes"
            )),
        };
    };
    *written = OsString::from(program.as_os_str());
    let source = Source::built_in(Layer::BuiltIn);
    sandbox.fs.rules.push(PathRule { path: program.clone(), access: Access::Reveal, source });
    Ok(Tool { spec, installed: true })
}

fn is_program(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
}

/// Whether the agent can write `path` or a link on the way to it. What cannot be looked up counts too.
fn agent_controls(path: &AbsPath, agent: &View) -> bool {
    resolve(path).map_or(true, |found| {
        let links = found.links.iter().map(|link| &link.at);
        links.chain([&found.target]).any(|step| agent.at(step) == Visibility::Writable)
    })
}
