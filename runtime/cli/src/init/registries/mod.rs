//! Download-only routes for the registries and repositories from which the project gets its packages.

mod ecosystems;
mod project_settings;

use std::collections::BTreeSet;

use airlock_base::IoError;
use airlock_policy::credentials::{login_advice, urls};
use airlock_policy::language::{ServiceUrl, parse_name};
use airlock_proxy::{GitAccess, Registry, ServiceKind};
use url::Url;

use self::ecosystems::{ECOSYSTEMS, Ecosystem, Role};
use self::project_settings::{ProjectSettings, ProjectToken};
use super::findings::{Findings, FoundCredential, FoundRoute};
use super::note::Note;
use super::project::Project;
use super::remotes::add_remote;

/// `Cargo.lock` identifies the default registry by its git index, although cargo downloads from other hosts.
const CRATES_IO_INDEX: &str = "/rust-lang/crates.io-index";
const PUBLIC_ORIGIN: &str = "public registry";
const MIN_TOKEN_LENGTH: usize = 16;
/// Each repository can need a run of `ssh` or of a credential helper.
const MAX_REPOSITORIES: usize = 40;

pub fn find(project: &Project<'_>, findings: &mut Findings) -> Result<(), IoError> {
    for ecosystem in &ECOSYSTEMS {
        if ecosystem.marker_files.iter().any(|name| project.has(name)) {
            let settings = ProjectSettings::read(project, ecosystem.registry)?;
            Search { project, ecosystem, settings: &settings, findings, repositories: BTreeSet::new() }
                .run()?;
        }
    }
    Ok(())
}

/// The search for the registries of one package manager.
struct Search<'a> {
    project: &'a Project<'a>,
    ecosystem: &'a Ecosystem,
    settings: &'a ProjectSettings,
    findings: &'a mut Findings,
    /// The repositories that have been seen.
    repositories: BTreeSet<String>,
}

