//! `network.routes`: the hosts for which the proxy adds a credential.

use std::collections::BTreeMap;

use airlock_proxy::{Credential, RequestRule, RequestRuleError, RequestRules};
use serde_json::{Value, json};

use super::reader::Reader;
use super::schema;
use super::table::{Key, read_section, section_schema};
use crate::language::model::network::RouteRule;
use crate::language::model::sourced::Sourced;
use crate::language::syntax::error::{PolicyError, UnknownName};
use crate::language::syntax::values::{ValueError, parse_choice, parse_host_name, parse_name};
use crate::language::syntax::yaml::Node;

const METHODS: [&str; 8] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "*"];
const AUTHORIZATION: &str = "Authorization";
/// These headers control a request's destination, framing or encoding, so they cannot carry a secret.
const RESERVED_HEADERS: [&str; 7] =
    ["host", "content-length", "transfer-encoding", "connection", "upgrade", "te", "accept-encoding"];

/// The keys of one route, before they are checked against each other.
#[derive(Default)]
struct RouteFields {
    secret: Option<String>,
    header: Option<String>,
    format: Option<String>,
    basic_user: Option<String>,
    env: Option<String>,
    requests: RequestRules,
}

const KEYS: &[Key<RouteFields>] = &[
    Key::new("secret", "The secret to add.", schema::text, |route, value, _| {
        route.secret = Some(value.text()?.to_owned());
        Ok(())
    }),
    Key::new("header", "The header that carries the secret.", schema::text, |route, value, _| {
        route.header = Some(value.parse(parse_header_name)?);
        Ok(())
    }),
    Key::new("format", "The header's value, with {} for the secret.", schema::text, |route, value, _| {
        route.format = Some(value.parse(parse_header_format)?);
        Ok(())
    }),
    Key::<RouteFields>::new(
        "basic",
        "A user name, for basic authentication instead of format.",
        schema::text,
        |route, value, _| {
            route.basic_user = Some(value.parse(parse_user_name)?);
            Ok(())
        },
    )
    .even_if_unset(),
    Key::new(
        "env",
        "A variable that holds a placeholder in the sandbox.",
        schema::text,
        |route, value, _| {
            route.env = Some(value.parse(parse_name)?);
            Ok(())
        },
    ),
    Key::<RouteFields>::new(
        "allow",
        "Requests to allow, like GET /repos/**.",
        schema::texts,
        |route, value, _| {
            route.requests.allow = Some(value.each(parse_request_rule)?);
            Ok(())
        },
    )
    .even_if_unset(),
    Key::new("deny", "Requests to refuse.", schema::texts, |route, value, _| {
        route.requests.deny = value.each(parse_request_rule)?;
        Ok(())
    }),
];

pub fn schema() -> Value {
    let mut route = section_schema(KEYS);
    route["required"] = json!(["secret"]);
    schema::map_of(route)
}

pub fn read(map: &Node, reader: Reader<'_>) -> Result<BTreeMap<String, Sourced<RouteRule>>, PolicyError> {
    let mut routes = BTreeMap::new();
    for (host, section) in map.entries()? {
        let name = host.parse(parse_host_name)?;
        let route = Sourced { value: read_route(host, section, reader)?, source: reader.source(host) };
        if routes.insert(name, route).is_some() {
            return Err(host.error("this host is given twice; keep one"));
        }
    }
    Ok(routes)
}

fn read_route(host: &Node, section: &Node, reader: Reader<'_>) -> Result<RouteRule, PolicyError> {
    let mut fields = RouteFields::default();
    read_section(KEYS, &mut fields, section, reader)?;
    let Some(secret) = fields.secret else {
        return Err(host.error("a route needs the secret that it adds; write `secret: NAME`"));
    };
    let header = fields.header.unwrap_or_else(|| AUTHORIZATION.to_owned());
    let credential = match (fields.format, fields.basic_user) {
        (Some(_), Some(_)) => return Err(host.error("a route has either `format` or `basic`; remove one")),
        (None, Some(user)) => Credential::Basic { secret, header, user },
        (Some(format), None) => Credential::Formatted { secret, header, format },
        (None, None) => {
            let format = if header.eq_ignore_ascii_case(AUTHORIZATION) { "Bearer {}" } else { "{}" };
            Credential::Formatted { secret, header, format: format.to_owned() }
        }
    };
    Ok(RouteRule { credential, env: fields.env, requests: fields.requests })
}

#[derive(Debug, thiserror::Error)]
enum RouteError {
    #[error("the header {0} cannot carry a secret; name one such as {AUTHORIZATION}")]
    ReservedHeader(String),
    #[error(transparent)]
    HeaderName(ValueError),
    #[error("a format is one line with {{}} where the secret goes, like \"Bearer {{}}\"")]
    Format,
    #[error("`basic` is only the user name; the secret is the password")]
    UserName,
    #[error("{0:?} is not a method and a path; write it like \"GET /repos/**\"")]
    NotMethodAndPath(String),
    #[error(transparent)]
    Method(UnknownName),
    #[error("{0:?}: {1}")]
    Path(String, RequestRuleError),
}

fn parse_header_name(text: &str) -> Result<String, RouteError> {
    if RESERVED_HEADERS.iter().any(|name| name.eq_ignore_ascii_case(text)) {
        return Err(RouteError::ReservedHeader(text.to_owned()));
    }
    parse_name(text).map_err(RouteError::HeaderName)
}

fn parse_header_format(text: &str) -> Result<String, RouteError> {
    if text.matches("{}").count() != 1 || text.contains(char::is_control) {
        return Err(RouteError::Format);
    }
    Ok(text.to_owned())
}

fn parse_user_name(text: &str) -> Result<String, RouteError> {
    if text.contains(':') || text.contains(char::is_control) {
        return Err(RouteError::UserName);
    }
    Ok(text.to_owned())
}

fn parse_request_rule(text: &str) -> Result<RequestRule, RouteError> {
    let [method, path] = text.split_whitespace().collect::<Vec<_>>()[..] else {
        return Err(RouteError::NotMethodAndPath(text.to_owned()));
    };
    let method = parse_choice("method", method, &METHODS).map_err(RouteError::Method)?;
    RequestRule::new(method, path).map_err(|error| RouteError::Path(text.to_owned(), error))
}
