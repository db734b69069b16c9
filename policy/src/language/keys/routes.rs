//! `network.routes`: the hosts for which the proxy adds a credential, and the URLs of registries and repositories.

use airlock_proxy::{
    Credential, GitAccess, Registry, RequestRule, RequestRuleError, RequestRules, ServiceKind,
};
use serde_json::{Value, json};

use super::reader::Reader;
use super::schema;
use super::table::{Key, read_section, section_schema};
use crate::language::model::network::{Network, RouteRule};
use crate::language::model::service_url::{Scheme, ServiceUrl};
use crate::language::model::sourced::Sourced;
use crate::language::model::url_route::{RouteCredential, UrlRoute};
use crate::language::syntax::error::{PolicyError, UnknownName};
use crate::language::syntax::values::{ValueError, parse_choice, parse_host_name, parse_name};
use crate::language::syntax::yaml::Node;

const METHODS: [&str; 8] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "*"];
const GIT_PERMISSIONS: [&str; 5] = ["fetch", "push", "force", "delete", "options"];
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
    registry: Option<Registry>,
    git: Option<GitAccess>,
    is_stored: bool,
    stored_as: Option<String>,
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
    Key::new(
        "registry",
        "The kind of registry at this URL. A session can only download from it.",
        || schema::choice(&Registry::ALL.map(Registry::name)),
        |route, value, _| {
            let name =
                value.parse(|text| parse_choice("registry", text, &Registry::ALL.map(Registry::name)))?;
            route.registry = Registry::ALL.into_iter().find(|registry| registry.name() == name);
            Ok(())
        },
    ),
    Key::new(
        "git",
        "What a session may do with the git repository at this URL.",
        || schema::one_or_list(schema::choice(&GIT_PERMISSIONS)),
        |route, value, _| {
            route.git = Some(read_git_access(value)?);
            Ok(())
        },
    ),
    Key::new(
        "credential",
        "With stored, the proxy adds the credential that your own tools have stored for this URL.",
        || schema::choice(&["stored"]),
        |route, value, _| {
            // The value is not quoted in the error, because it may be the credential itself.
            route.is_stored = value.text()?.eq_ignore_ascii_case("stored");
            if route.is_stored {
                Ok(())
            } else {
                Err(value.error("write `credential: stored`, or `secret: NAME`"))
            }
        },
    ),
    Key::new(
        "stored_as",
        "The registry's name, if cargo, uv or Poetry has the credential under that name.",
        schema::text,
        |route, value, _| {
            route.stored_as = Some(value.parse(parse_name)?);
            Ok(())
        },
    ),
];

pub fn schema() -> Value {
    let mut route = section_schema(KEYS);
    route["anyOf"] = ["secret", "registry", "git"].map(|key| json!({"required": [key]})).into();
    schema::map_of(route)
}

pub fn read(network: &mut Network, map: &Node, reader: Reader<'_>) -> Result<(), PolicyError> {
    for (key, section) in map.entries()? {
        let (mut fields, source) = (RouteFields::default(), reader.source(key));
        let is_repeated = if key.text()?.contains("://") {
            let url: ServiceUrl = key.parse(str::parse)?;
            read_section(KEYS, &mut fields, section, reader)?;
            let value = fields.into_url_route(url).map_err(|error| key.error(error))?;
            network.url_routes.insert(value.url.to_string(), Sourced { value, source }).is_some()
        } else {
            let host = key.parse(parse_host_name)?;
            read_section(KEYS, &mut fields, section, reader)?;
            let value = fields.into_host_route().map_err(|error| key.error(error))?;
            network.routes.insert(host, Sourced { value, source }).is_some()
        };
        if is_repeated {
            return Err(key.error("this host is given twice; keep one"));
        }
    }
    Ok(())
}

