//! The `tools` section.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::time::Duration;

use airlock_proxy::Mode;
use airlock_sandbox::Layer;
use strum::{IntoStaticStr, VariantArray};

use super::values::{parse_duration, parse_name};
use super::yaml::{Node, Value};
use super::{Network, PROGRAM_NAMES, PolicyError, Reader, Sourced, Tool, network};
use crate::spec::{ArgumentPattern, ArgumentRules, TOOL_STATE};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Key {
    Description,
    Command,
    Env,
    Fs,
    Network,
    Allow,
    Deny,
    Timeout,
}

#[derive(Clone, Copy, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum VariableKey {
    Secret,
}

pub fn parse(section: &Node, reader: Reader<'_>) -> Result<BTreeMap<String, Tool>, PolicyError> {
    let tool = |(key, value): &(Node, Node)| {
        let name = key.parse(tool_name)?;
        parse_tool(&name, key, value, reader).map(|tool| (name, tool))
    };
    section.entries()?.iter().map(tool).collect()
}

/// It becomes a file name on the session's `PATH`.
fn tool_name(text: &str) -> Result<String, String> {
    let plain =
        text.len() <= 64 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-+".contains(&byte));
    if !plain
        || !text.starts_with(|first: char| first.is_ascii_alphanumeric())
        || PROGRAM_NAMES.contains(&text)
    {
        return Err(format!(
            "{text:?} cannot name a tool; use letters, digits and ._-+, and neither airlock nor wt"
        ));
    }
    Ok(text.to_owned())
}

fn parse_tool(name: &str, key: &Node, section: &Node, reader: Reader<'_>) -> Result<Tool, PolicyError> {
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
    for (key, value) in section.fields()? {
        match key {
            Key::Description => value.text()?.clone_into(&mut tool.description),
            Key::Command => tool.command = command(value, reader)?,
            Key::Env => value
                .entries()?
                .iter()
                .try_for_each(|(name, value)| variable(&mut tool, name, value, reader))?,
            Key::Fs => tool.fs = Reader { layer: Layer::Tool, ..reader }.path_rules(value)?,
            Key::Network => tool.network = network::parse(value, reader)?,
            Key::Allow => tool.arguments.allow = Some(patterns(value)?),
            Key::Deny => tool.arguments.deny = patterns(value)?,
            Key::Timeout => tool.timeout = value.parse(parse_duration)?,
        }
    }
    if let Some(Sourced { value: Mode::Ask, source }) = &tool.network.mode {
        return Err(PolicyError::at(
            source,
            "`session allow` answers for the agent alone, so a tool cannot ask; list its hosts",
        ));
    }
    let for_agents = tool.network.published.iter().map(|ports| ("publish", &ports.source));
    match for_agents
        .chain(tool.network.agent_holds_key.iter().map(|choice| ("agent_key", &choice.source)))
        .next()
    {
        Some((key, source)) => Err(PolicyError::at(
            source,
            format_args!("`{key}` is for the agent's network, not a tool's; remove it"),
        )),
        None => Ok(tool),
    }
}

/// Each is text, split at spaces; or a list, whose words may hold spaces.
fn patterns(list: &Node) -> Result<Vec<ArgumentPattern>, PolicyError> {
    let pattern = |item: &Node| {
        match &*item.value {
        Value::List(words) => words.iter().map(|word| word.raw_text().map(str::to_owned)).collect(),
        // Taken as part of a word, quotes would make a denial match nothing.
        _ if item.text()?.contains(['"', '\'']) || (item.is_folded && item.text()?.contains(" - ")) => {
            Err(item.error("a rule is split at spaces, and takes no quotes or second line; for a word with a space, write the rule as a list"))
        }
        _ => Ok(item.text()?.split_whitespace().map(str::to_owned).collect()),
    }
    };
    list.list().iter().map(pattern).collect()
}

pub fn command(list: &Node, reader: Reader<'_>) -> Result<Vec<OsString>, PolicyError> {
    let as_list =
        || list.error("a command is a list of words, which no shell reads; write it like [gh, api]");
    let (program, args) = list.list().split_first().ok_or_else(as_list)?;
    let program = match program.text()? {
        text if text.is_empty() || (text.contains(' ') && matches!(*list.value, Value::Text(_))) => {
            return Err(as_list());
        }
        text if text.contains('/') => program
            .parse(|text| reader.setting.path(Path::new(text), &reader.setting.workspace))?
            .as_os_str()
            .into(),
        name => name.into(),
    };
    [Ok(program)].into_iter().chain(args.iter().map(|word| expand(word, reader))).collect()
}

fn variable(tool: &mut Tool, name: &Node, value: &Node, reader: Reader<'_>) -> Result<(), PolicyError> {
    let name = name.parse(parse_name)?;
    // Without quotes, YAML takes a placeholder for a map.
    if let Value::Map(entries) = &*value.value
        && let [(word, nothing)] = entries.as_slice()
        && nothing.is_null()
        && ["workspace", "tool_state"].contains(&word.text()?)
    {
        return Err(value.error(format_args!("put {{{}}} in quotes", word.text()?)));
    }
    if !value.is_map() {
        tool.env.insert(name, expand(value, reader)?);
        return Ok(());
    }
    let fields = value.fields()?;
    let (VariableKey::Secret, secret) =
        fields.first().ok_or_else(|| value.error("write text here, or {secret: NAME}"))?;
    tool.secret_env.insert(name, Sourced { value: secret.text()?.to_owned(), source: reader.source(secret) });
    Ok(())
}

fn expand(node: &Node, reader: Reader<'_>) -> Result<OsString, PolicyError> {
    let text = node.raw_text()?.replace("{tool_state}", TOOL_STATE);
    let parts: Vec<&OsStr> = text.split("{workspace}").map(OsStr::new).collect();
    Ok(parts.join(reader.setting.workspace.as_os_str()))
}
