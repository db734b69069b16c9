//! The secrets, and the keys that hold a single value.

use airlock_sandbox::{Backend, Layer, Source};
use serde::Serialize;
use serde_json::{Value, json};

use super::source::RuleSource;
use crate::language::{Amount, Limit, Policy, PolicyError, SecretRule, SecretSource, Sourced};
use crate::resolve::ResolvedPolicy;

/// An option or a secret's declaration.
#[derive(Serialize)]
pub struct NamedValue {
    /// The option's key, or the secret's name.
    pub name: String,
    /// The option's value, or the secret's keys. It is never a secret's value.
    pub value: Value,
    /// Where it is set.
    #[serde(flatten)]
    pub from: RuleSource,
}

#[derive(Default)]
struct NamedValues(Vec<NamedValue>);

impl NamedValues {
    /// Adds each of `values`, which is usually an `Option`, under `name`.
    fn add<'a, T: 'a, V: Into<Value>>(
        &mut self,
        name: &str,
        values: impl IntoIterator<Item = &'a Sourced<T>>,
        to_json: impl Fn(&T) -> V,
    ) {
        for Sourced { value, source } in values {
            self.0.push(NamedValue {
                name: name.to_owned(),
                value: to_json(value).into(),
                from: source.into(),
            });
        }
    }
}

/// The options that some layer sets, and the default resource limits.
pub fn options(resolved: &ResolvedPolicy<'_>) -> Result<Vec<NamedValue>, PolicyError> {
    let policy = resolved.policy;
    let network = &policy.network;
    let mut options = NamedValues::default();
    options.add("base", &policy.fs_base, |base| base.name());
    options.add("network.mode", &network.mode, |mode| mode.name());
    options.add("network.agent_key", &network.agent_holds_key, |&holds| if holds { "env" } else { "route" });
    let agent_login = resolved.agent_login.clone().or_else(|| network.agent_login.clone());
    options.add("network.agent_login", &agent_login, ToString::to_string);
    options.add("network.upstream_proxy", &resolved.upstream_proxy(None)?, ToString::to_string);
    options.add("network.extra_ca", &network.extra_ca, ToString::to_string);
    options.add("ssh_agent", &policy.ssh_agent_setting(), bool::clone);
    options.add("signing", &policy.signing, bool::clone);
    options.add("debugging", &policy.debugging, bool::clone);
    options.add("containers", &policy.containers, bool::clone);
    options.add("gpu", &policy.gpu, bool::clone);
    options.add("dangerously_skip_permissions", &policy.skip_permissions, bool::clone);
    options.add("trace", &policy.trace, bool::clone);
    options.add("audit", &policy.audit, bool::clone);
    options.add("accept_gaps", &policy.accept_gaps, bool::clone);
    options.add("sandbox", &policy.backend, |backend| backend.map_or("auto", Backend::name));
    for limit in Limit::ALL {
        let default = Sourced { value: limit.default_amount(), source: Source::built_in(Layer::BuiltIn) };
        let amount = policy.limits.get(&limit).or((default.value != Amount::Unlimited).then_some(&default));
        options.add(&format!("resources.{limit}"), amount, |amount| match *amount {
            Amount::AtMost(amount) => json!(amount),
            Amount::Unlimited => json!("unlimited"),
        });
    }
    options.add("undo", &policy.undo.is_on, bool::clone);
    options.add("undo.keep", &policy.undo.keep, |keep| humantime::format_duration(*keep).to_string());
    options.add("undo.max_size", &policy.undo.max_size, u64::clone);
    options.add("history", &policy.history.is_on, bool::clone);
    options.add("history.keep", &policy.history.keep, |keep| humantime::format_duration(*keep).to_string());
    // The arguments can hold the token of a webhook.
    options.add("notify", &policy.notify, |command| command.words().first().cloned().unwrap_or_default());
    options.add("detach_key", &policy.detach_key, ToString::to_string);
    options.add("shell", &policy.shell, String::clone);
    for (agent, file) in &policy.agent_settings {
        options.add(&format!("agent_settings.{agent}"), [file], ToString::to_string);
    }
    Ok(options.0)
}

pub fn secrets(policy: &Policy) -> Vec<NamedValue> {
    let mut secrets = NamedValues::default();
    for (name, rule) in &policy.secrets {
        secrets.add(name, [rule], secret_keys);
    }
    secrets.0
}

/// A secret's source, refresh times and fields, under the keys that a policy uses.
fn secret_keys(rule: &SecretRule) -> Value {
    let mut keys = match &rule.from {
        SecretSource::Env(variable) => json!({"env": variable}),
        SecretSource::File(path) => json!({"file": path.to_string()}),
        SecretSource::Command(argv) => {
            json!({"command": Value::from_iter(argv.iter().map(|arg| arg.to_string_lossy()))})
        }
    };
    if let Some(refresh) = &rule.refresh {
        if let Some(interval) = refresh.every {
            keys["refresh"] = humantime::format_duration(interval).to_string().into();
        }
        if let Some(pointer) = &refresh.expires {
            keys["expires"] = json!(pointer);
        }
    }
    for (field, pointer) in &rule.fields {
        keys["fields"][field] = json!(pointer);
    }
    keys
}