/// The keys of a route do not fit together.
#[derive(Debug, thiserror::Error)]
enum ConflictError {
    #[error("a route needs the secret that it adds; write `secret: NAME`")]
    NoSecret,
    #[error("a route has either `format` or `basic`; remove one")]
    FormatAndBasic,
    #[error(
        "`registry`, `git`, `credential` and `stored_as` need a URL; write https://HOST/PATH instead of the host"
    )]
    NeedsUrl,
    #[error("a route to a URL needs either `registry` or `git`; for any other route, write only the host")]
    Kind,
    #[error("a route to a URL has no `allow` or `deny`; put them in a route to the host")]
    Rules,
    #[error("a route has either `secret` or `credential`; remove one")]
    TwoCredentials,
    #[error("`stored_as` needs `credential: stored`; add that")]
    NameWithoutStored,
    #[error("a credential is not sent over http:// to another machine; use https://")]
    PlainHttp,
    #[error(
        "an ssh:// route is to a repository, and uses your SSH keys; give it a path, and only the key `git`"
    )]
    Ssh,
}

impl RouteFields {
    fn secret_credential(&self) -> Result<Option<Credential>, ConflictError> {
        let Some(secret) = self.secret.clone() else {
            let describes_header =
                self.header.is_some() || self.format.is_some() || self.basic_user.is_some();
            return if describes_header { Err(ConflictError::NoSecret) } else { Ok(None) };
        };
        let header = self.header.clone().unwrap_or_else(|| AUTHORIZATION.to_owned());
        Ok(Some(match (self.format.clone(), self.basic_user.clone()) {
            (Some(_), Some(_)) => return Err(ConflictError::FormatAndBasic),
            (None, Some(user)) => Credential::Basic { secret, header, user },
            (Some(format), None) => Credential::Formatted { secret, header, format },
            (None, None) => {
                let format = if header.eq_ignore_ascii_case(AUTHORIZATION) { "Bearer {}" } else { "{}" };
                Credential::Formatted { secret, header, format: format.to_owned() }
            }
        }))
    }

    fn into_host_route(self) -> Result<RouteRule, ConflictError> {
        if self.registry.is_some() || self.git.is_some() || self.is_stored || self.stored_as.is_some() {
            return Err(ConflictError::NeedsUrl);
        }
        let credential = self.secret_credential()?.ok_or(ConflictError::NoSecret)?;
        Ok(RouteRule { credential, env: self.env, requests: self.requests })
    }

    fn into_url_route(self, url: ServiceUrl) -> Result<UrlRoute, ConflictError> {
        let kind = match (self.registry, self.git) {
            (Some(registry), None) => ServiceKind::Registry(registry),
            (None, Some(access)) => ServiceKind::Git(access),
            _ => return Err(ConflictError::Kind),
        };
        if self.requests != RequestRules::default() {
            return Err(ConflictError::Rules);
        }
        let credential = match (self.secret_credential()?, self.is_stored) {
            (Some(_), true) => return Err(ConflictError::TwoCredentials),
            (_, false) if self.stored_as.is_some() => return Err(ConflictError::NameWithoutStored),
            (None, true) => Some(RouteCredential::Stored { name: self.stored_as }),
            (credential, false) => credential.map(RouteCredential::Secret),
        };
        if credential.is_some() && !url.is_confidential() {
            return Err(ConflictError::PlainHttp);
        }
        if url.scheme == Scheme::Ssh && (credential.is_some() || self.git.is_none() || url.path.is_empty()) {
            return Err(ConflictError::Ssh);
        }
        Ok(UrlRoute { url, kind, credential, env: self.env })
    }
}

fn read_git_access(list: &Node) -> Result<GitAccess, PolicyError> {
    let words = list.each(|text| parse_choice("git permission", text, &GIT_PERMISSIONS))?;
    let [_, push, force, delete, options] = GIT_PERMISSIONS.map(|permission| words.contains(&permission));
    if words.is_empty() || (!push && (force || delete || options)) {
        return Err(list.error("write fetch, push, or a list with push, like [push, force, delete]"));
    }
    Ok(GitAccess { push, force, delete, options })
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
