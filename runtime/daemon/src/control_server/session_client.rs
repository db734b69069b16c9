//! Serves a client that stays connected to a session: `airlock run` and `airlock attach`.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use airlock_actors::terminal::{AttachMode, Attachment, DetachReason, Output, Size};
use airlock_actors::{
    AdmissionError, Channel, Daemon, Receiver, Sender, SessionEvent, SessionHandle, Started,
};
use airlock_control::launch::LaunchRequest;
use airlock_control::protocol::{ClientMessage, Reply};
use airlock_policy::language::DetachKey;
use airlock_policy::spec::SessionLifetime;
use airlock_proxy::Attendance;
use futures_util::future::OptionFuture;
use tokio::sync::mpsc;

use super::client_terminal::{ClientTerminal, Input};
use super::detach_key::DetachKeyFilter;
use super::request_prompt::{Next, RequestPrompt};
use crate::session_guard::SessionGuard;

/// How much input is buffered for a program that is not reading, so that the detach key is still found.
const INPUT_BUFFER_BYTES: usize = 256 << 10;
const READ_SIZE: usize = 1024;

/// After the session has started, each event means that its command was suspended.
type SessionEvents = mpsc::Receiver<SessionEvent>;

/// Starts a session, and serves its launcher until the session ends or the launcher detaches.
pub async fn run(
    daemon: &Daemon,
    launch: LaunchRequest,
    stdio: Vec<OwnedFd>,
    client: &mut Channel,
) -> io::Result<Reply> {
    let starts_detached = launch.spec.lifetime == SessionLifetime::Detached;
    let is_attended = launch.is_attended;
    let Started { handle, events } = match daemon.run(launch.into_admission(stdio, None)).await {
        Ok(started) => started,
        Err(AdmissionError::Closing) => return Ok(Reply::ShuttingDown),
        Err(error) => return Ok(Reply::Refused(error.to_string())),
    };
    let guard = SessionGuard::new(handle);
    let session = guard.session();
    session.set_has_launcher(true);
    // The command can connect before the launcher has passed its terminal.
    let attendance = is_attended.then(|| session.attend());
    let reply = serve_launcher(session, events, starts_detached, attendance, client).await;
    session.set_has_launcher(false);
    reply
}

async fn serve_launcher(
    session: &SessionHandle,
    mut events: SessionEvents,
    starts_detached: bool,
    attendance: Option<Attendance>,
    client: &mut Channel,
) -> io::Result<Reply> {
    let first_event = tokio::select! {
        event = events.recv() => event,
        error = handle_notifications(session, None, &mut client.receiver) => return Err(error),
    };
    if let Some(SessionEvent::Started { terminal, warnings }) = first_event {
        for warning in warnings {
            client.sender.send(&Reply::Warning(warning), &[]).await?;
        }
        if let Some((attachment, pty_master)) = terminal {
            let relay = relay_terminal(
                session,
                AttachMode::Control,
                attachment,
                Some(pty_master),
                &mut events,
                client,
            );
            if let Some(reply) = relay.await? {
                return Ok(reply);
            }
        } else {
            let started = Reply::Started { id: session.info().id, is_attached: false };
            if starts_detached {
                return Ok(started);
            }
            client.sender.send(&started, &[]).await?;
        }
    }
    drop(attendance);
    wait_for_end(session, &mut events, client).await
}

/// Attaches a client to a session's terminal. If the session has ended, the client gets the terminal's history.
pub async fn attach(
    session: &SessionHandle,
    mode: AttachMode,
    size: Size,
    client: &mut Channel,
) -> io::Result<Reply> {
    // Only a session's launcher gets its events, so this channel is closed from the start.
    let (_, mut no_events) = mpsc::channel(1);
    match (session.attach(mode, size).await, session.terminal()) {
        (Ok(attachment), _) => {
            if let Some(reply) =
                relay_terminal(session, mode, attachment, None, &mut no_events, client).await?
            {
                return Ok(reply);
            }
        }
        (Err(_), Ok(terminal)) if session.node().reason().is_some() => {
            session.node().done().await;
            client
                .sender
                .send(&Reply::Text(Box::new(session.info()), terminal.text(true).await), &[])
                .await?;
        }
        (Err(error), _) => return Ok(Reply::Refused(error.to_string())),
    }
    wait_for_end(session, &mut no_events, client).await
}

