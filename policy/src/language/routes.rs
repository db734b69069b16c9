//! `network.routes`: hosts for which the proxy adds a credential.

use std::collections::BTreeMap;

use airlock_proxy::{Credential, Host, RequestRule, RequestRules, Route};
use strum::{IntoStaticStr, VariantArray};

use super::network::pinned_name;
use super::values::{parse_choice, parse_name};
use super::yaml::Node;
use super::{PolicyError, Reader, Sourced};

const METHODS: [&str; 8] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "*"];
const AUTHORIZATION: &str = "Authorization";
/// These say where a request goes and where it ends.
const NOT_FOR_SECRETS: [&str; 7] =
    ["host", "content-length", "transfer-encoding", "connection", "upgrade", "te", "accept-encoding"];

#[derive(Clone, Copy, PartialEq, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Key {
    Secret,
    Header,
    Format,
    Basic,
    Env,
    Allow,
    Deny,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RouteRule {
    pub credential: Credential,
    /// The variable that holds a stand-in inside.
    pub env: Option<String>,
    pub requests: RequestRules,
}

impl RouteRule {
    pub fn for_proxy(&self, host: &str) -> Route {
        let (host, credentials) = (Host::Name(host.to_owned()), vec![self.credential.clone()]);
        Route {
            host,
            port: None,
            is_plain_http: false,
            allows_host: true,
            credentials,
            requests: self.requests.clone(),
        }
    }
}

pub fn parse(
    section: &Node,
    reader: Reader<'_>,
) -> Result<BTreeMap<String, Sourced<RouteRule>>, PolicyError> {
    let mut routes = BTreeMap::new();
    for (key, value) in section.entries()? {
        if routes
            .insert(
                key.parse(pinned_name)?,
                Sourced { value: route(key, value)?, source: reader.source(key) },
            )
            .is_some()
        {
            return Err(key.error("this host is given twice; keep one"));
        }
    }
    Ok(routes)
}

fn route(key: &Node, section: &Node) -> Result<RouteRule, PolicyError> {
    let (mut secret, mut header, mut format, mut user, mut env) =
        (None, AUTHORIZATION.to_owned(), None, None, None);
    let mut requests = RequestRules::default();
    for (field, value) in section.fields()? {
        let rules = || value.each(request_rule);
        match field {
            Key::Allow => requests.allow = Some(rules()?),
            Key::Deny => requests.deny = rules()?,
            _ if value.is_unset() && field != Key::Basic => {}
            Key::Secret => secret = Some(value.text()?.to_owned()),
            Key::Header => header = value.parse(header_name)?,
            Key::Format => format = Some(value.parse(header_format)?),
            Key::Basic => user = Some(value.parse(user_name)?),
            Key::Env => env = Some(value.parse(parse_name)?),
        }
    }
    let secret =
        secret.ok_or_else(|| key.error("a route needs the secret that it adds; write `secret: NAME`"))?;
    let credential = match (format, user) {
        (Some(_), Some(_)) => return Err(key.error("a route has either `format` or `basic`; remove one")),
        (None, Some(user)) => Credential::Basic { secret, header, user },
        (format, None) => {
            let usual = if header.eq_ignore_ascii_case(AUTHORIZATION) { "Bearer {}" } else { "{}" };
            Credential::Formatted { secret, header, format: format.unwrap_or_else(|| usual.to_owned()) }
        }
    };
    Ok(RouteRule { credential, env, requests })
}

fn header_name(text: &str) -> Result<String, String> {
    if NOT_FOR_SECRETS.iter().any(|name| name.eq_ignore_ascii_case(text)) {
        return Err(format!("the header {text} cannot carry a secret; name one such as {AUTHORIZATION}"));
    }
    parse_name(text)
}

fn header_format(text: &str) -> Result<String, &'static str> {
    let is_usable = text.matches("{}").count() == 1 && !text.contains(char::is_control);
    is_usable
        .then(|| text.to_owned())
        .ok_or("a format is one line with {} where the secret goes, like \"Bearer {}\"")
}

fn user_name(text: &str) -> Result<String, &'static str> {
    let is_usable = !text.contains(':') && !text.contains(char::is_control);
    is_usable.then(|| text.to_owned()).ok_or("`basic` is the user's name alone; the secret is the password")
}

fn request_rule(text: &str) -> Result<RequestRule, String> {
    match text.split_whitespace().collect::<Vec<_>>()[..] {
        [method, path] => RequestRule::new(parse_choice("method", method, &METHODS)?, path)
            .map_err(|problem| format!("{text:?}: {problem}")),
        _ => Err(format!("{text:?} is not a method and a path; write it like \"GET /repos/**\"")),
    }
}
