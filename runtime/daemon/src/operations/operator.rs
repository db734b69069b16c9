//! What a person at the portal can do beyond an MCP client: watch sessions, attach, decide and revoke.

use std::sync::Arc;

use airlock_actors::terminal::{Attachment, Seating, Size};
use airlock_actors::{SessionHandle, unblock};
use airlock_proxy::HostPattern;
use serde_json::{Value, json};

use super::terminals::{describe, find, is_unsandboxed, receipt};
use super::tools::{Attach, Decide, OperatorCall, Revoke, Session};
use super::{Action, Denial, Desk, Subject, answer, check_unsandboxed, deny, preview, with};
use crate::access::{Access, Rights};

/// How much of a screen a card shows.
const CARD: Size = Size { cols: 160, rows: 10 };

impl Desk {
    pub(super) async fn judge_operator(
        &self,
        call: OperatorCall,
        access: &Arc<Access>,
        rights: &Rights,
        subject: &mut Subject,
    ) -> Result<Action, Denial> {
        let sessions = self.visible(access, rights).await?;
        let find = |wanted: &str| find(sessions, wanted, subject);
        Ok(match call {
            OperatorCall::Attach(Attach { session, control }) => {
                let session = find(&session)?;
                check_unsandboxed(access, control && is_unsandboxed(&session))?;
                answer(receipt(&session))
            }
            OperatorCall::Policy(Session { session }) => {
                let session = find(&session)?;
                Box::pin(async move { Ok(json!(session.in_force().await?)) })
            }
            OperatorCall::Preview(Session { session }) => {
                let workspace = find(&session)?.workspace();
                Box::pin(unblock(move || preview::read(&workspace)))
            }
            OperatorCall::Decide(_) if rights.member.is_some() => {
                return Err(deny("grant")("only the wing's owners and admins decide on hosts"));
            }
            OperatorCall::Decide(Decide { session, waiting, allow }) => {
                let session = find(&session)?;
                let host = waiting_host(&session, &waiting).map_err(deny("arguments"))?;
                Box::pin(async move { session.decide(host, allow).await.map(|()| receipt(&session)) })
            }
            OperatorCall::Revoke(Revoke { session, keep_running }) => {
                let session = find(&session)?;
                if session.outcome().is_some() {
                    return Err(deny("not-found")("the session has ended already"));
                }
                Box::pin(async move {
                    session.revoke(keep_running).await;
                    Ok(receipt(&session))
                })
            }
        })
    }

    /// Each session, with the end of its screen. Looking is not recorded.
    pub async fn cards(&self) -> Result<Vec<Value>, String> {
        let (access, rights) = self.rights().map_err(|denial| denial.message)?;
        let sessions = self.visible(&access, &rights).await.map_err(|denial| denial.message)?;
        let stamps = self.operations.previews.of(sessions.iter().map(SessionHandle::workspace)).await;
        Ok(unblock(move || sessions.iter().zip(stamps).map(card).collect()).await)
    }

    pub fn is_member(&self) -> Result<bool, String> {
        self.rights().map(|(_, rights)| rights.member.is_some()).map_err(|denial| denial.message)
    }

    /// `id` is the whole of one.
    pub async fn attach(
        &self,
        id: &str,
        seating: Seating,
        size: Size,
    ) -> Result<(SessionHandle, Attachment), String> {
        self.call("terminal_attach", json!({"session": id, "control": seating != Seating::Watch})).await?;
        let mut sessions = self.daemon.sessions().await.into_iter();
        let session =
            sessions.find(|session| session.info().id.as_str() == id).ok_or("the session has ended")?;
        session.attach(seating, size).await.map(|attachment| (session, attachment))
    }

    /// Returns, with the reason, once the access policy no longer allows that.
    pub async fn unseated(&self, session: &SessionHandle, seating: Seating) -> String {
        let runs_commands = seating != Seating::Watch && is_unsandboxed(session);
        loop {
            let reloaded = self.operations.reloaded();
            let check = async {
                let (access, rights) = self.rights()?;
                if rights.member.is_some() {
                    find(
                        self.visible(&access, &rights).await?,
                        session.info().id.as_str(),
                        &mut Subject::default(),
                    )?;
                }
                check_unsandboxed(&access, runs_commands)
            };
            match check.await {
                Ok(()) => reloaded.await,
                Err(denial) => return denial.message,
            }
        }
    }
}

/// The portal opens no host that the session has not asked for.
fn waiting_host(session: &SessionHandle, waiting: &str) -> Result<HostPattern, String> {
    let is_waiting = session.info().waiting.iter().any(|target| target == waiting);
    let (host, _port) = waiting
        .rsplit_once(':')
        .filter(|_| is_waiting)
        .ok_or("that host is not waiting any more; `airlock session allow` opens any host")?;
    host.parse().map_err(|error| format!("{error}"))
}

fn card((session, preview): (&SessionHandle, Option<String>)) -> Value {
    let text = session.console().map(|console| console.text(false)).unwrap_or_default();
    let lines = text.lines().rev().filter(|line| !line.trim().is_empty()).take(CARD.rows.into());
    let mut screen: Vec<String> = lines.map(|line| line.chars().take(CARD.cols.into()).collect()).collect();
    screen.reverse();
    with(describe(session), json!({"screen": screen, "preview": preview}))
}
