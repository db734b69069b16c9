//! The whole policy, for people.

use super::summary::{Entry, Port, Summary, ToolSummary};
use crate::Error;
use crate::blueprint::Origin;
use crate::output::{print, print_table};
use crate::trust::Standing;

type Row = [String; 3];

impl Summary {
    pub fn print(&self) -> Result<(), Error> {
        let approval = match self.trust {
            Standing::Approved => " (approved)",
            Standing::Pending => " (not approved)",
            Standing::NotNeeded => "",
        };
        let files = if self.files.is_empty() { "no file".to_owned() } else { self.files.join(", ") };
        let head = [
            ["Workspace", &self.workspace],
            [
                "Backend",
                if self.backend == airlock_sandbox::Backend::None.label() {
                    "outer-boundary: no rule for paths or hosts below is enforced"
                } else {
                    self.backend
                },
            ],
            ["Base", self.base],
            ["Agent", self.profile.as_deref().unwrap_or("none")],
            ["Policy", &format!("{files}{approval}")],
        ];
        print_table(head.map(|row| row.map(str::to_owned)))?;
        section(
            "Gaps (what this backend does not enforce)",
            self.gaps.iter().map(|gap| row(gap, "", "")).collect(),
        )?;
        section("Files (the most specific rule wins)", self.paths())?;
        let network = self.network();
        section("Network", if network.is_empty() { vec![row("none", "", "")] } else { network })?;
        section("Environment", self.variables())?;
        section("Secrets", self.secrets.iter().map(entry).collect())?;
        section("Tools", self.tools.iter().flat_map(tool).collect())?;
        section("Options", self.options.iter().map(entry).collect())?;
        self.warnings
            .iter()
            .try_for_each(|warning| print("").and_then(|()| print(format_args!("Warning: {warning}"))))
    }

    fn paths(&self) -> Vec<Row> {
        let (shown, absent): (Vec<_>, Vec<_>) = self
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

    fn network(&self) -> Vec<Row> {
        let domains = self.domains.iter().map(|domain| {
            let word = match domain.origin {
                Origin::Declared => "declared",
                Origin::Automatic => "automatic",
                Origin::Derived => "derived",
                Origin::Suppressed => "suppressed",
            };
            row(word, &domain.host, &domain.from)
        });
        let pins =
            self.hosts.iter().map(|pin| row("pinned", format!("{} = {}", pin.host, pin.address), &pin.from));
        let only = self.ports.iter().map(|port| row("only on port", port.port, &port.from));
        let published = self.publish.iter().map(|ports| {
            row("published", format!("port {} at localhost:{}", ports.port, ports.host_port), &ports.from)
        });
        let routes = self.routes.iter().flat_map(|route| {
            route.lines().into_iter().enumerate().map(|(index, line)| {
                if index == 0 { row("route", line, &route.from) } else { row("", line, "") }
            })
        });
        domains
            .chain(only)
            .chain(self.local_ports.iter().map(port))
            .chain(published)
            .chain(pins)
            .chain(routes)
            .collect()
    }

    /// The variables of one source share a line.
    fn variables(&self) -> Vec<Row> {
        let groups = self.env.chunk_by(|left, right| {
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
    print_table(rows)
}
