//! Cargo's tokens, which it stores under the name of a registry.

use airlock_base::AbsPath;
use toml_edit::DocumentMut;

use super::login::{Login, StoredCredential};
use super::user_settings::{SettingsError, UserSettings};
use crate::builtin::home_paths::effective_location;
use crate::context::LaunchContext;
use crate::language::ServiceUrl;

/// The user's configuration files, the strongest first.
pub fn cargo_config_files(context: &LaunchContext) -> Vec<AbsPath> {
    Vec::from([".cargo/config", ".cargo/config.toml"].map(|path| effective_location(context, path)))
}

/// The name and the index of each registry in a configuration file, or `None` if the text is not TOML.
pub fn cargo_registries(text: &str) -> Option<Vec<(String, String)>> {
    registry_fields(text, "index")
}

/// The variable from which cargo takes the token of the registry `name`.
fn cargo_token_variable(name: &str) -> String {
    variable(name, "TOKEN")
}

fn variable(name: &str, field: &str) -> String {
    format!("CARGO_REGISTRIES_{}_{field}", name.to_ascii_uppercase().replace('-', "_"))
}

fn registry_fields(text: &str, field: &str) -> Option<Vec<(String, String)>> {
    let document: DocumentMut = text.parse().ok()?;
    let registries = document.get("registries").and_then(|registries| registries.as_table_like());
    let entries = registries.into_iter().flat_map(|registries| registries.iter());
    Some(
        entries
            .filter_map(|(name, entry)| Some((name.to_owned(), entry.get(field)?.as_str()?.to_owned())))
            .collect(),
    )
}

/// `field` of each registry in `files`, with the file that has it.
fn read_fields(
    settings: &UserSettings<'_>,
    files: Vec<AbsPath>,
    field: &str,
) -> Result<Vec<(String, String, AbsPath)>, SettingsError> {
    let mut all = Vec::new();
    for path in files {
        let text = settings.read(&path)?.unwrap_or_default();
        let fields =
            registry_fields(&text, field).ok_or_else(|| SettingsError::Syntax(path.clone(), "TOML"))?;
        all.extend(fields.into_iter().map(|(name, value)| (name, value, path.clone())));
    }
    Ok(all)
}

pub fn find(
    settings: &UserSettings<'_>,
    url: &ServiceUrl,
    name: Option<&str>,
) -> Result<Option<StoredCredential>, SettingsError> {
    let context = settings.context;
    let is_url =
        |index: &str| ServiceUrl::from_setting(index.trim_start_matches("sparse+")).as_ref() == Some(url);
    let indexes = read_fields(settings, cargo_config_files(context), "index")?;
    let own_name = indexes.iter().find(|(_, index, _)| is_url(index)).map(|(name, ..)| name.as_str());
    let Some(name) = own_name.or(name) else { return Ok(None) };
    // Names that differ only in case, or in `-` and `_`, have the same variables.
    let token_variable = cargo_token_variable(name);
    let same_name = indexes.iter().filter(|(other, ..)| cargo_token_variable(other) == token_variable);
    let mut own_indexes =
        same_name.map(|(_, index, _)| index.as_str()).chain(settings.variable(&variable(name, "INDEX")));
    if own_indexes.any(|index| !is_url(index)) {
        return Err(SettingsError::NameOfOtherRegistry(name.to_owned()));
    }

    let mut files = Vec::from(
        [".cargo/credentials", ".cargo/credentials.toml"].map(|path| effective_location(context, path)),
    );
    files.extend(cargo_config_files(context));
    let in_files = read_fields(settings, files, "token")?.into_iter().find(|(other, ..)| other == name);
    let in_variable =
        settings.variable(&token_variable).map(|token| (token.to_owned(), format!("${token_variable}")));
    let token = in_variable.or(in_files.map(|(_, token, path)| (token, context.abbreviate(&path))));
    Ok(token.and_then(|(token, place)| {
        Some(StoredCredential { login: Login::whole_header(&token)?, place, variable: Some(token_variable) })
    }))
}
