//! Adds the built-in default to a policy, reads its secrets, and so makes the request for a session.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use airlock_actors::redact::SHORTEST_SECRET;
use airlock_actors::{SandboxSpec, SessionSpec, ToolSpec};
use airlock_proxy::Rules;
use airlock_sandbox::launch::{BIN_FOLDER, Inherited};
use airlock_sandbox::{AbsPath, Access, FsPolicy, Layer, PathRule, Secret};

use super::git::{self, Repository};
use super::model::{Sourced, Tool};
use super::{Policy, PolicyError, Setting, builtin, caches, environment};
use crate::state_dir::real_path;
use crate::{Context, Error};

/// Each local port takes two of the descriptors that one message can carry.
const MAX_LOCAL_PORTS: usize = 100;

/// The session has no name and no timeout yet.
pub fn session_spec(policy: &Policy, setting: &Setting, argv: Vec<OsString>) -> Result<SessionSpec, Error> {
    check_workspace(policy, setting)?;
    let secrets =
        policy.secrets.iter().map(|(name, from)| Ok((name.clone(), read_secret(name, from, setting)?)));
    let secrets: BTreeMap<String, Secret> = secrets.collect::<Result<_, PolicyError>>()?;
    let builder = Builder {
        policy,
        setting,
        repository: Repository::find(&setting.workspace, &setting.home),
        withheld: policy.secrets.values().map(|variable| variable.value.as_str()).collect(),
    };
    let sandbox = builder.agent(argv)?;
    let tools = policy.tools.iter().map(|(name, tool)| Ok((name.clone(), builder.tool(tool)?)));
    Ok(SessionSpec {
        name: None,
        sandbox,
        workspace: setting.workspace.clone(),
        cwd: setting.cwd.clone(),
        inherited: Inherited::capture().context("read this process's limits")?,
        program: std::env::current_exe().map(AbsPath::at).context("find this program")?,
        tools: tools.collect::<Result<_, PolicyError>>()?,
        secrets,
    })
}

struct Builder<'a> {
    policy: &'a Policy,
    setting: &'a Setting,
    repository: Option<Repository>,
    /// The variables that secrets are read from.
    withheld: Vec<&'a str>,
}

impl Builder<'_> {
    fn agent(&self, argv: Vec<OsString>) -> Result<SandboxSpec, Error> {
        let mut fs = self.files(Access::ReadWrite);
        fs.rules.extend(caches::for_agent(self.setting)?);
        fs.rules.extend_from_slice(&self.policy.fs);
        // Agents run commands in a login shell, and Debian's profile starts `PATH` afresh.
        fs.amended.push((AbsPath::at("/etc/profile"), format!("\nPATH=\"{BIN_FOLDER}:$PATH\"\n")));
        let mut env = self.git_env();
        env.extend(environment::select(&self.setting.env, &self.policy.env, &self.withheld));
        Ok(SandboxSpec { argv, env, fs, network: checked(&self.policy.network)?, timeout: None })
    }

    /// A tool sees what the agent sees and writes none of it, unless its own rules say so.
    fn tool(&self, tool: &Tool) -> Result<ToolSpec, PolicyError> {
        let mut fs = self.files(Access::ReadOnly);
        fs.toolchains.push(self.setting.workspace.clone());
        fs.rules.extend(caches::for_tools(self.setting));
        let read_only =
            |rule: &PathRule| PathRule { access: rule.access.max(Access::ReadOnly), ..rule.clone() };
        fs.rules.extend(self.policy.fs.iter().map(read_only));
        fs.rules.extend_from_slice(&tool.fs);
        let mut env = self.git_env();
        env.extend(environment::for_tools(&self.setting.env, &self.withheld));
        env.extend(tool.env.iter().map(|(name, value)| (name.into(), value.clone())));
        Ok(ToolSpec {
            description: tool.description.clone(),
            sandbox: SandboxSpec {
                argv: tool.command.clone(),
                env,
                fs,
                network: checked(&tool.network)?,
                timeout: Some(tool.timeout),
            },
            secret_env: tool
                .secret_env
                .iter()
                .map(|(variable, secret)| (variable.clone(), secret.value.clone()))
                .collect(),
        })
    }

    fn git_env(&self) -> BTreeMap<OsString, OsString> {
        self.repository.iter().flat_map(|repository| repository.env(&self.setting.workspace)).collect()
    }

    /// The built-in default, with `access` to the workspace and its git directory.
    fn files(&self, access: Access) -> FsPolicy {
        let Self { setting, repository, .. } = self;
        let mut rules = builtin::rules(setting);
        rules.push(PathRule::built_in(access, setting.workspace.clone()));
        rules.extend(repository.iter().flat_map(|repository| repository.rules(&setting.workspace, access)));
        FsPolicy {
            rules,
            home: setting.home.clone(),
            dotenv: Some(git::dotenv(setting, repository.as_ref())),
            toolchains: builtin::toolchains(setting),
            amended: Vec::new(),
            untrusted: Vec::new(),
        }
    }
}

fn checked(network: &Rules) -> Result<Rules, PolicyError> {
    if network.local_ports.len() > MAX_LOCAL_PORTS {
        return Err(PolicyError::at(
            "local_ports",
            format_args!("there are more than {MAX_LOCAL_PORTS}; list fewer"),
        ));
    }
    Ok(network.clone())
}

/// With the home folder writable, a session could change the shell's start-up files.
fn check_workspace(policy: &Policy, setting: &Setting) -> Result<(), Error> {
    let workspace = &setting.workspace;
    if setting.home.starts_with(&setting.state.path) || workspace.starts_with(&setting.state.path) {
        let problem = "the state directory is hidden from every sandbox, so it cannot hold your home folder or the workspace; set AIRLOCK_DIR to a folder of its own";
        return Err(PolicyError::at(&setting.state.path, problem).into());
    }
    if !setting.home.starts_with(workspace) {
        return Ok(());
    }
    for rule in
        policy.fs.iter().filter(|rule| rule.source.layer == Layer::Flag && rule.access == Access::ReadWrite)
    {
        if real_path(&rule.path)? == *workspace {
            return Ok(());
        }
    }
    let problem = format!(
        "this workspace would make your whole home folder writable; start from a project's folder, or pass --allow-write {workspace}"
    );
    Err(PolicyError::at(workspace, problem).into())
}

fn read_secret(
    name: &str,
    Sourced { value: variable, source }: &Sourced<String>,
    setting: &Setting,
) -> Result<Secret, PolicyError> {
    match setting.env.get(OsStr::new(variable)).map(|value| value.as_bytes()) {
        None | Some([]) => Err(PolicyError::at(
            source,
            format_args!("the secret {name} is read from ${variable}, which is empty or not set; export it"),
        )),
        Some(value) if value.len() < SHORTEST_SECRET => {
            let problem = format!(
                "the secret {name} is under {SHORTEST_SECRET} bytes, too short to redact; use a longer value, or pass it as plain text"
            );
            Err(PolicyError::at(source, problem))
        }
        Some(value) => Ok(Secret::new(value)),
    }
}
