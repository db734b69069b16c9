//! The tools for headless agents.

use std::sync::Arc;

use serde_json::json;

use super::progress::{Progress, State};
use super::run::{Run, Task};
use super::tools::{AgentCall, Events, RunAgent, Steer, WaitForRun, wait_time};
use super::turns::Turn;
use super::{Action, Denial, Desk, Subject, answer, check_unsandboxed, deny, tools, with};
use crate::access::{Access, Grant, Rights};

const USUAL_EVENTS: usize = 50;
const LONGEST_PROMPT: usize = 1 << 20;

impl Desk {
    pub(super) async fn judge_agent(
        &self,
        call: AgentCall,
        access: Arc<Access>,
        rights: Rights,
        subject: &mut Subject,
    ) -> Result<Action, Denial> {
        let desk = self.clone();
        let mut find = |id: &str| {
            let unknown = || {
                format!(
                    "this client has no run {id}; the daemon keeps only the latest runs, and none across a restart"
                )
            };
            let run = self
                .operations
                .runs
                .find(id, &rights.principal.owner)
                .ok_or_else(unknown)
                .map_err(deny("not-found"))?;
            subject.is_unsandboxed |= run.is_unsandboxed;
            Ok::<Arc<Run>, Denial>(run)
        };
        Ok(match call {
            AgentCall::Run(RunAgent { agent, prompt, cwd, model, timeout_seconds }) => {
                check_prompt(&prompt)?;
                let mut task = Task { agent, cwd, model, timeout: timeout_seconds };
                let (order, headless) = self.order_turn(access, &rights, &task, None, subject).await?;
                task.cwd = subject.target.clone();
                let (slot, is_unsandboxed) = (
                    self.operations.quota.take(&rights, None).map_err(deny("bound"))?,
                    subject.is_unsandboxed,
                );
                Box::pin(async move {
                    let turn = Turn { desk: desk.clone(), prompt, slot };
                    let running = turn.start(order, headless, rights.principal.clone()).await?;
                    let run = desk.operations.runs.add(Run::new(
                        task,
                        rights.principal.owner,
                        &running,
                        is_unsandboxed,
                    ));
                    run.drive(&desk.daemon, Some(running)).await.map(|()| run.status())
                })
            }
            AgentCall::Steer(Steer { run_id, prompt }) => {
                let run = find(&run_id)?;
                check_prompt(&prompt)?;
                check_unsandboxed(&access, run.is_unsandboxed)?;
                if !run.can_resume {
                    return Err(deny("arguments")(
                        "this agent's profile has no way to resume a conversation; use agent_run",
                    ));
                }
                run.progress().check_room().map_err(deny("bound"))?;
                let held = run.progress().slot.upgrade();
                let slot = self.operations.quota.take(&rights, held).map_err(deny("bound"))?;
                Box::pin(async move {
                    if run.steer(Turn { desk: desk.clone(), prompt, slot })? {
                        run.drive(&desk.daemon, None).await?;
                    }
                    Ok(run.status())
                })
            }
            AgentCall::Status(tools::Run { run_id }) => answer(find(&run_id)?.status()),
            AgentCall::Wait(WaitForRun { run_id, timeout_seconds }) => {
                let run = find(&run_id)?;
                Box::pin(async move {
                    let waiting = tokio::time::timeout(wait_time(timeout_seconds), run.over());
                    let timed_out = desk
                        .while_allowed(Grant::AgentRead, &rights.principal.owner, waiting)
                        .await?
                        .is_err();
                    Ok(with(run.status(), json!({"timed_out": timed_out})))
                })
            }
            AgentCall::Result(tools::Run { run_id }) => {
                let run = find(&run_id)?;
                let (status, progress) = (run.status(), run.progress());
                let Progress { state, answer: text, is_cut, errors, .. } = &*progress;
                let (result, stderr) = (
                    text.as_ref().filter(|_| *state != State::Running),
                    (*state == State::Failed).then_some(errors),
                );
                answer(with(status, json!({"result": result, "truncated": is_cut, "stderr": stderr})))
            }
            AgentCall::Events(Events { run_id, after, limit }) => {
                let run = find(&run_id)?;
                answer(with(run.status(), run.progress().events(after, limit.unwrap_or(USUAL_EVENTS))))
            }
            AgentCall::Stop(tools::Run { run_id }) => {
                let run = find(&run_id)?;
                Box::pin(async move {
                    run.stop().await;
                    Ok(run.status())
                })
            }
        })
    }
}

fn check_prompt(prompt: &str) -> Result<(), Denial> {
    let is_usable = !prompt.trim().is_empty() && prompt.len() <= LONGEST_PROMPT;
    if is_usable { Ok(()) } else { Err(deny("arguments")("a prompt needs some text, and at most 1 MiB")) }
}
