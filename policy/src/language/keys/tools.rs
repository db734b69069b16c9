//! The `tools` section.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::time::Duration;

use airlock_proxy::Mode;
use airlock_sandbox::Layer;
use serde_json::{Value, json};

use super::reader::Reader;
use super::table::{Key, read_section, section_schema};
use super::{fs, network, schema};
use crate::language::model::network::Network;
use crate::language::model::sourced::Sourced;
use crate::language::model::tool::{PROGRAM_NAMES, Tool};
use crate::language::syntax::error::PolicyError;
use crate::language::syntax::values::{parse_duration, parse_name};
use crate::language::syntax::yaml::{self, Node};
use crate::spec::{ArgumentPattern, ArgumentRules, TOOL_STATE};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_NAME_LEN: usize = 64;

const KEYS: &[Key<Tool>] = &[
    Key::<Tool>::new("description", "Text for `airlock tools list`.", schema::text, |tool, value, _| {
        tool.description = value.text()?.to_owned();
        Ok(())
    })
    .even_if_unset(),
    Key::<Tool>::new(
        "command",
        "The program and its first arguments; by default the tool's name.",
        schema::texts,
        |tool, value, reader| {
            tool.command = read_command(value, reader)?;
            Ok(())
        },
    )
    .even_if_unset(),
    Key::new("env", "Variables: text, or {secret: NAME}.", env_schema, read_env).even_if_unset(),
    Key::new("fs", "Path rules for this tool.", fs::schema, |tool, value, reader| {
        tool.fs = fs::read(value, Reader { layer: Layer::Tool, ..reader })?;
        Ok(())
    }),
    Key::new(
        "network",
        "What this tool may reach; by default nothing.",
        network::schema,
        |tool, value, reader| {
            tool.network = network::read(value, reader)?;
            Ok(())
        },
    ),
    Key::<Tool>::new("allow", "Arguments to allow.", patterns_schema, |tool, value, _| {
        tool.arguments.allow = Some(read_patterns(value)?);
        Ok(())
    })
    .even_if_unset(),
    Key::new("deny", "Arguments to refuse.", patterns_schema, |tool, value, _| {
        tool.arguments.deny = read_patterns(value)?;
        Ok(())
    }),
    Key::<Tool>::new(
        "timeout",
        "How long one call may take; by default 5m.",
        schema::duration,
        |tool, value, _| {
            tool.timeout = value.parse(parse_duration)?;
            Ok(())
        },
    )
    .even_if_unset(),
];

/// The name of the secret that a variable holds.
type SecretName = Option<Sourced<String>>;

/// The keys of a variable that is written as a map.
const VARIABLE_KEYS: &[Key<SecretName>] = &[Key::<SecretName>::new(
    "secret",
    "The secret that the variable holds.",
    schema::text,
    |secret, value, reader| reader.set(secret, value, str::parse),
)
.even_if_unset()];

pub fn schema() -> Value {
    schema::map_of(section_schema(KEYS))
}

fn env_schema() -> Value {
    schema::map_of(schema::either(
        json!({"type": ["string", "number", "boolean"]}),
        section_schema(VARIABLE_KEYS),
    ))
}

fn patterns_schema() -> Value {
    schema::either(json!({"type": ["string", "null"]}), json!({"type": "array", "items": schema::texts()}))
}

pub fn read(map: &Node, reader: Reader<'_>) -> Result<BTreeMap<String, Tool>, PolicyError> {
    let mut tools = BTreeMap::new();
    for (key, section) in map.entries()? {
        let name = read_tool_name(key)?;
        let mut tool = Tool {
            source: reader.source(key),
            arguments: ArgumentRules::default(),
            description: String::new(),
            command: vec![name.into()],
            env: BTreeMap::new(),
            secret_env: BTreeMap::new(),
            fs: Vec::new(),
            network: Network::default(),
            timeout: DEFAULT_TIMEOUT,
        };
        read_section(KEYS, &mut tool, section, reader)?;
        reject_agent_only_keys(&tool.network)?;
        tools.insert(name.to_owned(), tool);
    }
    Ok(tools)
}

/// A tool's name becomes a file name on the session's `PATH`.
fn read_tool_name(key: &Node) -> Result<&str, PolicyError> {
    let name = key.text()?;
    let is_valid = name.len() <= MAX_NAME_LEN
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-+".contains(&byte))
        && !PROGRAM_NAMES.contains(&name);
    if !is_valid {
        return Err(key.error(format_args!(
            "{name:?} is not a valid tool name; use letters, digits and ._-+, and not airlock, airlock-sign or wt"
        )));
    }
    Ok(name)
}

