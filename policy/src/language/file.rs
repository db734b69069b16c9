//! Reads the keys of one policy file. Whatever it does not understand is an error.

use airlock_sandbox::{Backend, Layer};
use strum::{IntoStaticStr, VariantArray};

use super::values::{parse_bool, parse_choice, parse_name};
use super::yaml::Node;
use super::{EnvRule, MapKey, Policy, PolicyError, Reader, network, resources, secrets, tools, yaml};

pub const BACKENDS: [&str; 6] = ["auto", "namespaces", "bwrap", "landlock", "seatbelt", "none"];

#[derive(Clone, Copy, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum PolicyKey {
    Base,
    Sandbox,
    Fs,
    Network,
    Env,
    SshAgent,
    Resources,
    Secrets,
    Tools,
    Shell,
    DangerouslySkipPermissions,
    AgentSettings,
    AcceptGaps,
    Audit,
    Trace,
    DetachKey,
}

/// The file's own policy, and its `base`, which is left to the caller.
pub fn parse(name: &str, bytes: &[u8], reader: Reader<'_>) -> Result<(Policy, Option<Node>), PolicyError> {
    let (mut policy, mut base) = (Policy::default(), None);
    for (key, value) in yaml::parse(name, bytes)?.fields()? {
        match key {
            PolicyKey::AcceptGaps | PolicyKey::DetachKey if reader.layer != Layer::User => {
                return Err(value.error(format_args!(
                    "{} is for your own policy only; move it to airlock.yaml in the state directory",
                    key.name()
                )));
            }
            _ if value.is_unset() => {}
            PolicyKey::Base => base = Some(value.clone()),
            PolicyKey::Fs => policy.fs = reader.path_rules(value)?,
            PolicyKey::Network => policy.network = network::parse(value, reader)?,
            PolicyKey::Env => policy.env = reader.values(value, EnvRule::pass)?,
            PolicyKey::Secrets => policy.secrets = secrets::parse(value, reader)?,
            PolicyKey::Tools => policy.tools = tools::parse(value, reader)?,
            PolicyKey::SshAgent => policy.ssh_agent = Some(reader.value(value, parse_bool)?),
            PolicyKey::DangerouslySkipPermissions => {
                policy.skip_permissions = Some(reader.value(value, parse_bool)?)
            }
            PolicyKey::Trace => policy.trace = Some(reader.value(value, parse_bool)?),
            PolicyKey::Shell => policy.shell = Some(reader.value(value, str::parse)?),
            PolicyKey::AgentSettings => {
                for (agent, path) in value.entries()? {
                    let path = reader.value(path, |text| reader.path(text))?;
                    if policy.agent_settings.insert(agent.parse(parse_name)?.to_lowercase(), path).is_some() {
                        return Err(agent.error("this agent is given twice; keep one"));
                    }
                }
            }
            PolicyKey::Sandbox => {
                policy.backend = Some(
                    reader
                        .value(value, |text| parse_choice(key.name(), text, &BACKENDS).map(Backend::named))?,
                )
            }
            PolicyKey::Resources => policy.limits = resources::parse(value, reader)?,
            PolicyKey::Audit => policy.audit = Some(reader.value(value, parse_bool)?),
            PolicyKey::DetachKey => policy.detach_key = Some(reader.value(value, str::parse)?),
            PolicyKey::AcceptGaps => policy.accept_gaps = Some(reader.value(value, parse_bool)?),
        }
    }
    Ok((policy, base))
}
