//! The tools for sessions with a terminal.

use std::sync::Arc;

use airlock_actors::terminal::{Condition, Size};
use airlock_actors::{SessionHandle, SessionInfo, unblock};
use airlock_control::order::ModelTerminal;
use airlock_control::session_match;
use airlock_policy::profile::Profile;
use airlock_policy::spec::Tie;
use airlock_sandbox::Backend;
use serde_json::{Value, json};

use super::launch::Wish;
use super::shared::Granted;
use super::tools::{
    Name, Read, Rename, Seconds, Send, Session, Start, StartAgent, TerminalCall, Wait, wait_time,
};
use super::{Action, Denial, Desk, Subject, answer, check_unsandboxed, deny, with};
use crate::access::{Access, Grant, Rights};

/// Wide enough that a model seldom reads a line in two.
const SIZE: Size = Size { cols: 120, rows: 40 };
const USUAL_LINES: usize = 200;

impl Desk {
    /// The sessions that the caller may know of.
    pub(super) async fn visible(
        &self,
        access: &Arc<Access>,
        rights: &Rights,
    ) -> Result<Vec<SessionHandle>, Denial> {
        let mut sessions = self.daemon.sessions_with_ended().await;
        // A client's session without a terminal is a turn of a run, and has tools and grants of its own.
        let is_visible = |info: SessionInfo| match (self.is_operator(), info.owner == rights.principal.owner)
        {
            (true, is_own) => is_own || rights.member.is_none(),
            (false, is_own) => is_own && (info.client.is_none() || info.terminal.is_some()),
        };
        sessions.retain(|session| is_visible(session.info()));
        let Some(member) = rights.member.clone() else { return Ok(sessions) };
        let (desk, access) = (self.clone(), access.clone());
        unblock(move || {
            let host = desk.caller.setting(&desk.operations.state).map_err(deny("policy"))?;
            let granted = Granted::new(&access.wing, &host).map_err(deny("path"))?;
            sessions.retain(|session| granted.root_for(session.launch_workspace(), &member).is_some());
            Ok(sessions)
        })
        .await
    }

    pub(super) async fn judge_terminal(
        &self,
        call: TerminalCall,
        access: Arc<Access>,
        rights: Rights,
        subject: &mut Subject,
    ) -> Result<Action, Denial> {
        let (desk, visible) = (self.clone(), self.visible(&access, &rights).await?);
        let mut find = |wanted: &str| find(visible.clone(), wanted, subject);
        let wish = |cwd, agent, timeout| Wish { cwd, agent, tie: Tie::Detached, timeout };
        Ok(match call {
            TerminalCall::List => answer(json!({"sessions": Value::from_iter(visible.iter().map(describe))})),
            TerminalCall::Start(Start { command, cwd, name, timeout_seconds }) => {
                self.start_terminal(
                    access,
                    rights,
                    (wish(cwd, None, timeout_seconds), command, name),
                    subject,
                )
                .await?
            }
            TerminalCall::StartAgent(StartAgent { agent, args, cwd, name, timeout_seconds }) => {
                self.start_terminal(
                    access,
                    rights,
                    (wish(cwd, Some(agent), timeout_seconds), args, name),
                    subject,
                )
                .await?
            }
            TerminalCall::Read(Read { session, lines }) => {
                let session = find(&session)?;
                Box::pin(async move {
                    let text = session.console()?.text(true);
                    let skipped = text.lines().count().saturating_sub(lines.unwrap_or(USUAL_LINES));
                    let text = text.lines().skip(skipped).collect::<Vec<_>>().join("\n");
                    Ok(with(describe(&session), json!({"text": text, "earlier_lines": skipped})))
                })
            }
            TerminalCall::Wait(Wait { session, contains, idle_seconds, timeout_seconds }) => {
                let (session, condition) =
                    (find(&session)?, Condition { contains, idle: idle_seconds.map(|Seconds(time)| time) });
                Box::pin(async move {
                    let waiting = session.wait(&condition, Some(wait_time(timeout_seconds)));
                    let result =
                        desk.while_allowed(Grant::TerminalRead, &rights.principal.owner, waiting).await??;
                    let text = session.console().ok().map(|console| console.text(false));
                    Ok(with(describe(&session), json!({"result": result, "text": text})))
                })
            }
            TerminalCall::Send(Send { session, text, enter }) => {
                let session = find(&session)?;
                // Typing there is running a command there.
                check_unsandboxed(&access, is_unsandboxed(&session))?;
                Box::pin(
                    async move { session.send(text.as_bytes(), enter).await.map(|()| receipt(&session)) },
                )
            }
            TerminalCall::Rename(Rename { session, name: Name(name) }) => {
                let session = find(&session)?;
                Box::pin(async move {
                    desk.daemon
                        .rename(&session, name)
                        .await
                        .map(|()| receipt(&session))
                        .map_err(|error| error.to_string())
                })
            }
            TerminalCall::Stop(Session { session }) => {
                let session = find(&session)?;
                Box::pin(async move {
                    let outcome = session.kill().await;
                    Ok(with(receipt(&session), json!({"status": outcome.status, "notes": outcome.notes})))
                })
            }
        })
    }

    async fn start_terminal(
        &self,
        access: Arc<Access>,
        rights: Rights,
        (wish, words, name): (Wish, Vec<String>, Option<Name>),
        subject: &mut Subject,
    ) -> Result<Action, Denial> {
        let command = |agent: Option<&Profile>| {
            let argv: Vec<String> = agent.map(|agent| agent.name.clone()).into_iter().chain(words).collect();
            let is_command = argv.first().is_some_and(|program| !program.is_empty())
                && !argv.iter().any(|word| word.contains('\0'));
            is_command
                .then_some(argv)
                .ok_or_else(|| "a command needs a program, and cannot hold a NUL".to_owned())
        };
        let (mut order, _) = self.order(access, &rights, wish, command, subject).await?;
        order.spec.name = name.map(|Name(name)| name);
        let (desk, slot) = (self.clone(), self.operations.quota.take(&rights, None).map_err(deny("bound"))?);
        Ok(Box::pin(async move {
            let no_pty = |error| format!("cannot open a pty: {error}");
            let model = ModelTerminal::new(SIZE).map_err(no_pty)?;
            Ok(describe(&desk.start(order, model.stdio().map_err(no_pty)?, rights.principal, slot).await?.0))
        }))
    }
}

/// Another's session is no more than one that does not exist.
pub(super) fn find(
    visible: Vec<SessionHandle>,
    wanted: &str,
    subject: &mut Subject,
) -> Result<SessionHandle, Denial> {
    let session = session_match::pick(visible, wanted).map_err(|error| match error {
        airlock_control::Error::NoSuchSession(_) => deny("not-found")(format!(
            "this client has no session called {wanted}; terminal_list shows those it has"
        )),
        other => deny("not-found")(other.to_string()),
    })?;
    subject.target = Some(session.info().id.to_string());
    subject.is_unsandboxed |= is_unsandboxed(&session);
    Ok(session)
}

pub(super) fn is_unsandboxed(session: &SessionHandle) -> bool {
    session.info().backend == Backend::None.label()
}

pub(super) fn describe(session: &SessionHandle) -> Value {
    let notes = session.outcome().map(|outcome| outcome.notes).unwrap_or_default();
    with(with(receipt(session), json!(session.info())), json!({"notes": notes}))
}

/// All that a caller hears which may not have the grant to read.
pub(super) fn receipt(session: &SessionHandle) -> Value {
    let SessionInfo { id, name, state, .. } = session.info();
    json!({"session": id, "name": name, "state": state})
}
