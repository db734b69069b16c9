//! What a project's own settings say about its registries: their names, and where their tokens come from.

use airlock_base::IoError;
use airlock_policy::credentials::{
    cargo_registries, npmrc_entries, npmrc_key_covers, python_indexes, urls, yarn_sections,
};
use airlock_policy::language::{ServiceUrl, parse_name, yaml};
use airlock_proxy::Registry;
use url::Url;

use crate::init::project::Project;

#[derive(Default)]
pub struct ProjectSettings {
    /// Whether `.npmrc` takes a registry's URL from a variable.
    pub has_variable_index: bool,
    pub indexes: Vec<NamedIndex>,
    /// Each token, with the prefix of the URLs that it is for, like `//host/path/`.
    tokens: Vec<(String, ProjectToken)>,
}

pub struct NamedIndex {
    name: String,
    pub url: String,
    pub file: &'static str,
}

pub enum ProjectToken {
    /// The settings refer to this variable.
    Variable(String),
    /// This file holds a credential in another form.
    Literal(&'static str),
}

impl ProjectSettings {
    pub fn read(project: &Project<'_>, registry: Registry) -> Result<Self, IoError> {
        let mut settings = Self::default();
        match registry {
            Registry::Npm => {
                project.read_all(".npmrc")?.iter().for_each(|text| settings.add_npmrc(text));
                project.read_all(".yarnrc.yml")?.iter().for_each(|text| settings.add_yarnrc(text));
            }
            Registry::Python => {
                for file in ["pyproject.toml", "uv.toml"] {
                    project
                        .read_all(file)?
                        .iter()
                        .for_each(|text| settings.add_indexes(python_indexes(text), file));
                }
                project.read_all("requirements.txt")?.iter().for_each(|text| settings.add_requirements(text));
            }
            Registry::Cargo => {
                let file = ".cargo/config.toml";
                for text in project.read_all(file)? {
                    let registries = cargo_registries(&text).unwrap_or_default().into_iter();
                    let sparse = registries
                        .filter_map(|(name, url)| Some((name, url.strip_prefix("sparse+")?.to_owned())));
                    settings.add_indexes(sparse.collect(), file);
                }
            }
            Registry::Files => {}
        }
        Ok(settings)
    }

    /// The name of the registry at `url`, if a policy can hold that name.
    pub fn name_of(&self, url: &ServiceUrl) -> Option<&str> {
        let is_at_url = |index: &&NamedIndex| ServiceUrl::from_setting(&index.url).as_ref() == Some(url);
        self.indexes
            .iter()
            .find(is_at_url)
            .map(|index| index.name.as_str())
            .filter(|name| parse_name(name).is_ok())
    }

    pub fn token_for(&self, url: &ServiceUrl) -> Option<&ProjectToken> {
        let covering =
            self.tokens.iter().filter_map(|(prefix, token)| Some((npmrc_key_covers(prefix, url)?, token)));
        covering.max_by_key(|(length, _)| *length).map(|(_, token)| token)
    }

    fn add_indexes(&mut self, indexes: Vec<(String, String)>, file: &'static str) {
        self.indexes.extend(indexes.into_iter().map(|(name, url)| NamedIndex { name, url, file }));
    }

    fn add_npmrc(&mut self, text: &str) {
        for (key, value) in npmrc_entries(text) {
            self.has_variable_index |= key.ends_with("registry") && value.starts_with("${");
            let (prefix, token) = match key.rsplit_once(':') {
                Some((prefix, "_authToken")) => (prefix, ProjectToken::new(value, ".npmrc")),
                Some((prefix, "_auth" | "_password")) => (prefix, ProjectToken::Literal(".npmrc")),
                _ => continue,
            };
            self.tokens.push((prefix.to_owned(), token));
        }
    }

    /// Yarn itself reports a file that is not YAML.
    fn add_yarnrc(&mut self, text: &str) {
        let Ok(root) = yaml::parse("", text.as_bytes()) else { return };
        for (prefix, section) in yarn_sections(&root) {
            if let Some(Ok(value)) = section.get("npmAuthToken").map(yaml::Node::text) {
                self.tokens.push((prefix.to_owned(), ProjectToken::new(value, ".yarnrc.yml")));
            }
        }
    }

    fn add_requirements(&mut self, text: &str) {
        for url in urls::in_file(text, &[]).iter().filter_map(|url| Url::parse(url).ok()) {
            if let Ok(index) = ServiceUrl::from_url(&url)
                && url.password().is_some()
            {
                self.tokens
                    .push((format!("//{}", index.authority()), ProjectToken::Literal("requirements.txt")));
            }
        }
    }
}

impl ProjectToken {
    fn new(value: &str, file: &'static str) -> Self {
        let reference = value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
        let name = reference.and_then(|reference| parse_name(reference.split([':', '-', '?']).next()?).ok());
        name.map_or(Self::Literal(file), Self::Variable)
    }
}
