//! The `secrets` and `tools` sections.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::time::Duration;

use airlock_proxy::Rules;
use airlock_sandbox::Layer;

use super::file::Reader;
use super::model::{Sourced, Tool};
use super::values::{parse_duration, parse_name};
use super::yaml::{Node, Value};
use super::{PolicyError, network};
use crate::PROGRAM_NAMES;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
const LATER_SECRET_KEYS: [&str; 6] =
    ["file", "command", "timeout", "refresh", "refresh_max_backoff", "fields"];
const TOOL_KEYS: [&str; 6] = ["description", "command", "env", "fs", "network", "timeout"];
const LATER_TOOL_KEYS: [&str; 2] = ["allow", "deny"];

pub fn parse_secrets(
    section: &Node,
    reader: Reader<'_>,
) -> Result<BTreeMap<String, Sourced<String>>, PolicyError> {
    let secret = |(name, value): &(Node, Node)| {
        // What stands here may be the secret itself, so no error quotes it.
        let no_source = || name.error("a secret needs its source, never its value; write {env: VARIABLE}");
        let fields = if value.is_map() { value.fields(&["env"], &LATER_SECRET_KEYS)? } else { Vec::new() };
        let (_, variable) = fields.first().ok_or_else(no_source)?;
        let value = variable.parse(parse_name).map_err(|_| no_source())?;
        Ok((name.parse(parse_name)?, Sourced { value, source: reader.source(name) }))
    };
    section.entries()?.iter().map(secret).collect()
}

pub fn parse_tools(section: &Node, reader: Reader<'_>) -> Result<BTreeMap<String, Tool>, PolicyError> {
    let tool = |(name, value): &(Node, Node)| {
        let name = name.parse(tool_name)?;
        parse_tool(&name, value, reader).map(|tool| (name, tool))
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

fn parse_tool(name: &str, section: &Node, reader: Reader<'_>) -> Result<Tool, PolicyError> {
    let mut tool = Tool {
        description: String::new(),
        command: vec![name.into()],
        env: BTreeMap::new(),
        secret_env: BTreeMap::new(),
        fs: Vec::new(),
        network: Rules::default(),
        timeout: DEFAULT_TIMEOUT,
    };
    for (key, value) in section.fields(&TOOL_KEYS, &LATER_TOOL_KEYS)? {
        match key {
            "description" => value.text()?.clone_into(&mut tool.description),
            "command" => tool.command = command(value, reader)?,
            "env" => value
                .entries()?
                .iter()
                .try_for_each(|(name, value)| variable(&mut tool, name, value, reader))?,
            "fs" => tool.fs = Reader { layer: Layer::Tool, ..reader }.path_rules(value)?,
            "network" => tool.network = network::parse(value)?,
            _ => tool.timeout = value.parse(parse_duration)?,
        }
    }
    Ok(tool)
}

fn command(list: &Node, reader: Reader<'_>) -> Result<Vec<OsString>, PolicyError> {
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
    if !value.is_map() {
        tool.env.insert(name, expand(value, reader)?);
        return Ok(());
    }
    let fields = value.fields(&["secret"], &[])?;
    let (_, secret) = fields.first().ok_or_else(|| value.error("write text here, or {secret: NAME}"))?;
    tool.secret_env.insert(name, Sourced { value: secret.text()?.to_owned(), source: reader.source(secret) });
    Ok(())
}

fn expand(node: &Node, reader: Reader<'_>) -> Result<OsString, PolicyError> {
    let text = node.raw_text()?;
    if text.contains("{tool_state}") {
        return Err(
            node.error("this version of Airlock has no {tool_state}; a tool can write to its own /tmp")
        );
    }
    let parts: Vec<&OsStr> = text.split("{workspace}").map(OsStr::new).collect();
    Ok(parts.join(reader.setting.workspace.as_os_str()))
}
