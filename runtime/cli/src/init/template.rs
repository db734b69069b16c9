//! The text of the policy that `airlock init` writes.

use airlock_proxy::Host;

use super::scan::Findings;

const HEADER: &str = "\
# Airlock's policy for this project. `airlock explain` shows the resulting rules.
# By default a session can write to the project and the package caches, cannot read
# your keys or .env files, and can reach only its agent's own hosts.

";

const FOOTER: &str = "
# fs:
#   - ro:./.env             # show a hidden file
#   - deny:./customer-data  # hide another
";

pub fn render(findings: &Findings) -> String {
    let mut text = format!("{HEADER}network:\n");
    if findings.hosts.is_empty() {
        text += "  domains: []\n";
    } else {
        text += "  domains:\n";
        text += &yaml_list(findings.hosts.iter().map(|(host, source)| (yaml_host(host), source)).collect());
    }
    if findings.local_ports.is_empty() {
        text += "  # local_ports: [5432]  # servers on this machine\n";
    } else {
        text += "  local_ports:\n";
        text += &yaml_list(
            findings.local_ports.iter().map(|(port, source)| (port.to_string(), source)).collect(),
        );
    }
    for note in &findings.notes {
        text += &format!("# {note}\n");
    }
    if findings.variables.is_empty() {
        text += "\n# env: [CI]  # variables to pass to sessions\n";
    } else {
        text += &format!("\nenv: [{}]\n", Vec::from_iter(findings.variables.iter().copied()).join(", "));
    }
    text + FOOTER
}

/// Formats pairs of a value and a comment as list items, with the comments aligned.
fn yaml_list(items: Vec<(String, &String)>) -> String {
    let width = items.iter().map(|(value, _)| value.len()).max().unwrap_or(0);
    items.iter().map(|(value, comment)| format!("    - {value:width$}  # {comment}\n")).collect()
}

/// Quotes a name that has no dot, because YAML could read it as a boolean, a number or null.
fn yaml_host(host: &Host) -> String {
    let name = host.to_string();
    if name.contains('.') { name } else { format!("\"{name}\"") }
}
