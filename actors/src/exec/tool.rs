//! A tool of a running session, with its program resolved.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::sync::Arc;

use airlock_base::AbsPath;
use airlock_policy::spec::{TOOL_STATE, ToolSpec};
use airlock_sandbox::{Access, PathRule, View};

use crate::secrets::trusted_program;
use crate::secrets::trusted_program::{ArgumentCheck, ProgramError};

/// A session's tools, by name.
pub type Tools = BTreeMap<String, Arc<RunnableTool>>;

/// The program of a tool cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("the tool {name} {source}")]
pub struct ToolError {
    name: String,
    source: ProgramError,
}

pub struct RunnableTool {
    pub spec: ToolSpec,
    /// False if its program is not installed, which is an error only once the tool is called.
    pub is_installed: bool,
    /// The tool's state folder on the host, if the tool has one.
    pub state: Option<AbsPath>,
}

impl RunnableTool {
    /// `agent_view` is what the agent's sandbox can access. `state_root` holds the state folders of the session's
    /// tools.
    pub fn resolve(
        name: &str,
        mut spec: ToolSpec,
        agent_view: &View,
        workspace: &AbsPath,
        state_root: &AbsPath,
    ) -> Result<Self, ToolError> {
        let sandbox = &mut spec.sandbox;
        let search_path = sandbox.env.entry(OsStr::new("PATH").into()).or_default();
        let arguments = if spec.secret_env.is_empty() {
            ArgumentCheck::Unchecked
        } else {
            ArgumentCheck::OfTool(workspace)
        };
        let program = trusted_program::resolve(&mut sandbox.argv, search_path, arguments, agent_view)
            .map_err(|source| ToolError { name: name.to_owned(), source })?;
        sandbox.fs.untrusted.extend(agent_view.writable().cloned());
        if let Some(program) = &program {
            sandbox.fs.rules.push(PathRule::built_in(Access::Reveal, program.clone()));
        }
        let state = spec.has_state.then(|| state_root.join(name));
        if let Some(state) = &state {
            sandbox.fs.rules.push(PathRule::built_in(Access::Private, AbsPath::from_root(TOOL_STATE)));
            sandbox.fs.stand_ins.push((AbsPath::from_root(TOOL_STATE), state.clone()));
        }
        Ok(Self { spec, is_installed: program.is_some(), state })
    }
}
