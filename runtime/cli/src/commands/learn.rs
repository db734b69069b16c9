//! `airlock learn`: what a session was refused, as lines for a policy.

use std::collections::BTreeSet;

use airlock_base::StateDir;
use airlock_base::output::{print, print_notice};
use airlock_control::session_match;
use airlock_daemon::audit_log;
use airlock_daemon::audit_log::Reader;
use airlock_policy::language as policy;
use airlock_policy::language::{FILE_NAMES, Layers, PolicyFlags};
use airlock_policy::setting::Setting;
use airlock_proxy::{Host, HostPattern};
use clap::Args;
use serde_json::Value;

use crate::Error;

#[derive(Args)]
pub struct Learn {
    /// An id, the start of one, or a name [default: the latest session]
    session: Option<String>,
    /// Add the hosts to the policy of the project in the current directory
    #[arg(long)]
    write: bool,
}

#[derive(Default)]
struct Wanted {
    domains: BTreeSet<Host>,
    ports: BTreeSet<u64>,
    local_ports: BTreeSet<u64>,
    /// Those on which `domains` were asked for.
    dialled_ports: BTreeSet<u64>,
    /// What no line should be offered for without a thought.
    remarks: BTreeSet<String>,
}

impl Learn {
    pub fn run(self) -> Result<(), Error> {
        let mut setting = Setting::of_this_process()?;
        let sessions = audit_log::sessions(&setting.state)?;
        let session = match &self.session {
            Some(wanted) => session_match::find(&sessions, wanted)?,
            None => sessions.last().ok_or(Error::NoSessionYet)?,
        };
        let about = format!("the session {} ran in {}", session.id, session.workspace);
        if self.write && self.session.is_none() && !setting.cwd.starts_with(&session.workspace) {
            return Err(Error::RanElsewhere(about));
        }
        print_notice(about);
        let mut wanted = Wanted::of(&setting.state, session.id.as_str())?;
        // A host's refusal says nothing of its port, which the policy here may refuse too.
        if setting.cwd.starts_with(&session.workspace) {
            let ports = Layers::read(&mut setting, &PolicyFlags::default())?.merged()?.network.ports;
            let is_left_out = |port: &&u64| {
                !ports.is_empty() && ports.iter().all(|listed| u64::from(listed.value) != **port)
            };
            wanted.ports.extend(wanted.dialled_ports.iter().filter(is_left_out));
        }
        let numbers = |ports: &BTreeSet<u64>| ports.iter().map(u64::to_string).collect::<Vec<_>>();
        let domains = wanted.domains.iter().map(|host| format!("\"{host}\"")).collect();
        let lists = [
            ("domains", domains),
            ("ports", numbers(&wanted.ports)),
            ("local_ports", numbers(&wanted.local_ports)),
        ];
        wanted.remarks.iter().for_each(print_notice);
        if lists.iter().all(|(_, items)| items.is_empty()) {
            print_notice(format_args!("there is no line to add for the session {}", session.id));
            return Ok(());
        }
        print("network:")?;
        for (key, items) in lists.iter().filter(|(_, items)| !items.is_empty()) {
            print(format_args!("  {key}:"))?;
            items.iter().try_for_each(|item| print(format_args!("    - {item}")))?;
        }
        if self.write { wanted.write(&mut setting) } else { Ok(()) }
    }
}

impl Wanted {
    fn of(state: &StateDir, session: &str) -> Result<Self, Error> {
        let (mut reader, mut wanted) = (Reader::new(state), Self::default());
        while let Some(record) = reader.next()? {
            let text = |field| record.get(field).and_then(Value::as_str);
            if text("session") != Some(session) || !matches!(text("event"), Some("net.deny" | "net.observe"))
            {
                continue;
            }
            // The agent chose the name, so it is taken only if it is one host and nothing else.
            let target = text("host")
                .and_then(|host| host.parse::<Host>().ok())
                .map(|host| (host, record.get("port").and_then(Value::as_u64)));
            let remark = match (text("reason"), target, text("tool")) {
                (Some("various"), ..) => {
                    "there were too many refusals to log each host, so this list is not whole".to_owned()
                }
                (
                    Some("not-listed" | "port" | "local-port" | "private-address"),
                    Some((host, _)),
                    Some(tool),
                ) => {
                    format!("the tool {tool} was refused {host}; that belongs under the tool's own `network`")
                }
                (Some("route-rule"), Some((host, _)), _) => {
                    let request = [text("method"), text("path")].map(Option::unwrap_or_default).join(" ");
                    format!(
                        "the route to {host} refused {request}; change its `allow` or `deny` if you mean it"
                    )
                }
                (Some("private-address"), Some((host, _)), None) => {
                    format!("{host} leads to a private address; pin it under `hosts` if you mean it")
                }
                (Some("not-listed"), Some((host, _)), None) if !HostPattern::Any.covers(&host) => {
                    format!("{host} is a private address; list it yourself if you mean it")
                }
                (Some("not-listed"), Some((host, _)), None) if !policy::can_list(&host) => {
                    format!("{host} is a word of the policy's language, and cannot be listed as a host")
                }
                (reason, Some((host, port)), None) => {
                    wanted.dialled_ports.extend(port.filter(|_| reason == Some("not-listed")));
                    wanted.domains.extend((reason == Some("not-listed")).then_some(host));
                    wanted.ports.extend(port.filter(|_| reason == Some("port")));
                    wanted.local_ports.extend(port.filter(|_| reason == Some("local-port")));
                    continue;
                }
                _ => continue,
            };
            wanted.remarks.insert(remark);
        }
        Ok(wanted)
    }

    /// The agent chose these hosts, so the result is not approved unread.
    fn write(&self, setting: &mut Setting) -> Result<(), Error> {
        let project = Layers::read(setting, &PolicyFlags::default())?.project;
        let path = project
            .as_ref()
            .map_or_else(|| setting.workspace.join(FILE_NAMES[0]), |project| project.path.clone());
        let listed = project.iter().flat_map(|project| &project.chain.policy.network.domains);
        let new = self.domains.iter().filter(|host| !listed.clone().any(|domain| domain.value.covers(host)));
        let old =
            project.as_ref().and_then(|project| project.chain.files.first()).map(|(_, bytes)| &bytes[..]);
        let mut bytes = old.unwrap_or_default().to_vec();
        for host in new {
            bytes = policy::with_domain(&setting.name_of(&path), &bytes, &HostPattern::Exact(host.clone()))?;
        }
        if bytes != old.unwrap_or_default() {
            policy::save(&path, &bytes, old.is_some())?;
            print_notice(format_args!(
                "added the hosts to {}; read it, then approve it with `airlock trust`",
                setting.name_of(&path)
            ));
        }
        if !self.ports.is_empty() || !self.local_ports.is_empty() {
            print_notice("ports are not written; add those that you mean yourself");
        }
        Ok(())
    }
}
