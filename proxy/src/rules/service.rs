//! The package registries and git repositories on a route's host, and the requests that each allows.
//!
//! A service gets its credential only for its own requests. Elsewhere on the host, downloads are allowed without one.

use airlock_base::AbsPath;
use hyper::Request;
use hyper::header::{CONTENT_TYPE, UPGRADE};
use serde::{Deserialize, Serialize};

use super::credential::Credential;
use super::path::{NormalizedPath, normalize};
use super::request_rules::{RequestRule, RequestRules};
use crate::push::GitAccess;

/// The endpoints to which npm, pnpm, yarn and bun post the list of installed packages for an audit.
const NPM_AUDIT_PATHS: [&str; 3] =
    ["-/npm/v1/security/advisories/bulk", "-/npm/v1/security/audits", "-/npm/v1/security/audits/quick"];

/// The protocol of a package registry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Registry {
    /// npm, pnpm, yarn and bun.
    Npm,
    /// pip, uv and Poetry.
    Python,
    /// Cargo's sparse index.
    Cargo,
    /// Any server of files, such as a Go proxy or a Maven repository.
    Files,
}

impl Registry {
    /// Every protocol.
    pub const ALL: [Self; 4] = [Self::Npm, Self::Python, Self::Cargo, Self::Files];

    /// The protocol's name in a policy.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Npm => "npm",
            Self::Python => "python",
            Self::Cargo => "cargo",
            Self::Files => "files",
        }
    }

    /// Many registries keep their packages outside the path of their index. These patterns match such packages.
    fn package_paths(self) -> &'static [&'static str] {
        match self {
            Self::Npm => &["/**/*.tgz", "/download/@*/*/*/*"],
            Self::Python => &["/**/*.whl", "/**/*.metadata", "/**/*-*.tar.gz", "/**/*-*.zip"],
            Self::Cargo => &["/**/*.crate", "/**/crates/*/*/download"],
            Self::Files => &[],
        }
    }
}

/// What a service is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ServiceKind {
    /// A package registry, from which a session can only download.
    Registry(Registry),
    /// A git repository.
    Git(GitAccess),
}

/// A registry or a repository at one path of a host.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Service {
    /// The path, percent-encoded, without wildcards and without a final slash.
    pub path: String,
    /// What is at the path.
    pub kind: ServiceKind,
    /// The credential for the service's own requests.
    pub credential: Option<Credential>,
}

/// The services of one route.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Services {
    /// If this is empty, only the route's own rules apply.
    pub entries: Vec<Service>,
    /// The workspace's repositories, whose commits show whether a push forces.
    pub git_dirs: Vec<AbsPath>,
}

/// Why a route with services refuses a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum ServiceRefusal {
    #[error("this host is download-only in the sandbox; ask the user to publish or upload from outside")]
    DownloadOnly,
    #[error("pushing to this repository is not allowed; ask the user for a route to it with `git: push`")]
    Push,
}

/// How an allowed request is forwarded.
pub struct Admission<'a> {
    /// The path that was checked.
    pub path: String,
    pub credentials: &'a [Credential],
    /// Set if the body is a push, whose commands must still be checked.
    pub push: Option<GitAccess>,
}

/// A step of git's HTTP protocol.
#[derive(Clone, Copy, PartialEq, Eq)]
enum GitStep {
    Fetch,
    ListRefsForPush,
    Push,
}

/// A request whose path has been normalized.
struct Checked<'a> {
    method: &'a str,
    path: NormalizedPath,
}

impl Checked<'_> {
    fn matches(&self, method: &str, pattern: &str) -> bool {
        RequestRule::new(method, pattern).is_ok_and(|rule| rule.allows(self.method, &self.path))
    }
}

impl Services {
    /// Decides on a request. `rules` and `credentials` are those of the route's whole host. Returns `Ok(None)` if
    /// servers could disagree about where the path leads.
    pub(crate) fn admit<'a, B>(
        &'a self,
        request: &Request<B>,
        rules: &RequestRules,
        credentials: &'a [Credential],
    ) -> Result<Option<Admission<'a>>, ServiceRefusal> {
        let Some(path) = normalize(request.uri().path()) else { return Ok(None) };
        let checked = Checked { method: request.method().as_str(), path };
        let is_allowed_on_host = rules.allows(checked.method, &checked.path);
        let step = git_step(request, &checked);
        // A WebSocket starts as a `GET`, and can upload.
        let is_download = (checked.matches("GET", "/**") && !request.headers().contains_key(UPGRADE))
            || step.is_some_and(|(step, _)| step == GitStep::Fetch);
        let service = match step {
            Some((_, endpoint)) => self.repository_for(&checked, endpoint),
            None if request.headers().contains_key(UPGRADE) => None,
            None => self.registry_for(&checked),
        };
        let access = match service.map(|service| service.kind) {
            Some(ServiceKind::Git(access)) => access,
            _ => GitAccess { push: is_allowed_on_host, ..GitAccess::default() },
        };
        if step.is_some_and(|(step, _)| step != GitStep::Fetch) && !access.push {
            return Err(ServiceRefusal::Push);
        }
        let is_allowed = service.is_some() || is_allowed_on_host || is_download;
        if !is_allowed || rules.denies(checked.method, &checked.path) {
            return Err(ServiceRefusal::DownloadOnly);
        }
        let credentials = match service.and_then(|service| service.credential.as_ref()) {
            Some(credential) => std::slice::from_ref(credential),
            None if is_allowed_on_host => credentials,
            None => &[],
        };
        let push = step.is_some_and(|(step, _)| step == GitStep::Push).then_some(access);
        Ok(Some(Admission { path: checked.path.path, credentials, push }))
    }

    /// Servers accept a repository's name with and without `.git`.
    fn repository_for(&self, request: &Checked<'_>, endpoint: &str) -> Option<&Service> {
        self.entries.iter().find(|service| {
            let name = service.path.strip_suffix(".git").unwrap_or(&service.path);
            matches!(service.kind, ServiceKind::Git(_))
                && ["", ".git"]
                    .iter()
                    .any(|suffix| request.matches("*", &format!("{name}{suffix}/{endpoint}")))
        })
    }

    /// The registry with the longest path that contains the request. For a package outside all of those paths, the
    /// registry of that kind whose path shares the most segments with the request.
    fn registry_for(&self, request: &Checked<'_>) -> Option<&Service> {
        let candidates = self.entries.iter().filter_map(|service| {
            let ServiceKind::Registry(registry) = service.kind else { return None };
            let is_audit = |audit| request.matches("POST", &format!("{}/{audit}", service.path));
            let is_within = request.matches("GET", &format!("{}/**", service.path))
                || (registry == Registry::Npm && NPM_AUDIT_PATHS.into_iter().any(is_audit));
            let is_package = registry.package_paths().iter().any(|pattern| request.matches("GET", pattern));
            let segments = service.path.split('/').zip(request.path.path.split('/'));
            let shared = segments.take_while(|(ours, theirs)| ours == theirs).count();
            (is_within || is_package).then_some(((is_within, shared), service))
        });
        candidates.max_by_key(|(rank, _)| *rank).map(|(_, service)| service)
    }
}

