//! The credentials of pip, uv and Poetry.

use airlock_base::AbsPath;
use toml_edit::DocumentMut;

use super::login::{Login, StoredCredential};
use super::urls;
use super::user_settings::{SettingsError, UserSettings};
use crate::builtin::home_paths::effective_location;
use crate::context::LaunchContext;
use crate::language::ServiceUrl;

/// The variables that hold the URLs of indexes.
pub const PYTHON_INDEX_VARIABLES: [&str; 6] = [
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "UV_EXTRA_INDEX_URL",
    "UV_INDEX",
];

/// The user's and the system's files that name indexes, the strongest first.
pub fn python_config_files(context: &LaunchContext) -> Vec<AbsPath> {
    let named = ["PIP_CONFIG_FILE", "UV_CONFIG_FILE"].map(|name| context.path_from_variable(name));
    let in_home = [
        ".config/pip/pip.conf",
        ".pip/pip.conf",
        "Library/Application Support/pip/pip.conf",
        ".config/uv/uv.toml",
    ];
    let in_home = in_home.map(|path| effective_location(context, path));
    named
        .into_iter()
        .flatten()
        .chain(in_home)
        .chain(["/etc/pip.conf", "/etc/uv/uv.toml"].map(AbsPath::from_root))
        .collect()
}

pub fn find(
    settings: &UserSettings<'_>,
    url: &ServiceUrl,
    name: Option<&str>,
) -> Result<Option<StoredCredential>, SettingsError> {
    let mut texts = Vec::new();
    for variable in PYTHON_INDEX_VARIABLES {
        texts.extend(settings.variable(variable).map(|value| (value.to_owned(), format!("${variable}"))));
    }
    for path in python_config_files(settings.context) {
        texts.extend(settings.read(&path)?.map(|text| (text, settings.context.abbreviate(&path))));
    }
    let own_indexes: Vec<_> = texts.iter().flat_map(|(text, _)| python_indexes(text)).collect();
    let is_url = |index: &str| ServiceUrl::from_setting(index).as_ref() == Some(url);
    let own_name = own_indexes.iter().find(|(_, index)| is_url(index)).map(|(name, _)| name.as_str());
    if let Some(name) = own_name.or(name)
        && let Some(credential) = find_by_name(settings, name)
    {
        if own_indexes
            .iter()
            .any(|(other, index)| variable_part(other) == variable_part(name) && !is_url(index))
        {
            return Err(SettingsError::NameOfOtherRegistry(name.to_owned()));
        }
        return Ok(Some(credential));
    }
    match urls::login_for(url, texts) {
        Some(credential) => Ok(Some(credential)),
        None => find_in_uv_store(settings, url),
    }
}

/// The name and the URL of each index in a `uv.toml` or a `pyproject.toml`. An index need not have a name.
pub fn python_indexes(text: &str) -> Vec<(String, String)> {
    let Ok(document) = toml_edit::de::from_str::<serde_json::Value>(text) else { return Vec::new() };
    let lists = ["/index", "/tool/uv/index", "/tool/poetry/source", "/tool/pdm/source"];
    let indexes = lists.iter().filter_map(|list| document.pointer(list)?.as_array()).flatten();
    indexes
        .filter_map(|index| {
            Some((index["name"].as_str().unwrap_or_default().to_owned(), index["url"].as_str()?.to_owned()))
        })
        .collect()
}

/// An index's name as it appears in the names of variables.
fn variable_part(name: &str) -> String {
    name.to_ascii_uppercase().replace(|character: char| !character.is_ascii_alphanumeric(), "_")
}

fn find_by_name(settings: &UserSettings<'_>, name: &str) -> Option<StoredCredential> {
    let name = variable_part(name);
    ["UV_INDEX", "POETRY_HTTP_BASIC"].into_iter().find_map(|prefix| {
        let variable = format!("{prefix}_{name}_PASSWORD");
        let user = settings.variable(&format!("{prefix}_{name}_USERNAME")).unwrap_or_default();
        Some(StoredCredential::new(
            Login::basic(user, settings.variable(&variable)?)?,
            format!("${variable}"),
        ))
    })
}

/// Reads the file that `uv auth login` writes.
fn find_in_uv_store(
    settings: &UserSettings<'_>,
    url: &ServiceUrl,
) -> Result<Option<StoredCredential>, SettingsError> {
    let context = settings.context;
    let folder = context.path_from_variable("UV_CREDENTIALS_DIR");
    let path = folder
        .unwrap_or_else(|| effective_location(context, ".local/share/uv/credentials"))
        .join("credentials.toml");
    let Some(text) = settings.read(&path)? else { return Ok(None) };
    let document: DocumentMut = text.parse().map_err(|_| SettingsError::Syntax(path.clone(), "TOML"))?;
    let entries = document.get("credential").and_then(|entries| entries.as_array_of_tables());
    let logins = entries.into_iter().flatten().filter_map(|entry| {
        let field = |name| entry.get(name)?.as_str();
        let service = ServiceUrl::from_setting(field("service")?)?;
        let login = match field("token") {
            Some(token) => Login::bearer(token)?,
            None => Login::basic(field("username").unwrap_or_default(), field("password")?)?,
        };
        service.contains(url).then_some((service.path.len(), login))
    });
    let longest = logins.max_by_key(|(length, _)| *length);
    Ok(longest.map(|(_, login)| StoredCredential::new(login, context.abbreviate(&path))))
}
