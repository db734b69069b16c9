//! Serves `airlock explain` inside a session, from the rules that are enforced now.
//!
//! The session must learn nothing about hidden files from this. So no path is looked up on the host, and a secret that
//! a search has found outside the writable folders is described like a path that does not exist.

use std::fmt::Display;

use airlock_base::AbsPath;
use airlock_policy::spec::Grant;
use airlock_proxy::{HostPattern, Mode, Refusal, Rules, Target};
use airlock_sandbox::{EntryKind, Layer, Verdict, View, Visibility, WriteRules};
use serde_json::json;

use super::live::LivePolicy;
use crate::exec::tool_protocol::{ExplainQuery, Explanation};

pub fn explain(policy: &LivePolicy, query: &ExplainQuery) -> Explanation {
    let (view, rules) = (policy.view(), policy.network().current());
    match query {
        ExplainQuery::Session => explain_session(policy, &view, &rules),
        ExplainQuery::Host(host, port) => explain_host(&Target { host: host.clone(), port: *port }, &rules),
        ExplainQuery::Path { path, is_visible } => {
            explain_path(path, *is_visible, &view, policy.context().journal.rules().as_deref())
        }
    }
}

fn explain_session(policy: &LivePolicy, view: &View, rules: &Rules) -> Explanation {
    let context = policy.context();
    let declared = |visibility| {
        let decisions = view.decisions().filter(move |it| it.visibility == visibility);
        texts(
            decisions
                .filter(|it| it.source.layer > Layer::Profile && it.source.layer < Layer::Fixed)
                .map(|it| it.path),
        )
    };
    let by_operator = |wanted| rules.overrides.iter().filter(move |(_, is_allowed)| *is_allowed == wanted);
    let mut hosts = texts(rules.allowed.iter().chain(by_operator(true).map(|(host, _)| host)));
    hosts.extend(texts(rules.routes.iter().filter(|route| route.allows_host).map(|route| &route.host)));
    let lists = [
        ("writable", "Writable", texts(view.writable())),
        ("read_only", "Read-only by the policy", declared(Visibility::ReadOnly)),
        ("hidden", "Hidden by the policy", declared(Visibility::Hidden)),
        ("hosts", "Allowed hosts", hosts),
        ("denied_hosts", "Denied hosts", texts(by_operator(false).map(|(host, _)| host))),
        ("ports", "Allowed ports of those hosts", texts(&rules.ports)),
        ("local_ports", "Ports of the user's machine at localhost", texts(&rules.local_ports)),
        ("published", "Ports that the user can reach", texts(rules.published.values())),
        ("tools", "Tools (see `airlock tools list`)", texts(policy.tools().keys())),
    ];
    let (id, workspace) = (context.session_id.as_str(), context.workspace.launch_path.to_string());
    let mode = if rules.asks() { Mode::Ask } else { rules.mode };
    let mut json =
        json!({"session": id, "workspace": workspace, "mode": mode, "attended": rules.is_attended});
    let mut lines = vec![format!("This is the Airlock session {id}, in {workspace}.")];
    for (key, label, items) in lists {
        lines.extend((!items.is_empty()).then(|| format!("{label}: {}", items.join(", "))));
        json[key] = json!(items);
    }
    lines.push("Other files are read-only or hidden. `airlock explain --path PATH` checks one.".to_owned());
    lines.push(format!("A connection to another host {}.", describe_mode(mode)));
    let usage = "airlock request (HOST | --read PATH | --write PATH | --local-port PORT) --reason TEXT";
    lines.push(format!("To ask the user: {usage}"));
    Explanation { lines, json: json.to_string() }
}

fn describe_mode(mode: Mode) -> &'static str {
    match mode {
        Mode::Enforce => "is refused",
        Mode::Observe => "is allowed and logged",
        Mode::Ask => "waits for the user's answer",
    }
}

fn explain_host(target: &Target, rules: &Rules) -> Explanation {
    let Target { host, port } = target;
    let refusal = rules.check_target(target).err().filter(|_| !rules.observes(target));
    let verdict = match &refusal {
        None => "allowed".to_owned(),
        Some(Refusal::NotListed) => {
            format!("not allowed; {}", advice(&Grant::Host(HostPattern::Exact(host.clone()))))
        }
        Some(Refusal::LocalPort) => format!("not allowed; {}", advice(&Grant::LocalPort(*port))),
        Some(Refusal::Port) => "not allowed on this port".to_owned(),
        Some(_) => "denied by the user".to_owned(),
    };
    let reason = refusal.as_ref().map(Refusal::code);
    let json =
        json!({"host": host.to_string(), "port": port, "allowed": refusal.is_none(), "reason": reason});
    Explanation { lines: vec![format!("{host}:{port}: {verdict}")], json: json.to_string() }
}

fn explain_path(path: &AbsPath, is_visible: bool, view: &View, writes: Option<&WriteRules>) -> Explanation {
    let (access, text) = describe_access(path, is_visible, view, writes);
    let json = json!({"path": path.to_string(), "access": access});
    Explanation { lines: vec![format!("{path}: {text}")], json: json.to_string() }
}

/// A word for the session's access to `path`, and a description. `is_visible` is the session's own finding of whether
/// it can read the path. It may be false, so it must not decide whether a hidden file is told from an absent one.
pub fn describe_access(
    path: &AbsPath,
    is_visible: bool,
    view: &View,
    writes: Option<&WriteRules>,
) -> (&'static str, String) {
    let (read, write) = (advice(&Grant::Read(path.clone())), advice(&Grant::Write(path.clone())));
    let verdict =
        writes.filter(|rules| rules.covers(path)).map(|rules| rules.judge(path, EntryKind::File, &|_| false));
    let is_in_layer = writes.is_some_and(|rules| rules.is_writable_in_layer(path));
    match (view.at(path), verdict) {
        (Visibility::Hidden, Some(_)) => ("deny", format!("hidden, or shown without its secrets; {read}")),
        (_, Some(Verdict::Refused(rule))) => ("ro", format!("not writable, by a rule ({})", rule.source)),
        (_, Some(Verdict::Held(hold))) => {
            ("hold", format!("writable, but the host gets a change only after a review: {}", hold.reason))
        }
        (Visibility::Writable, _) => ("rw", "readable and writable".to_owned()),
        (Visibility::Private, _) => {
            ("private", "the session's own, and the host's files there are hidden".to_owned())
        }
        _ if !is_visible => ("deny", format!("absent or hidden; {read}")),
        _ if is_in_layer => {
            ("layer", "shown without any secrets, and changes never reach the host".to_owned())
        }
        _ => ("ro", format!("read-only, and shown without any secrets; {write}")),
    }
}

fn advice(grant: &Grant) -> String {
    format!("ask with `airlock request {} --reason TEXT`", grant.arguments())
}

fn texts(items: impl IntoIterator<Item = impl Display>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}
