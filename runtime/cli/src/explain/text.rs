//! The whole policy, for people.

use airlock_base::output::{print, print_table};
use airlock_policy::blueprint::Origin;
use airlock_policy::summary::summary::{Entry, Port, Summary, ToolSummary};
use airlock_policy::trust::Standing;

use crate::Error;

type Row = [String; 3];

pub fn print_summary(summary: &Summary) -> Result<(), Error> {
    let approval = match summary.trust {
        Standing::Approved => " (approved)",
        Standing::Pending => " (not approved)",
        Standing::NotNeeded => "",
    };
    let files = if summary.files.is_empty() { "no file".to_owned() } else { summary.files.join(", ") };
    let head = [
        ["Workspace", &summary.workspace],
        [
            "Backend",
            if summary.backend == airlock_sandbox::Backend::None.label() {
                "outer-boundary: no rule for paths or hosts below is enforced"
            } else {
                summary.backend
            },
        ],
        ["Base", summary.base],
        ["Agent", summary.profile.as_deref().unwrap_or("none")],
        ["Policy", &format!("{files}{approval}")],
    ];
    print_table(head.map(|row| row.map(str::to_owned)))?;
    section(
        "Gaps (what this backend does not enforce)",
        summary.gaps.iter().map(|gap| row(gap, "", "")).collect(),
    )?;
    section("Files (the most specific rule wins)", paths(summary))?;
    let network = network(summary);
    section("Network", if network.is_empty() { vec![row("none", "", "")] } else { network })?;
    section("Environment", variables(summary))?;
    section("Secrets", summary.secrets.iter().map(entry).collect())?;
    section("Tools", summary.tools.iter().flat_map(tool).collect())?;
    section("Options", summary.options.iter().map(entry).collect())?;
    Ok(summary
        .warnings
        .iter()
        .try_for_each(|warning| print("").and_then(|()| print(format_args!("Warning: {warning}"))))?)
}

fn paths(summary: &Summary) -> Vec<Row> {
    let (shown, absent): (Vec<_>, Vec<_>) = summary
        .fs
        .iter()
        .filter(|path| !path.overridden || path.rule.from.source != airlock_sandbox::Source::BUILT_IN)
        .partition(|path| path.exists || path.rule.from.source != airlock_sandbox::Source::BUILT_IN);
    let rows = shown.iter().map(|path| {
        let remark = if path.overridden {
            " (overridden)"
        } else if path.exists {
            ""
        } else {
            " (absent)"
        };
        row(path.rule.access, &path.short, format!("{}{remark}", path.rule.from))
    });
    let rest = (!absent.is_empty()).then(|| {
        row("", format!("and {} paths that are absent", absent.len()), "built-in; --json lists them")
    });
    rows.chain(rest).collect()
}

fn network(summary: &Summary) -> Vec<Row> {
    let domains = summary.domains.iter().map(|domain| {
        let word = match domain.origin {
            Origin::Declared => "declared",
            Origin::Automatic => "automatic",
            Origin::Derived => "derived",
            Origin::Suppressed => "suppressed",
        };
        row(word, &domain.host, &domain.from)
    });
    let pins =
        summary.hosts.iter().map(|pin| row("pinned", format!("{} = {}", pin.host, pin.address), &pin.from));
    let only = summary.ports.iter().map(|port| row("only on port", port.port, &port.from));
    let published = summary.publish.iter().map(|ports| {
        row("published", format!("port {} at localhost:{}", ports.port, ports.host_port), &ports.from)
    });
    let routes =
        summary.routes.iter().flat_map(|route| {
            route.lines().into_iter().enumerate().map(|(index, line)| {
                if index == 0 { row("route", line, &route.from) } else { row("", line, "") }
            })
        });
    domains
        .chain(only)
        .chain(summary.local_ports.iter().map(port))
        .chain(published)
        .chain(pins)
        .chain(routes)
        .collect()
}

/// The variables of one source share a line.
fn variables(summary: &Summary) -> Vec<Row> {
    let groups = summary.env.chunk_by(|left, right| {
        (left.passed, left.from.to_string()) == (right.passed, right.from.to_string())
    });
    let rows = groups.flat_map(|group| group.chunks(3)).filter_map(|group| {
        let (first, names) = (group.first()?, group.iter().map(|variable| variable.name.as_str()));
        Some(row(
            if first.passed { "passed" } else { "if set" },
            Vec::from_iter(names).join(" "),
            &first.from,
        ))
    });
    rows.collect()
}

fn row(kind: impl ToString, what: impl ToString, source: impl ToString) -> Row {
    [format!("  {}", kind.to_string()), what.to_string(), source.to_string()]
}

fn entry(entry: &Entry) -> Row {
    row(&entry.name, &entry.value, &entry.from)
}

fn port(port: &Port) -> Row {
    row("local port", port.port, &port.from)
}

fn tool(tool: &ToolSummary) -> Vec<Row> {
    let secrets = tool.secrets.iter().map(|(variable, secret)| format!("secret {secret} in {variable}"));
    let hosts = tool.domains.iter().map(|host| format!("host {host}"));
    let ports = tool.local_ports.iter().map(|port| format!("local port {}", port.port));
    let ports = tool.ports.iter().map(|port| format!("only on port {}", port.port)).chain(ports);
    let hosts = hosts.chain((tool.mode != "enforce").then(|| format!("mode {}", tool.mode)));
    let hosts =
        hosts.chain(tool.routes.iter().flat_map(|route| route.lines()).map(|line| format!("route: {line}")));
    let paths = tool.fs.iter().map(|rule| format!("{}:{}", rule.access, rule.path));
    let allowed = tool.allow.iter().flatten().map(|words| format!("allow {}", words.join(" ")));
    let none = tool.allow.iter().filter(|allowed| allowed.is_empty()).map(|_| "allow nothing".to_owned());
    let rules = allowed.chain(none).chain(tool.deny.iter().map(|words| format!("deny {}", words.join(" "))));
    let details =
        secrets.chain(hosts).chain(ports).chain(paths).chain(rules).map(|detail| row("", detail, ""));
    [row(&tool.name, tool.command.join(" "), &tool.from)].into_iter().chain(details).collect()
}

fn section(title: &str, rows: Vec<Row>) -> Result<(), Error> {
    if rows.is_empty() {
        return Ok(());
    }
    print("")?;
    print(title)?;
    Ok(print_table(rows)?)
}
