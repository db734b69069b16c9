//! The daemon's side of a connection that stays with a session: `run` and `attach`.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::pin;
use std::time::Duration;

use airlock_actors::terminal::{Attachment, Output, Parting, Seating, Size, Tie};
use airlock_actors::{
    Admission, AdmissionError, Channel, Daemon, Receiver, Sender, SessionEvent, SessionHandle, Started,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::{ReadHalf, WriteHalf};
use tokio::sync::mpsc;

use super::protocol::{Remark, Reply};
use crate::tether::Tether;

/// How long the keys typed before the detach key get to reach the program.
const LAST_KEYS: Duration = Duration::from_millis(200);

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
        gone = obey(session, None, &mut client.receiver) => return gone.map(|()| Reply::Parted(Parting::Detached)),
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
            None if tie == Tie::Detached => return Ok(Reply::Started(session.info().id)),
            None => client.sender.send(&Reply::Started(session.info().id), &[]).await?,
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
    let obeying = async {
        loop {
            obey(session, None, receiver).await?;
        }
    };
    tokio::select! {
        ended = telling => ended,
        gone = obeying => gone,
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
    let (mut stream, theirs) = UnixStream::pair()?;
    let fds: Vec<_> = [theirs.as_fd()].into_iter().chain(master.as_ref().map(AsFd::as_fd)).collect();
    sender.send(&Reply::Started(session.info().id), &fds).await?;
    drop((theirs, master));
    let (keys, screen) = stream.split();
    let parting = tokio::select! {
        parting = show(&attachment, screen, events, sender) => parting,
        gone = listen(session, &attachment, keys, receiver) => gone,
    };
    drop((attachment, stream));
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
    mut screen: WriteHalf<'_>,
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
        if screen.write_all(&bytes).await.is_err() {
            return Ok(None);
        }
        if has_stopped {
            sender.send(&Reply::Stopped, &[]).await?;
        }
    }
}

/// Returns only if the client has gone.
async fn listen<T>(
    session: &SessionHandle,
    attachment: &Attachment,
    mut keys: ReadHalf<'_>,
    receiver: &mut Receiver,
) -> io::Result<T> {
    let mut typing = pin!(async {
        let mut typed = vec![0; 4096];
        while let Ok(size @ 1..) = keys.read(&mut typed).await {
            attachment.input(&typed[..size]).await?;
        }
        io::Result::Ok(())
    });
    {
        let mut obeying = pin!(obey(session, Some(attachment), receiver));
        tokio::select! {
            typed = &mut typing => typed.and(obeying.await)?,
            detaches = &mut obeying => {
                detaches?;
                tokio::time::timeout(LAST_KEYS, typing).await.unwrap_or(Ok(()))?;
            }
        }
    }
    attachment.detach();
    loop {
        receiver.receive::<Remark>().await?;
    }
}

/// Acts on the client's remarks until it detaches.
async fn obey(
    session: &SessionHandle,
    attachment: Option<&Attachment>,
    receiver: &mut Receiver,
) -> io::Result<()> {
    loop {
        match receiver.receive().await?.0 {
            Remark::Signal(number) => session.signal(number).await,
            Remark::Resize(size) => attachment.map_or(Ok(()), |attachment| attachment.resize(size))?,
            Remark::Detach => return Ok(()),
        }
    }
}