/// Runs `work`, but cancels it if the client disconnects or sends anything more.
pub async fn while_connected<T>(client: &mut Channel, work: impl Future<Output = T>) -> io::Result<T> {
    tokio::select! {
        result = work => Ok(result),
        unexpected = client.receiver.receive::<()>() => {
            unexpected?;
            Err(io::ErrorKind::InvalidData.into())
        }
    }
}

/// Waits for the session to end, without relaying a terminal.
async fn wait_for_end(
    session: &SessionHandle,
    events: &mut SessionEvents,
    client: &mut Channel,
) -> io::Result<Reply> {
    let Channel { sender, receiver } = client;
    let report_events = async {
        while events.recv().await.is_some() {
            sender.send(&Reply::Suspended, &[]).await?;
        }
        Ok(Reply::Ended(session.ended().await))
    };
    tokio::select! {
        reply = report_events => reply,
        error = handle_notifications(session, None, receiver) => Err(error),
    }
}

/// Relays a terminal for as long as the client is attached. Returns the final reply if the client has detached from a
/// session that keeps running, and `None` if the client must wait for the session to end.
async fn relay_terminal(
    session: &SessionHandle,
    mode: AttachMode,
    attachment: Attachment,
    pty_master: Option<OwnedFd>,
    events: &mut SessionEvents,
    client: &mut Channel,
) -> io::Result<Option<Reply>> {
    let Channel { sender, receiver } = client;
    let started = Reply::Started { id: session.info().id, is_attached: true };
    sender.send(&started, pty_master.as_ref().map(AsFd::as_fd).as_slice()).await?;
    drop(pty_master);
    let (terminal, detach_key, is_interactive) = receive_terminal(session, &attachment, receiver).await?;
    let filter = DetachKeyFilter::new(detach_key, mode);
    let keys = detach_key.0.filter(|_| is_interactive && mode != AttachMode::Watch);
    let prompt = keys.map(|keys| RequestPrompt::new(session, &attachment, keys));
    let end_reason = tokio::select! {
        end_reason = forward_output(&attachment, &terminal, events, sender) => end_reason,
        Err(error) = forward_input(&attachment, &terminal, filter, prompt) => Err(error),
        error = handle_notifications(session, Some(&attachment), receiver) => Err(error),
    };
    drop(attachment);
    drop(terminal);
    let keeps_running = session.is_kept() || mode == AttachMode::Watch;
    if !keeps_running || matches!(end_reason, Ok(Some(DetachReason::Closed))) {
        return end_reason.map(|_| None);
    }
    session.record_detach(mode).await;
    Ok(Some(Reply::Detached(end_reason?.unwrap_or(DetachReason::Detached))))
}

/// Waits for the client to send the descriptor of its terminal, its detach key, and whether it is interactive.
async fn receive_terminal(
    session: &SessionHandle,
    attachment: &Attachment,
    receiver: &mut Receiver,
) -> io::Result<(ClientTerminal, DetachKey, bool)> {
    loop {
        match receiver.receive().await? {
            (ClientMessage::TerminalFd { detach_key, is_interactive }, mut fds) => {
                let terminal = ClientTerminal::new(fds.pop().ok_or(io::ErrorKind::InvalidData)?)?;
                return Ok((terminal, detach_key, is_interactive));
            }
            (notification, _) => handle_notification(session, Some(attachment), notification).await?,
        }
    }
}

