//! The credentials of npm, pnpm and yarn.

use std::collections::BTreeMap;

use airlock_base::AbsPath;

use super::login::{Login, StoredCredential, decode_base64};
use super::user_settings::{SettingsError, UserSettings};
use crate::builtin::home_paths::effective_location;
use crate::context::LaunchContext;
use crate::language::ServiceUrl;
use crate::language::yaml::{self, Node};

/// The variables that name an npm registry.
pub const NPM_REGISTRY_VARIABLES: [&str; 3] =
    ["npm_config_registry", "NPM_CONFIG_REGISTRY", "YARN_NPM_REGISTRY_SERVER"];

pub fn find(
    settings: &UserSettings<'_>,
    url: &ServiceUrl,
) -> Result<Option<StoredCredential>, SettingsError> {
    let variables = settings.context.env.iter().filter_map(|(name, value)| {
        let (prefix, key) = name.to_str()?.split_at_checked("npm_config_".len())?;
        prefix.eq_ignore_ascii_case("npm_config_").then_some((key, value.to_str()?))
    });
    if let Some(credential) = find_in_entries(settings, url, variables, "an npm_config_ variable") {
        return Ok(Some(credential));
    }
    for path in npmrc_files(settings.context) {
        let text = settings.read(&path)?.unwrap_or_default();
        let place = settings.context.abbreviate(&path);
        if let Some(credential) = find_in_entries(settings, url, npmrc_entries(&text), &place) {
            return Ok(Some(credential));
        }
    }
    find_in_yarnrc(settings, url)
}

/// The user's files in npm's format, the strongest first.
pub fn npmrc_files(context: &LaunchContext) -> Vec<AbsPath> {
    let named =
        ["npm_config_userconfig", "NPM_CONFIG_USERCONFIG"].map(|name| context.path_from_variable(name));
    let npmrc = named.into_iter().flatten().next().unwrap_or_else(|| context.home.join(".npmrc"));
    let of_pnpm = [".config/pnpm/auth.ini", ".config/pnpm/rc"].map(|path| effective_location(context, path));
    [npmrc].into_iter().chain(of_pnpm).collect()
}

/// The keys and values of an `.npmrc`.
pub fn npmrc_entries(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';']));
    lines.filter_map(|line| line.split_once('=')).map(|(key, value)| (unquote(key), unquote(value)))
}

/// An unquoted value ends at a comment.
fn unquote(text: &str) -> &str {
    let text = text.trim();
    let quoted = ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote));
    quoted.unwrap_or_else(|| text.split(['#', ';']).next().unwrap_or_default().trim_end())
}

/// If `prefix`, which is like `//host/path/`, covers `url`, returns the length of its path.
pub fn npmrc_key_covers(prefix: &str, url: &ServiceUrl) -> Option<usize> {
    let stored: ServiceUrl = format!("{}://{}", url.scheme, prefix.strip_prefix("//")?).parse().ok()?;
    stored.contains(url).then_some(stored.path.len())
}

/// Uses the entries with the longest prefix that covers `url`, as npm does.
fn find_in_entries<'a>(
    settings: &UserSettings<'_>,
    url: &ServiceUrl,
    entries: impl Iterator<Item = (&'a str, &'a str)>,
    place: &str,
) -> Option<StoredCredential> {
    let mut by_prefix: BTreeMap<usize, BTreeMap<&str, &str>> = BTreeMap::new();
    for (key, value) in entries {
        if let Some((prefix, field)) = key.rsplit_once(':')
            && let Some(length) = npmrc_key_covers(prefix, url)
        {
            by_prefix.entry(length).or_default().insert(field, value);
        }
    }
    by_prefix.values().rev().find_map(|fields| {
        let field = |name| expand(settings, fields.get(name)?);
        let (login, variable) = if let Some((token, variable)) = field("_authToken") {
            (Login::bearer(&token)?, variable)
        } else if let Some((encoded, variable)) = field("_auth") {
            (Login::encoded_basic(&encoded)?, variable)
        } else {
            let (password, variable) = field("_password")?;
            (Login::basic(&field("username")?.0, &decode_base64(&password)?)?, variable)
        };
        Some(StoredCredential { login, place: place.to_owned(), variable })
    })
}

/// Replaces a value that is `${NAME}`, `${NAME?}` or `${NAME:-default}`, and also returns the name.
fn expand(settings: &UserSettings<'_>, value: &str) -> Option<(String, Option<String>)> {
    let Some(reference) = value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')) else {
        return Some((value.to_owned(), None));
    };
    let name = reference.split([':', '-', '?']).next()?;
    let default = reference.split_once('-').map(|(_, default)| default);
    Some((settings.variable(name).or(default)?.to_owned(), Some(name.to_owned())))
}

/// Each part of a `.yarnrc.yml` that is about one registry, with that registry in the form `//host/path`.
pub fn yarn_sections(root: &Node) -> impl Iterator<Item = (&str, &Node)> {
    let children = |name| root.get(name).and_then(|map| map.entries().ok()).unwrap_or_default().iter();
    let by_url = children("npmRegistries").map(|(key, section)| (Some(key), section));
    let by_scope = children("npmScopes").map(|(_, section)| section).chain([root]);
    let sections = by_url.chain(by_scope.map(|section| (section.get("npmRegistryServer"), section)));
    sections.filter_map(|(server, section)| {
        let server = server?.text().ok()?;
        Some((&server[server.find("//")?..], section))
    })
}

fn find_in_yarnrc(
    settings: &UserSettings<'_>,
    url: &ServiceUrl,
) -> Result<Option<StoredCredential>, SettingsError> {
    let path = settings.context.home.join(".yarnrc.yml");
    let Some(text) = settings.read(&path)? else { return Ok(None) };
    let root = yaml::parse("", text.as_bytes()).map_err(|_| SettingsError::Syntax(path, "YAML"))?;
    let mut sections = yarn_sections(&root).filter(|(prefix, _)| npmrc_key_covers(prefix, url).is_some());
    Ok(sections.find_map(|(_, section)| {
        let field = |name| expand(settings, section.get(name)?.text().ok()?);
        let (login, variable) = if let Some((token, variable)) = field("npmAuthToken") {
            (Login::bearer(&token)?, variable)
        } else {
            let (ident, variable) = field("npmAuthIdent")?;
            let plain = ident.split_once(':').and_then(|(user, password)| Login::basic(user, password));
            (plain.or_else(|| Login::encoded_basic(&ident))?, variable)
        };
        Some(StoredCredential { login, place: "~/.yarnrc.yml".to_owned(), variable })
    }))
}
