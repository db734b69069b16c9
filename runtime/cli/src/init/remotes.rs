//! Routes for the repository's git remotes.

use std::io;

use airlock_base::git::{GitProcess, git};
use airlock_policy::credentials::{UserSettings, login_advice, parse_git_config};
use airlock_policy::git::Repository;
use airlock_policy::language::ServiceUrl;
use airlock_proxy::{GitAccess, ServiceKind};
use url::Url;

use super::findings::{Findings, FoundCredential, FoundRoute};
use super::note::Note;
use super::project::Project;
use crate::git_ssh::{Destination, parse_target};

const ORIGIN: &str = "git remote";
/// Each remote can need a run of `ssh` or of a credential helper.
const MAX_REMOTES: usize = 20;

type Config = Vec<(String, String)>;

/// Only the remote to which the user pushes by default gets a route that allows pushing.
pub fn find(project: &Project<'_>, findings: &mut Findings) {
    let own_config = match read_repository_config(project) {
        Ok(config) => config,
        Err(error) => return findings.note(Note::Remotes(error)),
    };
    let mut names: Vec<&str> =
        own_config.iter().filter_map(|(key, _)| key.strip_prefix("remote.")?.strip_suffix(".url")).collect();
    names.dedup();
    if names.is_empty() {
        return;
    }
    let user_config = project.settings.git_config().unwrap_or_else(|error| {
        findings.note(error);
        &[]
    });
    let config: Config = [user_config, &own_config].concat();
    let candidates = values(&config, "remote.pushdefault").into_iter().rev().chain(["origin"]);
    let main = candidates.chain(names.first().copied()).find(|name| names.contains(name));
    names.sort_by_key(|name| Some(*name) != main);

    for name in names.into_iter().take(MAX_REMOTES) {
        let urls = values(&config, &format!("remote.{name}.url"));
        let fetch_url = |url: &str| rewrite(&config, url, ".insteadof").unwrap_or_else(|| url.to_owned());
        if Some(name) == main {
            let mut push_urls =
                Vec::from_iter(values(&config, &format!("remote.{name}.pushurl")).into_iter().map(fetch_url));
            if push_urls.is_empty() {
                push_urls
                    .extend(urls.iter().map(|url| {
                        rewrite(&config, url, ".pushinsteadof").unwrap_or_else(|| fetch_url(url))
                    }));
            }
            for url in push_urls.iter().take(MAX_REMOTES) {
                add_remote(project, findings, url, GitAccess { push: true, ..GitAccess::default() }, ORIGIN);
            }
        }
        if let Some(url) = urls.first() {
            add_remote(project, findings, &fetch_url(url), GitAccess::default(), ORIGIN);
        }
    }
}

fn read_repository_config(project: &Project<'_>) -> io::Result<Config> {
    let repository = Repository::find(&project.context.workspace, &project.context.home);
    let Some(git_dir) = repository.and_then(|repository| repository.common_dir) else {
        return Ok(Config::new());
    };
    let file = git_dir.join("config");
    if !file.is_file() {
        return Ok(Config::new());
    }
    let output = GitProcess::output(git(&git_dir)?.args(["config", "--list", "-z", "--file"]).arg(&*file))?;
    Ok(parse_git_config(&String::from_utf8_lossy(&output)).collect())
}

fn values<'a>(config: &'a Config, key: &str) -> Vec<&'a str> {
    config.iter().filter(|(other, _)| other == key).map(|(_, value)| value.as_str()).collect()
}

/// Applies the longest of the `url.BASE.insteadOf` settings that match. `suffix` is the end of their keys.
fn rewrite(config: &Config, url: &str, suffix: &str) -> Option<String> {
    let matches = config.iter().filter_map(|(key, prefix)| {
        Some((key.strip_prefix("url.")?.strip_suffix(suffix)?, url.strip_prefix(prefix.as_str())?))
    });
    matches.min_by_key(|(_, rest)| rest.len()).map(|(base, rest)| format!("{base}{rest}"))
}