/// Returns why the attachment ended, or `None` if the client's terminal has hung up.
async fn forward_output(
    attachment: &Attachment,
    terminal: &ClientTerminal,
    events: &mut SessionEvents,
    sender: &mut Sender,
) -> io::Result<Option<DetachReason>> {
    loop {
        let (bytes, is_suspended) = tokio::select! {
            output = attachment.output() => match output {
                Output::Bytes(bytes) => (bytes, false),
                Output::End(reason) => return Ok(Some(reason)),
            },
            // What a program prints as it is suspended must reach the screen before the shell's prompt does.
            Some(_) = events.recv() => (attachment.catch_up().await?, true),
        };
        if terminal.write(&bytes).await.is_err() {
            return Ok(None);
        }
        if is_suspended {
            sender.send(&Reply::Suspended, &[]).await?;
        }
    }
}

/// Forwards input until the user detaches or the terminal hangs up.
async fn forward_input(
    attachment: &Attachment,
    terminal: &ClientTerminal,
    mut filter: DetachKeyFilter,
    mut prompt: Option<RequestPrompt<'_>>,
) -> io::Result<()> {
    let mut buffer = vec![0; READ_SIZE];
    let mut pending = Vec::new();
    let mut is_open = true;
    while is_open || !pending.is_empty() {
        tokio::select! {
            biased;
            written = attachment.input(&pending), if !pending.is_empty() => {
                pending.drain(..written);
            }
            input = terminal.read(&mut buffer), if is_open && pending.len() < INPUT_BUFFER_BYTES => match input {
                Input::HungUp => is_open = false,
                Input::TakenBack => return detach(attachment, &pending).await,
                Input::Bytes(bytes) => {
                    if route_input(bytes, &mut filter, prompt.as_mut(), &mut pending).await == Next::Detach {
                        return detach(attachment, &pending).await;
                    }
                }
            },
            Some(result) = OptionFuture::from(prompt.as_mut().map(RequestPrompt::update)) => result?,
        }
    }
    Ok(())
}

/// Appends the part of `input` that is meant for the program to `pending`.
async fn route_input(
    input: &[u8],
    filter: &mut DetachKeyFilter,
    prompt: Option<&mut RequestPrompt<'_>>,
    pending: &mut Vec<u8>,
) -> Next {
    let Some(prompt) = prompt else {
        return if filter.scan(input, pending) { Next::Detach } else { Next::Continue };
    };
    let (rest, next) = prompt.filter(input, pending).await;
    if next == Next::Detach || filter.scan(&rest, pending) {
        return Next::Detach;
    }
    if prompt.has_requests()
        && let Some(first_key) = filter.take_first_key()
    {
        prompt.open(first_key);
    }
    Next::Continue
}

/// Writes as much of `pending` as the program accepts without waiting, and then detaches.
async fn detach(attachment: &Attachment, pending: &[u8]) -> io::Result<()> {
    tokio::time::timeout(Duration::ZERO, attachment.input(pending)).await.ok();
    attachment.detach().await;
    Ok(())
}

/// Handles the client's notifications. Returns only on an error, such as the client's disconnection.
async fn handle_notifications(
    session: &SessionHandle,
    attachment: Option<&Attachment>,
    receiver: &mut Receiver,
) -> io::Error {
    loop {
        let result = match receiver.receive().await {
            Ok((notification, _)) => handle_notification(session, attachment, notification).await,
            Err(error) => Err(error),
        };
        if let Err(error) = result {
            return error;
        }
    }
}

async fn handle_notification(
    session: &SessionHandle,
    attachment: Option<&Attachment>,
    notification: ClientMessage,
) -> io::Result<()> {
    match (notification, attachment) {
        (ClientMessage::Signal(number), _) => session.signal(number).await,
        (ClientMessage::Resize(size), Some(attachment)) => attachment.resize(size).await?,
        (ClientMessage::Desktop(desktop), Some(attachment)) => attachment.set_desktop(desktop),
        (ClientMessage::Detach, Some(attachment)) => attachment.detach().await,
        // The client sent the notification before it could know that the terminal had closed.
        _ => {}
    }
    Ok(())
}
