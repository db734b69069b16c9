//! Runs a headless agent's turns one after another, and reads what they print.

use std::io;
use std::sync::Arc;

use airlock_actors::{Daemon, Principal};
use airlock_control::order::Order;
use airlock_policy::profile::{Headless, Profile};
use airlock_policy::spec::Tie;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe::{Receiver, Sender, pipe};

use super::launch::Wish;
use super::progress::{Progress, State};
use super::quota::Slot;
use super::run::{Run, Task};
use super::{Denial, Desk, Subject, deny};
use crate::access::{Access, Grant, Rights};
use crate::tether::Tether;

/// A longer line is read as several.
const LONGEST_LINE: u64 = 2 << 20;

/// A prompt that has been allowed.
pub struct Turn {
    pub desk: Desk,
    pub prompt: String,
    pub slot: Arc<Slot>,
}

pub struct Running {
    pub turn: Turn,
    pub session: Tether,
    pub headless: Headless,
    pipes: (Sender, Receiver, Receiver),
}

impl Desk {
    pub(super) async fn order_turn(
        &self,
        access: Arc<Access>,
        rights: &Rights,
        task: &Task,
        conversation: Option<String>,
        subject: &mut Subject,
    ) -> Result<(Order, Headless), Denial> {
        let lacking = format!("the profile of {} has no `headless` section; use agent_start", task.agent);
        let wish = Wish {
            cwd: task.cwd.clone(),
            agent: Some(task.agent.clone()),
            tie: Tie::Launcher,
            timeout: task.timeout,
        };
        let (model, refusal) = (task.model.clone(), lacking.clone());
        let command = move |agent: Option<&Profile>| {
            let (name, headless) = agent
                .and_then(|agent| Some((agent.name.clone(), agent.headless.as_ref()?)))
                .ok_or(refusal)?;
            Ok([vec![name], headless.args(conversation.as_deref(), model.as_deref())?].concat())
        };
        let (order, profile) = self.order(access, rights, wish, command, subject).await?;
        Ok((order, profile.and_then(|profile| profile.headless).ok_or(lacking).map_err(deny("arguments"))?))
    }
}

impl Turn {
    pub async fn start(
        self,
        order: Order,
        headless: Headless,
        principal: Principal,
    ) -> Result<Running, String> {
        let make_pipes = || {
            let ((prompt, input), (output, printed), (errors, complaints)) = (pipe()?, pipe()?, pipe()?);
            let stdio =
                vec![input.into_blocking_fd()?, output.into_blocking_fd()?, errors.into_blocking_fd()?];
            io::Result::Ok((stdio, (prompt, printed, complaints)))
        };
        let (stdio, pipes) =
            make_pipes().map_err(|error| format!("cannot make pipes for the agent: {error}"))?;
        let session = self.desk.start(order, stdio, principal, self.slot.clone()).await?;
        Ok(Running { turn: self, session, headless, pipes })
    }

    /// The access policy and the project's may have changed while the prompt waited.
    async fn follow(self, run: &Run) -> Result<Running, String> {
        let conversation = run.progress().conversation.clone();
        let conversation = conversation
            .ok_or("the agent never named its conversation, so that cannot be resumed; use agent_run")?;
        let (access, rights) = self.desk.require(Grant::AgentRun).map_err(|denial| denial.message)?;
        if rights.principal.owner != run.owner {
            return Err("the client that sent this prompt now has another owner".to_owned());
        }
        let ordered = self
            .desk
            .order_turn(access, &rights, &run.task, Some(conversation), &mut Subject::default())
            .await;
        let (order, headless) = ordered.map_err(|denial| denial.message)?;
        self.start(order, headless, rights.principal).await
    }
}

/// A run must not seem to go on once its actor has failed or was stopped.
struct Unfinished(Option<Arc<Run>>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        self.0.iter().for_each(|run| {
            run.fail("the daemon lost this run; see daemon.log in the state directory".to_owned())
        });
    }
}

impl Run {
    /// Hands the run to an actor, which sees `first` and then each waiting prompt through.
    pub async fn drive(self: &Arc<Self>, daemon: &Daemon, mut first: Option<Running>) -> Result<(), String> {
        let (run, mut unfinished) = (self.clone(), Unfinished(Some(self.clone())));
        let work = async move {
            while run.lock_config(first.take()).await {}
            unfinished.finish();
        };
        daemon
            .oversee(self.id.as_str(), work)
            .await
            .map_err(|fault| format!("cannot supervise the run: {fault}"))
    }

    /// Says whether another follows.
    async fn lock_config(&self, running: Option<Running>) -> bool {
        let started = match running {
            Some(running) => Ok(running),
            None => self.start_next().await,
        };
        let state = match started {
            Ok(running) => self.attend(running).await,
            Err(refusal) => {
                self.change(|progress| progress.notes.push(refusal));
                State::Failed
            }
        };
        self.change(|progress| {
            let state = if progress.is_stopping { State::Stopped } else { state };
            let goes_on = state == State::Completed && !progress.waiting.is_empty();
            if !goes_on {
                progress.end(state);
            }
            goes_on
        })
    }

    async fn start_next(&self) -> Result<Running, String> {
        let turn = self
            .change(|progress| progress.waiting.pop_front().inspect(|turn| progress.begin_turn(&turn.slot)));
        tokio::select! {
            running = turn.ok_or("no prompt is waiting")?.follow(self) => running,
            () = self.until(|progress| progress.is_stopping) => Err("it was stopped before this turn began".to_owned()),
        }
    }

    async fn attend(
        &self,
        Running { turn, session, headless, pipes: (mut input, output, errors) }: Running,
    ) -> State {
        let (Tether(session), id) = (&session, session.0.info().id);
        self.change(|progress| {
            progress.add_event("start", json!({"session": id}));
            progress.session = Some(id);
        });
        let prompting = async {
            // An agent that does not read its prompt says why as it ends.
            input.write_all(turn.prompt.as_bytes()).await.ok();
            drop(input);
        };
        let ending = async {
            tokio::select! {
                outcome = session.ended() => outcome,
                () = self.until(|progress| progress.is_stopping) => session.kill().await,
            }
        };
        let printing = self.read_lines(output, |progress, line| progress.add_output(line, &headless));
        let (outcome, (), printed, complained) =
            tokio::join!(ending, prompting, printing, self.read_lines(errors, Progress::add_error));
        let unread =
            printed.and(complained).err().map(|error| format!("cannot read the agent's output: {error}"));
        let state = match outcome.status {
            _ if session.was_stopped() => State::Stopped,
            0 if unread.is_none() => State::Completed,
            _ => State::Failed,
        };
        self.change(|progress| {
            progress.add_event("end", json!({"status": outcome.status, "notes": outcome.notes}));
            (progress.status, progress.notes) =
                (Some(outcome.status), outcome.notes.into_iter().chain(unread).collect());
        });
        state
    }

    async fn read_lines(&self, pipe: Receiver, add: impl Fn(&mut Progress, &str)) -> io::Result<()> {
        let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
        while (&mut pipe).take(LONGEST_LINE).read_until(b'\n', &mut line).await? > 0 {
            self.change(|progress| {
                add(progress, String::from_utf8_lossy(&line).trim_end_matches(['\r', '\n']))
            });
            line.clear();
            // A flood of short lines must not keep a thread.
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    fn fail(&self, note: String) {
        self.change(|progress| {
            progress.notes.push(note);
            progress.end(State::Failed);
        });
    }
}

impl Unfinished {
    fn finish(&mut self) {
        self.0 = None;
    }
}
