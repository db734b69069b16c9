//! The keys at the top of a policy file.

use airlock_sandbox::Backend;
use serde_json::Value;

use super::reader::Reader;
use super::table::{Key, read_section, section_schema};
use super::{base, fs, history, network, resources, schema, secrets, tools, undo};
use crate::language::model::env_rule::EnvRule;
use crate::language::model::policy::Policy;
use crate::language::model::sourced::Sourced;
use crate::language::syntax::error::PolicyError;
use crate::language::syntax::values::{BACKENDS, parse_bool, parse_choice, parse_name};
use crate::language::syntax::yaml::{self, Node};
use crate::spec::NotifyCommand;

/// One policy file, before its bases are loaded.
#[derive(Default)]
pub struct ParsedFile {
    pub policy: Policy,
    /// The value of `base`.
    pub base: Option<Node>,
}

const KEYS: &[Key<ParsedFile>] = &[
    Key::new("base", "What this policy builds on.", base::schema, |file, value, _| {
        file.base = Some(value.clone());
        Ok(())
    }),
    Key::new(
        "sandbox",
        "The backend that enforces the policy. auto is the strongest that works on this machine.",
        || schema::choice(&BACKENDS),
        |file, value, reader| {
            let parse_backend = |text: &str| parse_choice("sandbox", text, &BACKENDS).map(Backend::from_name);
            reader.set(&mut file.policy.backend, value, parse_backend)
        },
    ),
    Key::new(
        "fs",
        "Path rules. Relative paths start at the workspace.",
        fs::schema,
        |file, value, reader| {
            file.policy.fs = fs::read(value, reader)?;
            Ok(())
        },
    ),
    Key::new(
        "network",
        "none, one host, a list of hosts, or a map.",
        network::schema,
        |file, value, reader| {
            file.policy.network = network::read(value, reader)?;
            Ok(())
        },
    ),
    Key::new(
        "env",
        "Variables to pass on: names, \"PREFIX*\" or \"*\".",
        schema::texts,
        |file, value, reader| reader.set_list(&mut file.policy.env, value, EnvRule::parse_pattern),
    ),
    Key::new(
        "ssh_agent",
        "Lets the session use your ssh-agent. Your key files stay hidden.",
        schema::boolean,
        |file, value, reader| reader.set(&mut file.policy.ssh_agent, value, parse_bool),
    ),
    Key::new(
        "signing",
        "Signs the session's commits and tags with your key, which stays hidden. By default, on if git signs them.",
        schema::boolean,
        |file, value, reader| reader.set(&mut file.policy.signing, value, parse_bool),
    ),
    Key::new(
        "debugging",
        "Lets the session's processes trace each other. On by default.",
        schema::boolean,
        |file, value, reader| reader.set(&mut file.policy.debugging, value, parse_bool),
    ),
    Key::new(
        "containers",
        "Gives the session a container engine of its own. This exposes more of the kernel.",
        schema::boolean,
        |file, value, reader| reader.set(&mut file.policy.containers, value, parse_bool),
    ),
    Key::new(
        "gpu",
        "Lets the session compute on your GPUs. This exposes their drivers.",
        schema::boolean,
        |file, value, reader| reader.set(&mut file.policy.gpu, value, parse_bool),
    ),
    Key::new(
        "resources",
        "Limits. \"\" and 0 leave a limit at its default, and unlimited turns it off.",
        resources::schema,
        |file, value, reader| {
            file.policy.limits = resources::read(value, reader)?;
            Ok(())
        },
    ),
    Key::new(
        "undo",
        "How long changes can be undone, or false to record none.",
        undo::schema,
        |file, value, reader| {
            file.policy.undo = undo::read(value, reader)?;
            Ok(())
        },
    ),
    Key::new(
        "history",
        "How long the last screens and answers of sessions are kept, or false to store none.",
        history::schema,
        |file, value, reader| {
            file.policy.history = history::read(value, reader)?;
            Ok(())
        },
    ),
    Key::<ParsedFile>::new(
        "notify",
        "The command to run when a session needs you or ends, with {title} and {body}. For your own policy only.",
        schema::texts,
        |file, value, reader| {
            let command = NotifyCommand::new(value.texts()?).map_err(|error| value.error(error))?;
            file.policy.notify = Some(Sourced { value: command, source: reader.source(value) });
            Ok(())
        },
    )
    .user_policy_only(),
    Key::new(
        "secrets",
        "Values that tools get and the agent never sees.",
        secrets::schema,
        |file, value, reader| {
            file.policy.secrets = secrets::read(value, reader)?;
            Ok(())
        },
    ),
    Key::new(
        "tools",
        "Programs that run with secrets, each in a sandbox of its own.",
        tools::schema,
        |file, value, reader| {
            file.policy.tools = tools::read(value, reader)?;
            Ok(())
        },
    ),
    Key::new(
        "shell",
        "What `airlock run` starts when given no command.",
        schema::text,
        |file, value, reader| reader.set(&mut file.policy.shell, value, str::parse),
    ),
    Key::new(
        "dangerously_skip_permissions",
        "Adds the agent's own flag for skipping its approval prompts.",
        schema::boolean,
        |file, value, reader| reader.set(&mut file.policy.skip_permissions, value, parse_bool),
    ),
    Key::new(
        "agent_settings",
        "For each agent, a file that it gets as its settings.",
        || schema::map_of(schema::text()),
        read_agent_settings,
    ),
    Key::<ParsedFile>::new(
        "accept_gaps",
        "Run even if the backend cannot enforce every rule. For your own policy only.",
        schema::boolean,
        |file, value, reader| reader.set(&mut file.policy.accept_gaps, value, parse_bool),
    )
    .user_policy_only(),
    Key::new(
        "audit",
        "Record the terminal's output as an asciicast file.",
        schema::boolean,
        |file, value, reader| reader.set(&mut file.policy.audit, value, parse_bool),
    ),
    Key::new("trace", "Log each step of the launch.", schema::boolean, |file, value, reader| {
        reader.set(&mut file.policy.trace, value, parse_bool)
    }),
    Key::<ParsedFile>::new(
        "detach_key",
        "The keys that detach, like ctrl+] d, or none. For your own policy only.",
        schema::text,
        |file, value, reader| reader.set(&mut file.policy.detach_key, value, str::parse),
    )
    .user_policy_only(),
];

/// The policy language as a JSON Schema, for editors.
pub fn json_schema() -> Value {
    let mut schema = section_schema(KEYS);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "Airlock policy".into();
    schema
}

pub fn parse_file(file_name: &str, bytes: &[u8], reader: Reader<'_>) -> Result<ParsedFile, PolicyError> {
    let mut file = ParsedFile::default();
    read_section(KEYS, &mut file, &yaml::parse(file_name, bytes)?, reader)?;
    Ok(file)
}

fn read_agent_settings(file: &mut ParsedFile, map: &Node, reader: Reader<'_>) -> Result<(), PolicyError> {
    for (agent, path) in map.entries()? {
        let path = reader.value(path, |text| reader.parse_path(text))?;
        let name = agent.parse(parse_name)?.to_lowercase();
        if file.policy.agent_settings.insert(name, path).is_some() {
            return Err(agent.error("this agent is given twice; keep one"));
        }
    }
    Ok(())
}
