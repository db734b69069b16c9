//! Reads the keys of one policy file. Whatever it does not understand is an error.

use airlock_sandbox::{Backend, Layer};

use super::values::{parse_bool, parse_choice, parse_name};
use super::yaml::{self, Node};
use super::{EnvRule, Policy, PolicyError, Reader, network, resources, secrets, tools};

#[rustfmt::skip]
pub const KEYS: [&str; 16] = [
    "base", "sandbox", "fs", "network", "env", "ssh_agent", "resources", "secrets", "tools", "shell",
    "dangerously_skip_permissions", "agent_settings", "accept_gaps", "audit", "trace", "detach_key",
];
pub const BACKENDS: [&str; 6] = ["auto", "namespaces", "bwrap", "landlock", "seatbelt", "none"];
/// What is for the user alone to decide.
const USERS_KEYS: [&str; 2] = ["accept_gaps", "detach_key"];

/// The file's own policy, and its `base`, which is left to the caller.
pub fn parse(name: &str, bytes: &[u8], reader: Reader<'_>) -> Result<(Policy, Option<Node>), PolicyError> {
    let (mut policy, mut base) = (Policy::default(), None);
    for (key, value) in yaml::parse(name, bytes)?.fields(&KEYS)? {
        match key {
            _ if USERS_KEYS.contains(&key) && reader.layer != Layer::User => {
                return Err(value.error(format_args!(
                    "{key} is for your own policy only; move it to airlock.yaml in the state directory"
                )));
            }
            _ if value.is_unset() => {}
            "base" => base = Some(value.clone()),
            "fs" => policy.fs = reader.path_rules(value)?,
            "network" => policy.network = network::parse(value, reader)?,
            "env" => policy.env = reader.values(value, EnvRule::pass)?,
            "secrets" => policy.secrets = secrets::parse(value, reader)?,
            "tools" => policy.tools = tools::parse(value, reader)?,
            "ssh_agent" => policy.ssh_agent = Some(reader.value(value, parse_bool)?),
            "dangerously_skip_permissions" => {
                policy.skip_permissions = Some(reader.value(value, parse_bool)?)
            }
            "trace" => policy.trace = Some(reader.value(value, parse_bool)?),
            "shell" => policy.shell = Some(reader.value(value, str::parse)?),
            "agent_settings" => {
                for (agent, path) in value.entries()? {
                    let path = reader.value(path, |text| reader.path(text))?;
                    if policy.agent_settings.insert(agent.parse(parse_name)?.to_lowercase(), path).is_some() {
                        return Err(agent.error("this agent is given twice; keep one"));
                    }
                }
            }
            "sandbox" => {
                policy.backend =
                    Some(reader.value(value, |text| parse_choice(key, text, &BACKENDS).map(Backend::named))?)
            }
            "resources" => policy.limits = resources::parse(value, reader)?,
            "audit" => policy.audit = Some(reader.value(value, parse_bool)?),
            "detach_key" => policy.detach_key = Some(reader.value(value, str::parse)?),
            _ => policy.accept_gaps = Some(reader.value(value, parse_bool)?),
        }
    }
    Ok((policy, base))
}
