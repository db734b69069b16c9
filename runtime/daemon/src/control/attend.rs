//! The daemon's side of a connection that stays with a session: `run` and `attach`.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use airlock_actors::terminal::{Attachment, Output, Parting, Seating, Size};
use airlock_actors::{
    Admission, AdmissionError, Channel, Daemon, Receiver, Sender, SessionEvent, SessionHandle, Started,
};
use airlock_control::protocol::{Remark, Reply};
use airlock_policy::spec::Tie;
use tokio::sync::mpsc;

use super::keys::Keys;
use super::line::Line;
use crate::tether::Tether;

const READ_AHEAD: usize = 256 << 10;

type Events = mpsc::Receiver<SessionEvent>;

pub async fn run(daemon: &Daemon, admission: Admission, client: &mut Channel) -> io::Result<Reply> {
    let tie = admission.spec.tie;
    let Started { handle, mut events } = match daemon.run(admission).await {
        Ok(started) => started,
        Err(AdmissionError::Closing) => return Ok(Reply::Closing),
        Err(error) => return Ok(Reply::Refused(error.to_string())),
    };
    let Tether(session) = &Tether(handle);
    let first = tokio::select! {
        first = events.recv() => first,
        gone = obey(session, None, &mut client.receiver) => return gone,
    };
    if let Some(SessionEvent::Started { terminal, warning }) = first {
        if let Some(warning) = warning {
            client.sender.send(&Reply::Warning(warning), &[]).await?;
        }
        match terminal {
            Some((attachment, master)) => {
                if let Some(parted) =
                    relay(session, Seating::Control, attachment, Some(master), &mut events, client).await?
                {
                    return Ok(parted);
                }
            }
            None if tie == Tie::Detached => return Ok(started(session, false)),
            None => client.sender.send(&started(session, false), &[]).await?,
        }
    }
    see_out(session, &mut events, client).await
}

pub async fn attach(
    session: &SessionHandle,
    seating: Seating,
    size: Size,
    client: &mut Channel,
) -> io::Result<Reply> {
    let (_, mut no_events) = mpsc::channel(1);
    let parted = match (session.attach(seating, size).await, session.console()) {
        (Ok(attachment), _) => relay(session, seating, attachment, None, &mut no_events, client).await?,
        (Err(_), Ok(console)) if session.node().reason().is_some() => {
            session.node().done().await;
            client.sender.send(&Reply::Text(Box::new(session.info()), console.text(true)), &[]).await?;
            None
        }
        (Err(refusal), _) => Some(Reply::Refused(refusal)),
    };
    match parted {
        Some(reply) => Ok(reply),
        None => see_out(session, &mut no_events, client).await,
    }
}

/// Waits for the session's end, with no terminal to relay.
async fn see_out(
    session: &SessionHandle,
    events: &mut Events,
    Channel { sender, receiver }: &mut Channel,
) -> io::Result<Reply> {
    let telling = async {
        while events.recv().await.is_some() {
            sender.send(&Reply::Stopped, &[]).await?;
        }
        Ok(Reply::Ended(session.ended().await))
    };
    tokio::select! {
        ended = telling => ended,
        gone = obey(session, None, receiver) => gone,
    }
}

/// Carries a terminal for as long as the client is attached. Returns the last reply, unless that is the session's end.
async fn relay(
    session: &SessionHandle,
    seating: Seating,
    attachment: Attachment,
    master: Option<OwnedFd>,
    events: &mut Events,
    Channel { sender, receiver }: &mut Channel,
) -> io::Result<Option<Reply>> {
    sender.send(&started(session, true), master.as_ref().map(AsFd::as_fd).as_slice()).await?;
    drop(master);
    let (line, keys) = loop {
        match receiver.receive().await? {
            (Remark::Line(key), mut fds) => {
                break (
                    Line::new(fds.pop().ok_or(io::ErrorKind::InvalidData)?)?,
                    Keys::new(key, seating == Seating::Watch),
                );
            }
            (remark, _) => act(session, Some(&attachment), remark).await?,
        }
    };
    let parting = tokio::select! {
        parting = show(&attachment, &line, events, sender) => parting,
        Err(error) = listen(&attachment, &line, keys) => Err(error),
        gone = obey(session, Some(&attachment), receiver) => gone,
    };
    drop((attachment, line));
    let is_left_running = session.is_kept() || seating == Seating::Watch;
    if !is_left_running || matches!(parting, Ok(Some(Parting::Closed))) {
        return parting.map(|_| None);
    }
    session.detached(seating).await;
    Ok(Some(Reply::Parted(parting?.unwrap_or(Parting::Detached))))
}

/// `None` if the client's terminal is gone.
async fn show(
    attachment: &Attachment,
    line: &Line,
    events: &mut Events,
    sender: &mut Sender,
) -> io::Result<Option<Parting>> {
    loop {
        let (bytes, has_stopped) = tokio::select! {
            output = attachment.output() => match output {
                Output::Bytes(bytes) => (bytes, false),
                Output::End(parting) => return Ok(Some(parting)),
            },
            // What a program prints as it stops must be on the screen before the shell's prompt.
            Some(_) = events.recv() => (attachment.catch_up()?, true),
        };
        if line.write(&bytes).await.is_err() {
            return Ok(None);
        }
        if has_stopped {
            sender.send(&Reply::Stopped, &[]).await?;
        }
    }
}

/// Passes on keys until there are no more. It reads ahead of a program that takes none, to find the detach key.
async fn listen(attachment: &Attachment, line: &Line, mut keys: Keys) -> io::Result<()> {
    let (mut buffer, mut queue, mut is_open) = (vec![0; 1024], Vec::new(), true);
    while is_open || !queue.is_empty() {
        tokio::select! {
            biased;
            taken = attachment.input(&queue), if !queue.is_empty() => drop(queue.drain(..taken?)),
            typed = line.read(&mut buffer), if is_open && queue.len() < READ_AHEAD => match typed {
                Some(typed) if typed.is_empty() || keys.sift(typed, &mut queue) => {
                    // The keys before it go as far as the program takes them now.
                    let sent = tokio::time::timeout(Duration::ZERO, attachment.input(&queue)).await;
                    attachment.detach();
                    return sent.unwrap_or(Ok(0)).map(drop);
                }
                typed => is_open = typed.is_some(),
            },
        }
    }
    Ok(())
}

/// Returns only if the client has gone.
async fn obey<T>(
    session: &SessionHandle,
    attachment: Option<&Attachment>,
    receiver: &mut Receiver,
) -> io::Result<T> {
    loop {
        act(session, attachment, receiver.receive().await?.0).await?;
    }
}

async fn act(session: &SessionHandle, attachment: Option<&Attachment>, remark: Remark) -> io::Result<()> {
    match (remark, attachment) {
        (Remark::Signal(number), _) => session.signal(number).await,
        (Remark::Resize(size), Some(attachment)) => attachment.resize(size)?,
        (Remark::Detach, Some(attachment)) => attachment.detach(),
        // It was sent before the client could know that the terminal is closed.
        _ => {}
    }
    Ok(())
}

fn started(session: &SessionHandle, is_attached: bool) -> Reply {
    Reply::Started { id: session.info().id, is_attached }
}
