//! The text of the policy that `airlock init` writes.

use std::collections::BTreeSet;

use airlock_base::escape_unprintable;
use airlock_proxy::ServiceKind;

use super::findings::{Findings, FoundCredential, FoundRoute};

const HEADER: &str = "\
# Airlock's policy for this project. `airlock explain` shows the resulting rules.
# By default a session can write to the project and its own package caches, cannot read
# your keys or .env files, and can reach only its agent's own hosts.
";

const ROUTES_COMMENT: &str = "  \
  # Registries are download-only. A push cannot force or delete, unless you write
  # `git: [push, force, delete]`. With `credential: stored`, and over ssh://, each person's
  # own credential or key is used, and the session never sees it.
";

const FS_EXAMPLE: &str = "\
# fs:
#   - ro:./.env             # show a hidden file
#   - deny:./customer-data  # hide another
";

pub fn render(findings: &Findings) -> String {
    let mut text = format!("{HEADER}\n");
    if findings.is_strict {
        text += "base: strict  # hides your home folder\n\n";
    }
    text += "network:\n";
    let domains = findings.domains.iter().map(|(host, origin)| (quote(&host.to_string()), origin));
    text += &list("  ", "domains", domains).unwrap_or_else(|| "  domains: []\n".to_owned());
    if !findings.routes.is_empty() {
        text.extend([ROUTES_COMMENT, "  routes:\n"]);
        text.extend(findings.routes.iter().map(route));
    }
    if !findings.pinned.is_empty() {
        text += "  hosts:  # private addresses\n";
        text.extend(findings.pinned.iter().map(|(name, address)| format!("    \"{name}\": \"{address}\"\n")));
    }
    let local_ports =
        findings.needed_local_ports().into_iter().map(|(port, origin)| (port.to_string(), origin));
    text += &list("  ", "local_ports", local_ports)
        .unwrap_or_else(|| "  # local_ports: [5432]  # servers on this machine\n".to_owned());
    if !findings.database_env.is_empty() {
        let names: Vec<String> = findings.database_env.iter().map(ToString::to_string).collect();
        text += "  # Taken from the hidden .env, as long as the database is on this machine.\n";
        text += &format!("  database_env: [{}]\n", names.join(", "));
    }
    text.extend(list(
        "  ",
        "publish",
        findings.published.iter().map(|(port, origin)| (port.to_string(), origin)),
    ));

    let variables = findings.routes.iter().filter_map(|route| match &route.credential {
        Some(FoundCredential::Variable(name)) => Some(format!("  {name}: {{env: {name}}}\n")),
        _ => None,
    });
    let secrets: BTreeSet<String> = variables.collect();
    if !secrets.is_empty() {
        text += "\nsecrets:\n";
        text.extend(secrets);
    }
    text += "\n# env: [CI]  # variables to pass to sessions\n\n";
    let rules = findings.fs.iter().map(|(rule, origin)| (quote(rule), origin));
    text + &list("", "fs", rules).unwrap_or_else(|| FS_EXAMPLE.to_owned())
}

fn route(FoundRoute { url, kind, credential, placeholder, origin, .. }: &FoundRoute) -> String {
    let mut keys = vec![match kind {
        ServiceKind::Registry(registry) => format!("registry: {}", registry.name()),
        ServiceKind::Git(access) => format!("git: {}", if access.push { "push" } else { "fetch" }),
    }];
    match credential {
        Some(FoundCredential::Stored { name }) => {
            keys.push("credential: stored".to_owned());
            keys.extend(name.iter().map(|name| format!("stored_as: {name}")));
        }
        Some(FoundCredential::Variable(name)) => keys.push(format!("secret: {name}")),
        None => {}
    }
    keys.extend(placeholder.iter().map(|name| format!("env: {name}")));
    format!("    \"{url}\": {{{}}}  # {}\n", keys.join(", "), escape_unprintable(origin))
}

/// Formats a key with pairs of a value and a comment as its items, or returns `None` if there are no items.
fn list<'a>(indent: &str, key: &str, items: impl Iterator<Item = (String, &'a String)>) -> Option<String> {
    let items: Vec<_> = items.collect();
    let width = items.iter().map(|(value, _)| value.len()).max()?;
    let lines = items
        .iter()
        .map(|(value, comment)| format!("{indent}  - {value:width$}  # {}\n", escape_unprintable(comment)));
    Some(format!("{indent}{key}:\n{}", lines.collect::<String>()))
}

/// A JSON string is also a YAML string.
fn quote(text: &str) -> String {
    escape_unprintable(&serde_json::Value::from(text).to_string())
}
