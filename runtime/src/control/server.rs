//! The daemon's side of one control connection. It only translates; the operations are [`Daemon`]'s.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::Pin;
use std::time::Duration;

use airlock_actors::supervision::Reason;
use airlock_actors::tool_protocol::ForwardSignal;
use airlock_actors::{AdmissionError, Channel, Daemon, SessionEvent, SessionHandle, SessionSpec, Started};
use tokio::task::JoinSet;

use super::protocol::{Hello, Intent, PROTOCOL, Reply, Request, Selection, Status, VERSION, Welcome};
use crate::{Error, session_match};

/// How long a client has to say what it wants.
const REQUEST_TIME: Duration = Duration::from_secs(30);

pub fn serve(daemon: Daemon, mut client: Channel) -> Pin<Box<dyn Future<Output = io::Result<()>> + Send>> {
    Box::pin(async move {
        let Some((request, fds)) = tokio::time::timeout(REQUEST_TIME, greet(&daemon, &mut client)).await??
        else {
            return Ok(());
        };
        let reply = match request {
            Request::Run(spec) => run(&daemon, spec, fds, &mut client).await?,
            Request::List => {
                Reply::Sessions(daemon.sessions().await.iter().map(SessionHandle::info).collect())
            }
            Request::Revoke { sessions, keep_running } => match select(&daemon, &sessions).await {
                Ok(sessions) => revoke(sessions, keep_running).await,
                Err(error) => Reply::Refused(error.to_string()),
            },
            Request::Decide { session: wanted, host, is_allowed } => answer(
                async { one(&daemon, &wanted).await?.decide(host, is_allowed).await.map(|()| Reply::Done) }
                    .await,
            ),
            Request::Origin(wanted) => answer(origin(&daemon, &wanted).await),
            Request::Reload(wanted, reload) => answer(
                async { one(&daemon, &wanted).await?.reload(reload).await.map(|()| Reply::Done) }.await,
            ),
            Request::Status => Reply::Status(Status {
                pid: std::process::id(),
                version: VERSION.to_owned(),
                protocol: PROTOCOL,
                sessions: daemon.sessions().await.len(),
                descriptors: std::fs::read_dir("/dev/fd")?.count(),
                tree: daemon.root().view(),
            }),
            Request::StayUp => daemon.stay_up().map_or(Reply::Closing, |()| Reply::Done),
            #[cfg(feature = "faults")]
            Request::Panic { role, session } => {
                let within = match session {
                    Some(wanted) => one(&daemon, &wanted).await.map_err(io::Error::other)?.node().clone(),
                    None => daemon.root().clone(),
                };
                if within.inject_panic(role) {
                    Reply::Done
                } else {
                    Reply::Refused(format!("no {role:?} is running"))
                }
            }
        };
        client.sender.send(&reply, &[]).await
    })
}

/// The handshake, and the request if one follows it.
async fn greet(daemon: &Daemon, client: &mut Channel) -> io::Result<Option<(Request, Vec<OwnedFd>)>> {
    let (hello, _) = client.receiver.receive::<Hello>().await?;
    if hello.intent == Intent::ForceStop {
        daemon.root().stop(Reason::DaemonStopped);
    }
    let may_retire = hello.intent == Intent::Stop || (hello.intent == Intent::AskCurrent && hello.is_newer());
    let sessions = if may_retire { daemon.retire_if_idle().await } else { daemon.sessions().await.len() };
    let retiring = daemon.root().reason().is_some();
    client
        .sender
        .send(&Welcome { protocol: PROTOCOL, version: VERSION.to_owned(), sessions, retiring }, &[])
        .await?;
    if retiring || hello.protocol != PROTOCOL || hello.intent == Intent::Stop {
        return Ok(None);
    }
    client.receiver.receive().await.map(Some)
}

/// Ends the session when its connection ends, however that happens.
struct Tether(SessionHandle);

impl Drop for Tether {
    fn drop(&mut self) {
        if self.0.node().reason().is_none() {
            self.0.node().stop(Reason::Disconnected);
        }
    }
}

async fn run(
    daemon: &Daemon,
    spec: Box<SessionSpec>,
    stdio: Vec<OwnedFd>,
    client: &mut Channel,
) -> io::Result<Reply> {
    let Started { handle, mut events, outcome } = match daemon.run(spec, stdio).await {
        Ok(started) => started,
        Err(AdmissionError::Closing) => return Ok(Reply::Closing),
        Err(error) => return Ok(Reply::Refused(error.to_string())),
    };
    let session = Tether(handle);
    let Channel { sender, receiver } = client;
    let forward_signals = async {
        loop {
            let (ForwardSignal(number), _) = receiver.receive().await?;
            session.0.signal(number).await;
        }
    };
    let forward_events = async {
        while let Some(event) = events.recv().await {
            match event {
                SessionEvent::Started { terminal, warning } => {
                    if let Some(warning) = warning {
                        sender.send(&Reply::Warning(warning), &[]).await?;
                    }
                    sender.send(&Reply::Started, terminal.as_ref().map(AsFd::as_fd).as_slice()).await?;
                }
                SessionEvent::Stopped => sender.send(&Reply::Stopped, &[]).await?,
            }
        }
        session.0.node().done().await;
        Ok(outcome.await.map_or_else(
            |_| Reply::Refused("the session did not stop in time and was killed".to_owned()),
            Reply::Ended,
        ))
    };
    tokio::select! {
        ended = forward_events => ended,
        gone = forward_signals => gone,
    }
}

async fn select(daemon: &Daemon, selection: &Selection) -> Result<Vec<SessionHandle>, Error> {
    let mut sessions = daemon.sessions().await;
    match selection {
        Selection::One(wanted) => {
            let known: Vec<_> = sessions.iter().map(SessionHandle::info).collect();
            let id = &session_match::find(&known, wanted)?.id;
            sessions.retain(|session| session.info().id == *id);
        }
        Selection::Around(folder) => sessions.retain(|session| folder.starts_with(session.workspace())),
        Selection::All => {}
    }
    Ok(sessions)
}

async fn one(daemon: &Daemon, wanted: &str) -> Result<SessionHandle, String> {
    let found = select(daemon, &Selection::One(wanted.to_owned())).await;
    found
        .and_then(|mut found| found.pop().ok_or_else(|| Error::NoSuchSession(wanted.to_owned())))
        .map_err(|error| error.to_string())
}

fn answer(result: Result<Reply, String>) -> Reply {
    result.unwrap_or_else(Reply::Refused)
}

async fn origin(daemon: &Daemon, wanted: &str) -> Result<Reply, String> {
    let session = one(daemon, wanted).await?;
    Ok(Reply::Origin(session.info().id, session.origin().await?))
}

async fn revoke(sessions: Vec<SessionHandle>, keep_running: bool) -> Reply {
    let revoked = sessions.iter().map(SessionHandle::info).collect();
    let revocations = sessions.into_iter().map(|session| async move { session.revoke(keep_running).await });
    revocations.collect::<JoinSet<()>>().join_all().await;
    Reply::Sessions(revoked)
}