/// The step of git's protocol that `request` is, with the end of its path. Anything that a server might take for a
/// push counts as one, and a fetch must be spelled exactly.
fn git_step<B>(request: &Request<B>, checked: &Checked<'_>) -> Option<(GitStep, &'static str)> {
    let names_push = |segment: &Vec<u8>| segment.to_ascii_lowercase().starts_with(b"git-receive-pack");
    if checked.path.lax_segments.last().is_some_and(names_push) && !checked.matches("GET", "/**") {
        return Some((GitStep::Push, "git-receive-pack"));
    }
    let is_fetch_body = request
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind == "application/x-git-upload-pack-request");
    let lists_refs = checked.matches("GET", "/**/info/refs") && !request.headers().contains_key(UPGRADE);
    match request.uri().query() {
        None if is_fetch_body && checked.matches("POST", "/**/git-upload-pack") => {
            Some((GitStep::Fetch, "git-upload-pack"))
        }
        Some("service=git-upload-pack") if lists_refs => Some((GitStep::Fetch, "info/refs")),
        Some("service=git-receive-pack") if lists_refs => Some((GitStep::ListRefsForPush, "info/refs")),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The name of the secret that `request` gets, followed by `+` if it is checked as a push.
    fn decide(request: &str) -> Result<String, ServiceRefusal> {
        let service = |path: &str, kind, secret: &str| Service {
            path: path.to_owned(),
            kind,
            credential: Some(Credential::Placeholder {
                secret: secret.to_owned(),
                placeholder: String::new(),
            }),
        };
        let entries = vec![
            service("/a/npm", ServiceKind::Registry(Registry::Npm), "a"),
            service("/b/npm", ServiceKind::Registry(Registry::Npm), "b"),
            service(
                "/team/app.git",
                ServiceKind::Git(GitAccess { push: true, ..GitAccess::default() }),
                "app",
            ),
            service("/team/lib", ServiceKind::Git(GitAccess::default()), "lib"),
        ];
        let services = Services { entries, git_dirs: Vec::new() };
        let (method, uri) = request.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(uri);
        let request = request.header(CONTENT_TYPE, "application/x-git-upload-pack-request").body(()).unwrap();
        let nothing = RequestRules { allow: Some(Vec::new()), deny: Vec::new() };
        let admission = services.admit(&request, &nothing, &[])?.unwrap();
        let secret = admission.credentials.first().map_or("", Credential::secret);
        Ok(format!("{secret}{}", if admission.push.is_some() { "+" } else { "" }))
    }

    #[test]
    fn a_credential_goes_only_with_the_requests_of_its_own_service() {
        for (request, expected) in [
            ("GET /a/npm/@scope%2fname", "a"),
            ("HEAD /b/npm/name", "b"),
            ("POST /a/npm/-/npm/v1/security/advisories/bulk", "a"),
            ("GET /a/files/name-1.tgz", "a"),
            ("GET /b/files/name-1.tgz", "b"),
            ("GET /a/npm/../../user", ""),
            ("GET /a/npmx", ""),
            ("GET /user;.tgz", ""),
            ("GET /team/app/info/refs?service=git-receive-pack", "app"),
            ("POST /team/app.git/git-receive-pack", "app+"),
            ("POST /team/lib.git/git-upload-pack", "lib"),
            ("GET /team/app/settings", ""),
            ("POST /other/repo/git-upload-pack", ""),
        ] {
            assert_eq!(decide(request).as_deref(), Ok(expected), "{request}");
        }
    }

    #[test]
    fn uploads_and_pushes_to_other_repositories_are_refused() {
        for request in [
            "PUT /a/npm/name",
            "POST /a/npm/-/npm/v1/tokens",
            "DELETE /a/files/name-1.tgz",
            "POST /team/lib/git-upload-pack?service=git-receive-pack",
        ] {
            assert_eq!(decide(request), Err(ServiceRefusal::DownloadOnly), "{request}");
        }
        for request in [
            "GET /team/lib/info/refs?service=git-receive-pack",
            "POST /team/lib/git-receive-pack",
            "POST /team/app/GIT-RECEIVE-PACK",
            "POST /team/app/x/git-receive-pack",
        ] {
            assert_eq!(decide(request), Err(ServiceRefusal::Push), "{request}");
        }
    }
}
