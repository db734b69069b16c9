//! The operations with which an operator changes what a running session may access.

use airlock_policy::reload::NEEDS_RESTART;
use airlock_policy::spec::{Grant, PathGrant, Reload};
use airlock_proxy::{Attendance, Host, HostPattern};
use airlock_sandbox::{Access, Backend, GrantError};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::error::SessionError;
use super::handle::SessionHandle;
use super::message::SessionMessage;
use super::policy::{PolicySnapshot, allows_connection, can_open};
use crate::async_io::unblock;
use crate::audit::Event;
use crate::sandbox::path_grants::{PathGrantError, PathGrantsMessage, check_without_planner};
use crate::sandbox::requests::{Answer, RequestList};
use crate::secrets::fetch_all;

const FIXED_BY_BACKEND: &str = "this backend fixes that when the session starts";

/// When a grant takes effect.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum GrantEffect {
    /// The session has the access.
    Now,
    /// The session could read the path anyway. A rule would only make it read-only, so none may be kept or saved.
    Needless,
    /// The session gets the access when it is restarted, for this reason.
    AfterRestart(String),
}

/// What a reload that has taken effect tells the user.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReloadReport {
    /// Notes, such as about a path that needs a restart or does not exist.
    pub notes: Vec<String>,
    /// For each new path that the session was refused, the cause.
    pub refused_paths: Vec<String>,
}

impl SessionHandle {
    /// Counts as a person who can answer the session's requests, until the result is dropped.
    pub fn attend(&self) -> Attendance {
        self.network.attend()
    }

    /// The session's requests, as they change.
    pub fn requests(&self) -> watch::Receiver<RequestList> {
        self.published.requests.subscribe()
    }

    /// Gives the session access until it ends, regardless of the policy.
    pub async fn allow(&self, grant: Grant) -> Result<GrantEffect, SessionError> {
        let _change = self.published.policy_change.lock().await;
        let effect = match (&grant, grant.path_rule()) {
            (Grant::Host(host), _) => {
                self.ask(|reply| SessionMessage::AllowHost(host.clone(), reply)).await??;
                GrantEffect::Now
            }
            (_, Some(rule)) => match self.grant_path(PathGrant { rule, restrictions: Vec::new() }).await? {
                GrantEffect::Needless if self.granted().contains(&grant) => GrantEffect::Now,
                effect => effect,
            },
            _ if can_open(&grant, self.ask(SessionMessage::Backend).await?) => {
                self.ask(|reply| SessionMessage::OpenPort(grant.clone(), reply)).await??;
                GrantEffect::Now
            }
            _ => GrantEffect::AfterRestart(FIXED_BY_BACKEND.to_owned()),
        };
        let mut answer = Answer::Allowed;
        if matches!(effect, GrantEffect::AfterRestart(_)) {
            let event = Event::SessionGrant { kind: grant.kind(), value: grant.value() };
            self.audit.record(event).await.map_err(SessionError::Audit)?;
            answer = Answer::AllowedAfterRestart;
        }
        self.published.requests.settle(answer, |requested| covers(&grant, requested));
        let mut granted = self.published.granted.lock();
        if !matches!(grant, Grant::Host(_)) && effect != GrantEffect::Needless && !granted.contains(&grant) {
            granted.push(grant);
        }
        Ok(effect)
    }

    /// Allows the connections that wait for `host`, or else the next connection to it.
    pub async fn allow_once(&self, host: &Host) -> Result<(), SessionError> {
        let event = Event::SessionGrant { kind: "once", value: host.to_string() };
        self.audit.record(event).await.map_err(SessionError::Audit)?;
        // The request goes first, so that a later connection makes a new one.
        let request = Grant::Host(HostPattern::Exact(host.clone()));
        self.published.requests.settle(Answer::Allowed, |requested| *requested == request);
        self.network.allow_once(host);
        Ok(())
    }

    /// Blocks a host from now on, regardless of the policy. For a path or a port, it only declines the request.
    pub async fn deny(&self, grant: Grant) -> Result<(), SessionError> {
        let decline =
            || self.published.requests.settle(Answer::Denied, |requested| covers(&grant, requested));
        if let Grant::Host(host) = &grant {
            let record = self.ask(|reply| SessionMessage::DenyHost(host.clone(), reply)).await??;
            decline();
            return record.await.map_err(SessionError::DenialNotRecorded);
        }
        if decline() == 0 {
            return Err(SessionError::NotRequested(grant));
        }
        let event = Event::SessionDecline { kind: grant.kind(), value: grant.value() };
        self.audit.record_after(event).await.map_err(SessionError::DenialNotRecorded)
    }

    /// The encoded reload state (where the session's policy came from) of the launch or of the last reload.
    pub async fn reload_state(&self) -> Result<Vec<u8>, SessionError> {
        self.ask(SessionMessage::ReloadState).await
    }

