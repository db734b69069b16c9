//! Carries over the settings of sandbox-runtime, Claude Code's sandbox, fence and nono, and names the rest.

mod files;
mod formats;
mod paths;

use std::path::PathBuf;

use airlock_policy::language::{parse_domain, parse_port};
use airlock_proxy::{Host, HostPattern};
use airlock_sandbox::Access;

use self::files::SettingsFile;
use self::formats::{Meaning, Setting};
use self::paths::{ImportedPath, PathSyntax};
use super::findings::Findings;
use super::note::{Note, Omission};
use super::project::Project;
use crate::error::Error;

/// What any of the imported files denies.
struct Denied {
    hosts: Vec<HostPattern>,
    /// The hidden paths in the project.
    project_paths: Vec<ImportedPath>,
}

/// Imports `named`, or if that is empty, the files in the usual places.
pub fn find(project: &Project<'_>, named: &[PathBuf], findings: &mut Findings) -> Result<(), Error> {
    let files = if named.is_empty() {
        files::find(project.context, findings)?
    } else {
        files::read_named(project.context, named)?
    };
    let settings = files.iter().map(|file| formats::settings(file.format, &file.document));
    let settings: Vec<Vec<Setting>> = settings.collect();
    // A host that one file denies must not be allowed because of another.
    let denials = settings.iter().flatten().filter(|setting| setting.meaning == Meaning::DenyHost);
    let hosts = denials.filter_map(|setting| parse_host(&setting.value).map(|(host, _)| host)).collect();
    let mut denied = Denied { hosts, project_paths: Vec::new() };
    for (file, setting) in
        files.iter().zip(&settings).flat_map(|(file, all)| all.iter().map(move |it| (file, it)))
    {
        // A path that cannot be resolved gets its note below.
        if let Meaning::Path(Access::Deny, syntax) = setting.meaning
            && let Ok(path) = paths::resolve(&setting.value, syntax, file, project.context)
            && path.is_in_project(project.context)
        {
            denied.project_paths.push(path);
        }
    }

    for (file, settings) in files.iter().zip(settings) {
        findings.note(Note::Imported(file.name.clone()));
        for setting in settings {
            if let Err(reason) = import(project, file, &setting, &denied, findings) {
                findings.notes.push(Note::NotImported {
                    file: file.name.clone(),
                    setting: setting.to_string(),
                    reason,
                });
            }
        }
    }
    if findings.is_strict {
        findings.note(Note::Strict);
    }
    for route in std::mem::take(&mut findings.routes) {
        if denied.hosts.iter().any(|pattern| pattern.covers(&route.url.target.host)) {
            findings.note(Note::DeniedRoute(route.url));
        } else {
            findings.routes.push(route);
        }
    }
    Ok(())
}

fn import(
    project: &Project<'_>,
    file: &SettingsFile,
    setting: &Setting,
    denied: &Denied,
    findings: &mut Findings,
) -> Result<(), Omission> {
    let origin = file.format.name();
    match setting.meaning {
        Meaning::AllowHost => add_host(&setting.value, &denied.hosts, origin, findings)?,
        Meaning::DenyHost => return Err(Omission::DeniedHost),
        Meaning::LocalPort => {
            findings.add_local_port(parse_port(&setting.value).map_err(|_| Omission::Invalid)?, origin)
        }
        Meaning::Path(access, syntax) => {
            let path = paths::resolve(&setting.value, syntax, file, project.context)?;
            let is_exception = access == Access::ReadOnly
                && denied.project_paths.iter().any(|folder| path.is_beneath(folder));
            if access == Access::Deny && path.covers_home(project.context) {
                findings.is_strict = true;
            } else if access == Access::ReadWrite
                && syntax != PathSyntax::ClaudeRule
                && path.is_in_project(project.context)
            {
                return Err(Omission::PartOfProject);
            } else if let Some(rule) = path.rule(access, is_exception, project.context)?
                && findings.fs.iter().all(|(existing, _)| *existing != rule)
            {
                findings.fs.push((rule, origin.to_owned()));
            }
        }
        Meaning::HideHome => findings.is_strict = true,
        Meaning::Ignored => {}
        Meaning::Omitted(reason) => return Err(reason),
    }
    Ok(())
}

fn add_host(
    text: &str,
    denied: &[HostPattern],
    origin: &str,
    findings: &mut Findings,
) -> Result<(), Omission> {
    let (pattern, port) = parse_host(text).ok_or(Omission::Invalid)?;
    let is_localhost = matches!(&pattern, HostPattern::Exact(host) if host.is_localhost());
    match port {
        Some(port) if is_localhost => findings.add_local_port(port, origin),
        Some(_) => return Err(Omission::PartOfHost),
        None if is_localhost => return Err(Omission::WholeLoopback),
        None if denied.iter().any(|other| overlap(&pattern, other)) => return Err(Omission::CoversDenied),
        None if findings.domains.iter().any(|(existing, _)| *existing == pattern) => {}
        None => findings.domains.push((pattern, origin.to_owned())),
    }
    Ok(())
}

/// Parses a host pattern that may be followed by a port.
fn parse_host(text: &str) -> Option<(HostPattern, Option<u16>)> {
    if let Ok(pattern) = parse_domain(text) {
        return Some((pattern, None));
    }
    let (host, port) = text.rsplit_once(':')?;
    Some((parse_domain(host).ok()?, Some(parse_port(port).ok()?)))
}

/// Whether some host matches both patterns.
fn overlap(first: &HostPattern, second: &HostPattern) -> bool {
    let covers_example_of = |pattern: &HostPattern, other: &HostPattern| {
        let example = other.to_string().replace('*', "x");
        example.split('/').next().unwrap_or_default().parse::<Host>().is_ok_and(|host| pattern.covers(&host))
    };
    covers_example_of(first, second) || covers_example_of(second, first)
}