impl Search<'_> {
    /// Indexes come first, because a package on the host of an index needs no route of its own.
    fn run(mut self) -> Result<(), IoError> {
        let (project, ecosystem) = (self.project, self.ecosystem);
        for index in &self.settings.indexes {
            self.add(Role::Index, &index.url, index.file);
        }
        if self.settings.has_variable_index {
            self.findings.note(Note::UnusableUrl(".npmrc".to_owned()));
        }
        self.scan_project_files(Role::Index)?;
        for path in (ecosystem.user_files)(project.context) {
            match project.settings.read(&path) {
                Ok(text) => {
                    let origin = format!("your {}", path.file_name().unwrap_or_default().display());
                    for url in urls::in_file(&text.unwrap_or_default(), ecosystem.user_keys) {
                        self.add(Role::Index, &url, &origin);
                    }
                }
                Err(error) => self.findings.note(error),
            }
        }
        for name in ecosystem.variables {
            for url in urls::in_text(project.settings.variable(name).unwrap_or_default()) {
                self.add(Role::Index, url, &format!("${name}"));
            }
        }
        let uses_yarn = ecosystem.registry == Registry::Npm && project.has("yarn.lock");
        for url in ecosystem.defaults.iter().chain(uses_yarn.then_some(&"https://registry.yarnpkg.com")) {
            self.add(Role::Index, url, PUBLIC_ORIGIN);
        }
        self.scan_project_files(Role::Repository)?;
        self.scan_project_files(Role::Package)
    }

    fn scan_project_files(&mut self, role: Role) -> Result<(), IoError> {
        for file in self.ecosystem.project_files.iter().filter(|file| file.role == role) {
            for text in self.project.read_all(file.path)? {
                for url in urls::in_file(&text, file.keys) {
                    self.add(role, &url, file.path);
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, role: Role, text: &str, origin: &str) {
        let Ok(mut url) = Url::parse(text) else {
            return self.findings.note(Note::UnusableUrl(origin.to_owned()));
        };
        if url.scheme() == "file" || url.path() == CRATES_IO_INDEX {
            return;
        }
        let is_git = url.scheme() == "ssh" || url.path().ends_with(".git") || url.path().contains(".git@");
        if role == Role::Repository || is_git {
            return self.add_repository(&url, origin);
        }
        let npm_index = npm_index_path(url.path()).filter(|_| self.ecosystem.registry == Registry::Npm);
        let is_index = role == Role::Index || npm_index.is_some();
        let path = if role == Role::Index { url.path().to_owned() } else { npm_index.unwrap_or_default() };
        let kind = ServiceKind::Registry(if is_index { self.ecosystem.registry } else { Registry::Files });
        let mut with_path = |path: &str| {
            url.set_path(path);
            ServiceUrl::from_url(&url)
        };
        let (Ok(whole), Ok(shortened)) = (with_path(&path), with_path(&before_token(&path))) else {
            return self.findings.note(Note::UnusableUrl(origin.to_owned()));
        };
        // If the user has stored a credential for exactly this path, the path has an id and no token.
        let is_stored = |url| matches!(self.project.settings.credential(url, kind, None), Ok(Some(_)));
        let keeps_path = whole == shortened || (is_stored(&whole) && !is_stored(&shortened));
        let url = if keeps_path { whole } else { shortened };
        if !keeps_path && role == Role::Index {
            self.findings.note(Note::TokenInPath { origin: origin.to_owned(), url: url.clone() });
        }
        let is_covered =
            role == Role::Package && self.findings.routes.iter().any(|route| route.url.has_origin_of(&url));
        if is_covered || !self.findings.wants_route(&url, origin) {
            return;
        }
        let is_public =
            self.ecosystem.defaults.contains(&url.to_string().as_str()) || origin == PUBLIC_ORIGIN;
        let mut route =
            FoundRoute { may_be_private: is_index && !is_public, ..FoundRoute::new(url, kind, origin) };
        if is_index && route.url.is_confidential() {
            self.add_credential(&mut route);
        }
        self.findings.add_route(route);
    }

    fn add_repository(&mut self, url: &Url, origin: &str) {
        // A revision follows the path as `@REVISION`, as a query or as a fragment.
        let mut url = url.clone();
        let path = url.path().split('@').next().unwrap_or_default().to_owned();
        url.set_path(&path);
        url.set_query(None);
        url.set_fragment(None);
        let mut remote = url.to_string();
        // npm records every package from GitHub with an SSH URL, but tries an archive and HTTPS first.
        if self.ecosystem.registry == Registry::Npm && url.host_str() == Some("github.com") {
            self.add(Role::Package, "https://codeload.github.com", origin);
            remote = format!("https://github.com{path}");
        }
        if self.repositories.len() >= MAX_REPOSITORIES {
            self.findings.note(Note::TooMany(MAX_REPOSITORIES));
        } else if self.repositories.insert(remote.clone()) {
            add_remote(self.project, self.findings, &remote, GitAccess::default(), origin);
        }
    }

    fn add_credential(&mut self, route: &mut FoundRoute) {
        let (user, url) = (&self.project.settings, &route.url);
        let token = self.settings.token_for(url);
        if let Some(ProjectToken::Variable(variable)) = token {
            route.placeholder = Some(variable.clone());
        }
        // A credential that was stored for the URL is preferred to one that was stored under a name.
        for name in [None].into_iter().chain(self.settings.name_of(url).map(Some)) {
            match user.credential(url, route.kind, name) {
                Ok(Some(stored)) => {
                    route.placeholder =
                        route.placeholder.take().or(stored.variable.filter(|name| parse_name(name).is_ok()));
                    route.credential = Some(FoundCredential::Stored { name: name.map(str::to_owned) });
                    return;
                }
                Ok(None) => {}
                Err(error) => return self.findings.note(error),
            }
        }
        let advice = login_advice(url, route.kind);
        let note = match token {
            None => return,
            Some(ProjectToken::Variable(variable)) if user.variable(variable).is_some() => {
                route.credential = Some(FoundCredential::Variable(variable.clone()));
                return;
            }
            Some(ProjectToken::Variable(_)) => Note::NoCredential { url: url.clone(), advice },
            Some(ProjectToken::Literal(file)) => {
                Note::CredentialInProject { origin: (*file).to_owned(), advice }
            }
        };
        // With this key, a later login needs no change of the policy.
        route.credential = Some(FoundCredential::Stored { name: None });
        self.findings.note(note);
    }
}

/// The registry's path, if `path` is like `REGISTRY/@scope/name/-/name-1.0.0.tgz`.
fn npm_index_path(path: &str) -> Option<String> {
    let (parent, _name) = path.rsplit_once("/-/")?.0.rsplit_once('/')?;
    let without_scope = parent.rsplit_once('/').filter(|(_, last)| last.starts_with('@'));
    Some(without_scope.map_or(parent, |(index, _)| index).to_owned())
}

/// Some registries have a token in their path. It must not reach a policy that is committed.
fn before_token(path: &str) -> String {
    path.split('/').take_while(|segment| !is_token(segment)).collect::<Vec<_>>().join("/")
}

/// Random text changes between digits, capitals and small letters much more often than a name does.
fn is_token(segment: &str) -> bool {
    let kinds = segment
        .bytes()
        .filter(u8::is_ascii_alphanumeric)
        .map(|it| (it.is_ascii_digit(), it.is_ascii_uppercase()));
    let kinds = Vec::from_iter(kinds);
    let changes = kinds.windows(2).filter(|pair| pair[0] != pair[1]).count();
    let is_hexadecimal = segment.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    let has_long_word_with_digit = segment
        .split(['-', '_', '.'])
        .any(|word| word.len() >= MIN_TOKEN_LENGTH && word.contains(|it: char| it.is_ascii_digit()));
    kinds.len() >= MIN_TOKEN_LENGTH
        && (is_hexadecimal || has_long_word_with_digit || 3 * changes >= kinds.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_told_from_a_name() {
        for token in [
            "3F2504E0-4F89-11D3-9A0C-0305E82C3301",
            "1aB2cD-eF3gH4iJ5kL6mN",
            "xKqPzRmWbTnVcYdL",
            "abcdefghijklmno7",
        ] {
            assert!(is_token(token), "{token}");
        }
        for name in ["ContosoEngineering", "python-remote-cache-2", "npm_private_packages", "simple"] {
            assert!(!is_token(name), "{name}");
        }
    }
}
