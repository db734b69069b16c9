//! A tool of a running session.

use std::ffi::OsStr;

use airlock_base::AbsPath;
use airlock_policy::spec::{TOOL_STATE, ToolSpec};
use airlock_sandbox::{Access, PathRule, View};

use crate::trusted_program::{self, Arguments};

pub struct Tool {
    pub spec: ToolSpec,
    /// False if its program is not installed, which is an error only once the tool is called.
    pub installed: bool,
    /// Where its state is kept on the host, if it has any.
    pub state: Option<AbsPath>,
}

impl Tool {
    /// `agent` is what the agent's sandbox can do, and `states` the folder for the session's tools' state.
    pub fn settle(
        name: &str,
        mut spec: ToolSpec,
        agent: &View,
        workspace: &AbsPath,
        states: &AbsPath,
    ) -> Result<Self, String> {
        let sandbox = &mut spec.sandbox;
        let search_path = sandbox.env.entry(OsStr::new("PATH").into()).or_default();
        let arguments =
            if spec.secret_env.is_empty() { Arguments::Unchecked } else { Arguments::OfTool(workspace) };
        let program = trusted_program::settle(
            &format!("the tool {name}"),
            &mut sandbox.argv,
            search_path,
            arguments,
            agent,
        )?;
        sandbox.fs.untrusted.extend(agent.writable().cloned());
        sandbox.fs.rules.extend(program.clone().map(|program| PathRule::built_in(Access::Reveal, program)));
        let state = spec.has_state.then(|| states.join(name));
        if let Some(state) = &state {
            sandbox.fs.rules.push(PathRule::built_in(Access::Private, AbsPath::from_root(TOOL_STATE)));
            sandbox.fs.stand_ins.push((AbsPath::from_root(TOOL_STATE), state.clone()));
        }
        Ok(Self { spec, installed: program.is_some(), state })
    }
}