/// Adds a route for a repository, which may be spelled in any of git's ways. A local path needs none.
pub fn add_remote(
    project: &Project<'_>,
    findings: &mut Findings,
    remote: &str,
    access: GitAccess,
    origin: &str,
) {
    let kind = ServiceKind::Git(access);
    let (destination, path) = match remote.split_once(':') {
        None | Some(("file", _)) => return,
        Some((before, _)) if before.contains('/') => return,
        Some((_, rest)) if rest.starts_with("//") => match Url::parse(remote) {
            Ok(url) if ["ssh", "git+ssh", "ssh+git"].contains(&url.scheme()) => {
                let login = format!("{}@{}", url.username(), url.host_str().unwrap_or_default());
                (Destination::new(login.trim_start_matches('@'), url.port()), url.path().to_owned())
            }
            Ok(url) => return add_http_remote(findings, &url, kind, origin),
            Err(_) => return findings.note(Note::UnusableUrl(origin.to_owned())),
        },
        // The scp-like syntax, USER@HOST:PATH.
        Some((login, path)) => (Destination::new(login, None), path.to_owned()),
    };
    let Some(destination) = destination else { return findings.note(Note::UnusableUrl(origin.to_owned())) };
    match resolve_ssh(project, findings, &destination, &path, origin) {
        Ok(url) if findings.wants_route(&url, origin) => {
            findings.add_route(FoundRoute::new(url, kind, origin))
        }
        Ok(_) => {}
        Err(note) => findings.note(note),
    }
}

/// The route's credential is provisional until [`check_credentials`] has run.
fn add_http_remote(findings: &mut Findings, remote: &Url, kind: ServiceKind, origin: &str) {
    let Ok(url) = ServiceUrl::from_url(remote) else {
        return findings.note(Note::UnusableUrl(origin.to_owned()));
    };
    if !findings.wants_route(&url, origin) {
        return;
    }
    // A dependency gets a credential only on the server that the project itself is on.
    let is_own_server = origin == ORIGIN
        || findings.routes.iter().any(|route| route.origin == ORIGIN && route.url.has_origin_of(&url));
    findings.add_route(FoundRoute {
        credential: (is_own_server && url.is_confidential())
            .then_some(FoundCredential::Stored { name: None }),
        has_password_in_url: remote.password().is_some(),
        ..FoundRoute::new(url, kind, origin)
    });
}

/// Removes `credential: stored` from each git route that cannot use it. This runs the user's credential helpers, and
/// some of those contact the route's host.
pub fn check_credentials(settings: &UserSettings<'_>, findings: &mut Findings) {
    let mut notes = Vec::new();
    for FoundRoute { url, kind, credential, has_password_in_url, .. } in &mut findings.routes {
        let (ServiceKind::Git(access), Some(_)) = (*kind, &credential) else { continue };
        match settings.credential(url, *kind, None) {
            Ok(Some(_)) => {}
            Ok(None) if access == GitAccess::default() => *credential = None,
            // The route keeps the key, so that a later login needs no change of the policy.
            Ok(None) => {
                let advice = login_advice(url, *kind);
                notes.push(if *has_password_in_url {
                    Note::CredentialInProject { origin: ".git/config".to_owned(), advice }
                } else {
                    Note::NoCredential { url: url.clone(), advice }
                });
            }
            Err(error) => {
                *credential = None;
                notes.push(error.into());
            }
        }
    }
    notes.into_iter().for_each(|note| findings.note(note));
}

/// Asks `ssh` for the real host and port, because the policy must work for people with other aliases.
fn resolve_ssh(
    project: &Project<'_>,
    findings: &mut Findings,
    destination: &Destination,
    path: &str,
    origin: &str,
) -> Result<ServiceUrl, Note> {
    let unknown = || Note::UnknownSshHost(format!("{}:{path}", destination.host));
    project.settings.check_not_writable(&project.context.home.join(".ssh/config"))?;
    let mut ssh = project.settings.command("ssh").ok_or_else(unknown)?;
    destination.add_to(ssh.arg("-G"), &project.context.home);
    let settings = UserSettings::output(&mut ssh, "ssh -G", "")?.ok_or_else(unknown)?;
    let target = parse_target(&settings).ok_or_else(unknown)?;
    // A name without a dot that ssh leaves as it is is an alias that this machine lacks.
    let host = target.host.to_string();
    if !host.contains(['.', ':'])
        && !target.host.is_localhost()
        && host.eq_ignore_ascii_case(&destination.host)
    {
        return Err(unknown());
    }
    if settings.lines().any(|line| line.starts_with("proxyjump ") || line.starts_with("proxycommand ")) {
        findings.note(Note::SshProxy(target.host.clone()));
    }
    let url = format!("ssh://{target}/{path}").parse().ok().filter(|url: &ServiceUrl| !url.path.is_empty());
    url.ok_or_else(|| Note::UnusableUrl(origin.to_owned()))
}