    /// The paths and the ports that an operator has granted.
    pub fn granted(&self) -> Vec<Grant> {
        self.published.granted.lock().clone()
    }

    /// What the session may access now.
    pub async fn policy_snapshot(&self) -> Result<PolicySnapshot, SessionError> {
        self.ask(SessionMessage::PolicySnapshot).await
    }

    /// Replaces the session's network rules, tools and secrets. After an error, none of them has changed. Then grants
    /// the new paths.
    pub async fn reload(&self, mut reload: Box<Reload>) -> Result<ReloadReport, SessionError> {
        let _change = self.published.policy_change.lock().await;
        let paths = std::mem::take(&mut reload.paths);
        let mut prepared = self.ask(|reply| SessionMessage::PrepareReload(reload, reply)).await??;
        let fetch = fetch_all(std::mem::take(&mut prepared.sources), &self.audit.patterns);
        let secrets =
            self.node().authority().run_until_cancelled(fetch).await.ok_or(SessionError::Revoked)??;
        let commit = |reply| SessionMessage::CommitReload(Box::new(prepared), secrets, reply);
        let mut report = ReloadReport { notes: self.ask(commit).await??, refused_paths: Vec::new() };
        let (requests, rules) = (&self.published.requests, self.network.current());
        requests.settle(Answer::Allowed, |requested| allows_connection(requested, &rules));
        for path in paths {
            let grant = grant_of(&path);
            match self.grant_path(path).await {
                Ok(GrantEffect::Now | GrantEffect::Needless) => {
                    _ = requests.settle(Answer::Allowed, |requested| covers(&grant, requested))
                }
                Ok(GrantEffect::AfterRestart(why)) => {
                    report.notes.push(format!("{NEEDS_RESTART}: {grant}, as {why}"))
                }
                // A launch also accepts a rule for a path that does not exist.
                Err(SessionError::Path(PathGrantError::Plan(error @ GrantError::Absent(_)))) => {
                    report.notes.push(format!("skipped {grant}: {error}"))
                }
                Err(error) => report.refused_paths.push(format!("refused {grant}: {error}")),
            }
        }
        Ok(report)
    }

    /// The caller must have locked `policy_change`.
    async fn grant_path(&self, path: PathGrant) -> Result<GrantEffect, SessionError> {
        let grant = grant_of(&path);
        let unchanged =
            if matches!(grant, Grant::Read(_)) { GrantEffect::Needless } else { GrantEffect::Now };
        // The answer comes after the launch, so `path_grants` is final by then.
        if self.ask(SessionMessage::Backend).await? == Backend::None {
            return Ok(unchanged);
        }
        let Some(actor) = self.published.path_grants.get() else {
            let view = self.ask(SessionMessage::View).await?;
            let has_access = unblock(move || check_without_planner(&path, &view)).await?;
            return Ok(if has_access {
                unchanged
            } else {
                GrantEffect::AfterRestart(FIXED_BY_BACKEND.to_owned())
            });
        };
        let prepared = actor.ask(|reply| PathGrantsMessage::Prepare(path, reply)).await;
        let prepared = match prepared.map_err(|_| SessionError::Ended)? {
            Ok(Some(prepared)) => prepared,
            Ok(None) => return Ok(unchanged),
            Err(PathGrantError::Plan(GrantError::NeedsRestart(why))) => {
                return Ok(GrantEffect::AfterRestart(why.to_string()));
            }
            Err(error) => return Err(error.into()),
        };
        let view = Box::new(prepared.view().clone());
        let previous_view = self.ask(|reply| SessionMessage::WidenView(view, grant, reply)).await??;
        let applied = actor.ask(|reply| PathGrantsMessage::Apply(prepared, reply)).await;
        if let Err(error) = applied.map_err(|_| SessionError::Ended)? {
            self.actor.tell(SessionMessage::RestoreView(previous_view)).map_err(|_| SessionError::Ended)?;
            return Err(error.into());
        }
        Ok(GrantEffect::Now)
    }
}

fn grant_of(PathGrant { rule, .. }: &PathGrant) -> Grant {
    let path = rule.path.clone();
    if rule.access == Access::ReadWrite { Grant::Write(path) } else { Grant::Read(path) }
}

/// Whether an answer about `grant` also answers `requested`. A granted folder can still have hidden paths, so a request
/// to read one of those stays open.
fn covers(grant: &Grant, requested: &Grant) -> bool {
    match (grant, requested) {
        (Grant::Host(pattern), Grant::Host(HostPattern::Exact(host))) => pattern.covers(host),
        (Grant::Write(folder), Grant::Write(path)) => path.is_within(folder),
        (Grant::Write(folder), Grant::Read(path)) => path == folder,
        _ => grant == requested,
    }
}
