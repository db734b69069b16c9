//! `network.routes`: hosts for which the proxy adds a credential.

use serde_json::{Map, Value};

use super::network::pinned_name;
use super::values::{parse_choice, parse_name};
use super::yaml::Node;
use super::{Network, PolicyError, Reader, Sourced};

pub const KEYS: [&str; 7] = ["secret", "header", "format", "basic", "env", "allow", "deny"];
const METHODS: [&str; 9] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "*"];

pub fn parse(section: &Node, reader: Reader<'_>, network: &mut Network) -> Result<(), PolicyError> {
    for (key, value) in section.entries()? {
        let (host, source) = (key.parse(pinned_name)?, reader.source(key));
        let mut route = Map::new();
        for (field, value) in value.fields(&KEYS)? {
            let parsed: Value = match field {
                "header" | "env" => value.parse(parse_name)?.into(),
                "format" => value.parse(format)?.into(),
                "allow" | "deny" => {
                    value.list().iter().map(|rule| rule.parse(request_rule)).collect::<Result<_, _>>()?
                }
                _ => value.text()?.into(),
            };
            route.insert(field.to_owned(), parsed);
        }
        if route.contains_key("format") && route.contains_key("basic") {
            return Err(key.error("a route has either `format` or `basic`; remove one"));
        }
        let secret = route.get("secret").and_then(Value::as_str);
        let secret =
            secret.ok_or_else(|| key.error("a route needs the secret that it adds; write `secret: NAME`"))?;
        if network
            .route_secrets
            .insert(host.clone(), Sourced { value: secret.to_owned(), source: source.clone() })
            .is_some()
        {
            return Err(key.error("this host is given twice; keep one"));
        }
        network.unenforced.set(format!("routes.{host}"), route, source);
    }
    Ok(())
}

fn format(text: &str) -> Result<String, &'static str> {
    let is_usable = text.matches("{}").count() == 1 && !text.contains(char::is_control);
    is_usable
        .then(|| text.to_owned())
        .ok_or("a format is one line with {} where the secret goes, like \"Bearer {}\"")
}

fn request_rule(text: &str) -> Result<String, String> {
    match text.split_whitespace().collect::<Vec<_>>()[..] {
        [method, path] if path.starts_with('/') => {
            Ok(format!("{} {path}", parse_choice("method", method, &METHODS)?))
        }
        _ => Err(format!("{text:?} is not a method and a path; write it like \"GET /repos/**\"")),
    }
}
