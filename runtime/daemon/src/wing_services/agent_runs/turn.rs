//! One turn of a run: a session that gets a prompt on its standard input, and whose output is recorded.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use airlock_policy::profile::Headless;
use futures_util::future::BoxFuture;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;

use super::handle::Run;
use super::output::RunEventKind;
use super::progress::{Progress, RunState};
use crate::session_guard::SessionGuard;
use crate::wing_services::quota::Slot;

/// A longer line of output is read as several lines.
const MAX_LINE_BYTES: u64 = 2 << 20;

/// The error of a layer above this one. It is only displayed, as a note on the run.
type LaunchError = Box<dyn std::error::Error + Send + Sync>;

/// Checks the policies again and starts the session of a queued turn. The argument is the conversation to resume.
type StartTurn = Box<dyn FnOnce(String) -> BoxFuture<'static, Result<StartedTurn, LaunchError>> + Send>;

/// A turn that has been authorized, and starts when the turn before it has completed.
pub struct QueuedTurn {
    pub slot: Arc<Slot>,
    pub launch: StartTurn,
}

/// A turn whose session is running, and waits for its prompt.
pub struct StartedTurn {
    pub prompt: String,
    pub slot: Arc<Slot>,
    pub guard: SessionGuard,
    pub headless: Headless,
    pub pipes: TurnPipes,
}

/// The daemon's ends of the agent's standard streams.
pub struct TurnPipes {
    stdin: pipe::Sender,
    stdout: pipe::Receiver,
    stderr: pipe::Receiver,
}

#[derive(Debug, thiserror::Error)]
enum StartError {
    #[error("the agent never named its conversation, so that cannot be resumed; use agent_run")]
    NoConversation,
    #[error("it was stopped before this turn began")]
    Stopped,
    #[error(transparent)]
    Launch(LaunchError),
}

impl TurnPipes {
    /// Also returns the session's ends: its standard input, output and error, in that order.
    pub fn new() -> io::Result<(Self, Vec<OwnedFd>)> {
        let (stdin, session_stdin) = pipe::pipe()?;
        let (session_stdout, stdout) = pipe::pipe()?;
        let (session_stderr, stderr) = pipe::pipe()?;
        let session_ends = vec![
            session_stdin.into_blocking_fd()?,
            session_stdout.into_blocking_fd()?,
            session_stderr.into_blocking_fd()?,
        ];
        Ok((Self { stdin, stdout, stderr }, session_ends))
    }
}

impl QueuedTurn {
    /// Starts the turn and runs it to its end. Returns how it ended.
    pub(super) async fn run(self, run: &Run) -> RunState {
        match self.start(run).await {
            Ok(turn) => turn.run(run).await,
            Err(error) => {
                run.progress.send_modify(|progress| progress.turn.notes.push(error.to_string()));
                RunState::Failed
            }
        }
    }

    async fn start(self, run: &Run) -> Result<StartedTurn, StartError> {
        let conversation = run.progress.borrow().conversation.clone().ok_or(StartError::NoConversation)?;
        tokio::select! {
            biased;
            () = run.wait_until(|progress| progress.is_stopping) => Err(StartError::Stopped),
            started = (self.launch)(conversation) => started.map_err(StartError::Launch),
        }
    }
}

impl StartedTurn {
    /// Sends the prompt, and records the output until the session has ended. Returns how the turn ended.
    pub(super) async fn run(self, run: &Run) -> RunState {
        let TurnPipes { mut stdin, stdout, stderr } = self.pipes;
        let session = self.guard.session();
        let id = session.info().id;
        run.progress.send_modify(|progress| {
            progress.add_event(RunEventKind::Start, json!({"session": id}));
            progress.turn.session = Some(id);
        });

        let write_prompt = async {
            // If the agent does not read its prompt, its own output explains why.
            stdin.write_all(self.prompt.as_bytes()).await.ok();
            drop(stdin);
        };
        let wait_for_end = async {
            tokio::select! {
                outcome = session.ended() => outcome,
                () = run.wait_until(|progress| progress.is_stopping) => session.kill().await,
            }
        };
        let (outcome, (), stdout_result, stderr_result) = tokio::join!(
            wait_for_end,
            write_prompt,
            record_lines(run, stdout, |progress, line| progress.add_stdout_line(line, &self.headless)),
            record_lines(run, stderr, Progress::add_stderr_line),
        );

        let read_result = stdout_result.and(stderr_result);
        run.progress.send_modify(|progress| {
            progress.add_event(RunEventKind::End, json!({"status": outcome.status, "notes": outcome.notes}));
            progress.turn.exit_status = Some(outcome.status);
            progress.turn.notes = outcome.notes;
            if let Err(error) = &read_result {
                progress.turn.notes.push(format!("cannot read the agent's output: {error}"));
            }
        });
        if session.was_stopped() {
            RunState::Stopped
        } else if outcome.status == 0 && read_result.is_ok() {
            RunState::Completed
        } else {
            RunState::Failed
        }
    }
}

async fn record_lines(
    run: &Run,
    pipe: pipe::Receiver,
    record: impl Fn(&mut Progress, &str),
) -> io::Result<()> {
    let mut pipe = BufReader::new(pipe);
    let mut line = Vec::new();
    while (&mut pipe).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await? > 0 {
        let text = String::from_utf8_lossy(&line);
        run.progress.send_modify(|progress| record(progress, text.trim_end_matches(['\r', '\n'])));
        line.clear();
        // A flood of short lines must not monopolize a worker thread.
        tokio::task::coop::consume_budget().await;
    }
    Ok(())
}