fn reject_agent_only_keys(network: &Network) -> Result<(), PolicyError> {
    if let Some(Sourced { value: Mode::Ask, source }) = &network.mode {
        let message = "`session allow` applies only to the agent, so a tool cannot ask; list its hosts";
        return Err(PolicyError::at(source, message));
    }
    let agent_only = |key: &str| format!("`{key}` is for the agent's network, not a tool's; remove it");
    if let Some(port) = network.published.first() {
        return Err(PolicyError::at(&port.source, agent_only("publish")));
    }
    if let Some(choice) = &network.agent_holds_key {
        return Err(PolicyError::at(&choice.source, agent_only("agent_key")));
    }
    if let Some(choice) = &network.agent_login {
        return Err(PolicyError::at(&choice.source, agent_only("agent_login")));
    }
    Ok(())
}

fn read_patterns(list: &Node) -> Result<Vec<ArgumentPattern>, PolicyError> {
    list.list().iter().map(read_pattern).collect()
}

/// A pattern is either text, which is split at spaces, or a list, whose items may contain spaces.
fn read_pattern(item: &Node) -> Result<ArgumentPattern, PolicyError> {
    if let yaml::Value::List(args) = &*item.value {
        return args.iter().map(|arg| arg.raw_text().map(str::to_owned)).collect();
    }
    let text = item.text()?;
    // Quotes, or a wrongly indented next item, would become part of the pattern. A denial would then match nothing.
    if text.contains(['"', '\'']) || (item.is_folded && text.contains(" - ")) {
        return Err(item.error(
            "a rule is split at spaces, and cannot contain quotes or line breaks; \
             for a word with a space, write the rule as a list",
        ));
    }
    Ok(text.split_whitespace().map(str::to_owned).collect())
}

/// Reads a program and its arguments. A program with a `/` in its name becomes an absolute path.
pub fn read_command(list: &Node, reader: Reader<'_>) -> Result<Vec<OsString>, PolicyError> {
    let not_a_list =
        || list.error("a command is a list of words, which no shell reads; write it like [gh, api]");
    let (program, args) = list.list().split_first().ok_or_else(not_a_list)?;
    let name = program.text()?;
    let is_shell_command = name.contains(' ') && matches!(*list.value, yaml::Value::Text(_));
    if name.is_empty() || is_shell_command {
        return Err(not_a_list());
    }
    let mut argv = Vec::new();
    if name.contains('/') {
        let path =
            program.parse(|text| reader.context.expand_path(Path::new(text), &reader.context.workspace))?;
        argv.push(path.as_os_str().into());
    } else {
        argv.push(name.into());
    }
    for arg in args {
        argv.push(expand_templates(arg, reader)?);
    }
    Ok(argv)
}

fn read_env(tool: &mut Tool, map: &Node, reader: Reader<'_>) -> Result<(), PolicyError> {
    for (key, value) in map.entries()? {
        let name = key.parse(parse_name)?;
        if value.is_map() {
            tool.secret_env.insert(name, read_secret_name(value, reader)?);
        } else {
            tool.env.insert(name, expand_templates(value, reader)?);
        }
    }
    Ok(())
}

fn read_secret_name(map: &Node, reader: Reader<'_>) -> Result<Sourced<String>, PolicyError> {
    // Without quotes, YAML parses `{workspace}` as a map.
    if let yaml::Value::Map(entries) = &*map.value
        && let [(key, value)] = entries.as_slice()
        && value.is_null()
        && ["workspace", "tool_state"].contains(&key.text()?)
    {
        return Err(map.error(format_args!("put {{{}}} in quotes", key.text()?)));
    }
    let mut secret = None;
    read_section(VARIABLE_KEYS, &mut secret, map, reader)?;
    secret.ok_or_else(|| map.error("write text here, or {secret: NAME}"))
}

/// Replaces `{tool_state}` and `{workspace}` with their paths.
fn expand_templates(node: &Node, reader: Reader<'_>) -> Result<OsString, PolicyError> {
    let text = node.raw_text()?.replace("{tool_state}", TOOL_STATE);
    let parts: Vec<&OsStr> = text.split("{workspace}").map(OsStr::new).collect();
    Ok(parts.join(reader.context.workspace.as_os_str()))
}
