//! Reads one policy file. Whatever it does not understand is an error.

use std::io::Read;
use std::path::Path;

use airlock_sandbox::{AbsPath, Access, Layer, PathRule, Source};

use super::environment::EnvRule;
use super::error::unknown;
use super::yaml::{self, Node, Value};
use super::{Policy, PolicyError, Setting, network, tools};

const MAX_BYTES: u64 = 1 << 20;
const KEYS: [&str; 5] = ["fs", "network", "env", "secrets", "tools"];
const LATER_KEYS: [&str; 11] = [
    "base",
    "sandbox",
    "ssh_agent",
    "resources",
    "shell",
    "dangerously_skip_permissions",
    "agent_settings",
    "accept_gaps",
    "audit",
    "trace",
    "detach_key",
];
const PREFIXES: [(&str, Access); 5] = [
    ("rw:", Access::ReadWrite),
    ("ro:", Access::ReadOnly),
    ("deny:", Access::Deny),
    ("deny-write:", Access::DenyWrite),
    ("deny-rename:", Access::DenyRename),
];

pub fn read(path: &AbsPath, layer: Layer, setting: &Setting) -> Result<Policy, PolicyError> {
    let name = (if path.is_beneath(&setting.cwd) { path.relative_to(&setting.cwd) } else { path })
        .display()
        .to_string();
    let mut bytes = Vec::new();
    std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)).map_err(
        |error| PolicyError::at(&name, format_args!("cannot read the policy: {error}; check the path")),
    )?;
    parse(&name, &bytes, layer, setting)
}

pub fn parse(name: &str, bytes: &[u8], layer: Layer, setting: &Setting) -> Result<Policy, PolicyError> {
    if bytes.len() as u64 > MAX_BYTES {
        return Err(PolicyError::at(name, "the policy is over 1 MiB; check that this is the right file"));
    }
    let at_byte = |offset: usize, problem: &str| {
        let line = 1 + bytes[..offset].iter().filter(|byte| **byte == b'\n').count();
        PolicyError::at(format_args!("{name}:{line}"), problem)
    };
    let text = str::from_utf8(bytes)
        .map_err(|error| at_byte(error.valid_up_to(), "this is not UTF-8; save the file as UTF-8"))?;
    // The YAML parser would take it for the end of the file, and drop the rules after it.
    if let Some(offset) = text.find('\0') {
        return Err(at_byte(offset, "there is a NUL character here; save the file as UTF-8 text"));
    }
    let reader = Reader { layer, setting };
    let mut policy = Policy::default();
    for (key, value) in yaml::parse(name, text)?.fields(&KEYS, &LATER_KEYS)? {
        match key {
            "fs" => policy.fs = reader.path_rules(value)?,
            "network" => policy.network = network::parse(value)?,
            "env" => {
                policy.env =
                    value.list().iter().map(|name| name.parse(EnvRule::pass)).collect::<Result<_, _>>()?
            }
            "secrets" => policy.secrets = tools::parse_secrets(value, reader)?,
            _ => policy.tools = tools::parse_tools(value, reader)?,
        }
    }
    Ok(policy)
}

/// What the parts of one file are read against.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub layer: Layer,
    pub setting: &'a Setting,
}

impl Reader<'_> {
    pub fn source(&self, node: &Node) -> Source {
        Source { layer: self.layer, place: node.place() }
    }

    pub fn path_rules(&self, list: &Node) -> Result<Vec<PathRule>, PolicyError> {
        let mut rules = Vec::new();
        for item in list.list() {
            // To YAML, `deny: ~/x` with a space is a map.
            if let Value::Map(_) = *item.value {
                for (prefix, paths) in item.entries()? {
                    let access = access_of(&format!("{}:", prefix.text()?))
                        .map_err(|problem| prefix.error(problem))?;
                    let paths = if let Value::List(paths) = &*paths.value {
                        paths
                    } else {
                        std::slice::from_ref(paths)
                    };
                    for path in paths {
                        rules.push(self.path_rule(access, path.text()?, path)?);
                    }
                }
                continue;
            }
            let text = item.text()?;
            let (access, path) = match text.find([':', '/']).filter(|end| text[*end..].starts_with(':')) {
                Some(end) => {
                    (access_of(&text[..=end]).map_err(|problem| item.error(problem))?, text[end + 1..].trim())
                }
                None => (Access::ReadWrite, check_bare(text).map_err(|problem| item.error(problem))?),
            };
            rules.push(self.path_rule(access, path, item)?);
        }
        Ok(rules)
    }

    fn path_rule(&self, access: Access, written: &str, node: &Node) -> Result<PathRule, PolicyError> {
        // Taken literally these would name nothing, and a denial would protect nothing.
        if written.contains('*') || written.starts_with(['$', '"', '\'', '{']) {
            let problem = "a path takes no wildcard, variable or inner quotes; name the file or folder itself, with ~ for your home";
            return Err(node.error(format_args!("{written}: {problem}")));
        }
        let path = self
            .setting
            .path(Path::new(written), &self.setting.workspace)
            .map_err(|problem| node.error(problem))?;
        Ok(PathRule { path, access, source: self.source(node) })
    }
}

fn access_of(prefix: &str) -> Result<Access, String> {
    let normal = prefix.to_lowercase().replace('_', "-").replace(' ', "");
    let found = PREFIXES.iter().find(|(known, _)| *known == normal);
    found.map(|(_, access)| *access).ok_or_else(|| unknown("rule", prefix, PREFIXES.map(|(known, _)| known)))
}

/// A bare path is writable, so a rule that lost its colon must not pass for one.
fn check_bare(text: &str) -> Result<&str, String> {
    let first = text.split([' ', '~', ';', '=']).next().unwrap_or_default();
    match access_of(&format!("{first}:")) {
        Ok(_) => Err(format!(
            "{text:?} lacks a colon; write \"{first}:\" in front of the path, or \"./\" if this is its name"
        )),
        Err(_) => Ok(text),
    }
}
