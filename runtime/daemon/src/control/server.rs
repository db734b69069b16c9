//! The daemon's side of one control connection. It only translates; the operations are [`Daemon`]'s and [`Operations`]'.

use std::io;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use airlock_actors::audit::Event;
use airlock_actors::supervision::Reason;
use airlock_actors::terminal::Waited;
use airlock_actors::{Channel, Daemon, SessionHandle, unblock};
use airlock_control::protocol::{
    Errand, Hello, Intent, PROTOCOL, Petition, Reply, Request, Selection, Status, VERSION, Welcome,
};
use airlock_control::session_match;
use futures_util::future::join_all;

use super::attend;
use crate::access::MEMBER;
use crate::operations::{Desk, Operations};
use crate::{Error, channel as remote};

/// How long a client has to say what it wants.
const REQUEST_TIME: Duration = Duration::from_secs(30);

pub fn serve(
    operations: Arc<Operations>,
    daemon: Daemon,
    mut client: Channel,
) -> Pin<Box<dyn Future<Output = io::Result<()>> + Send>> {
    Box::pin(async move {
        let Some((request, fds)) = tokio::time::timeout(REQUEST_TIME, greet(&daemon, &mut client)).await??
        else {
            return Ok(());
        };
        let reply = match request {
            Request::Run(order) => attend::run(&daemon, order.admission(fds, None), &mut client).await?,
            Request::For(wanted, errand) => run_errand(&daemon, &wanted, errand, &mut client).await?,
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
            Request::Petition(caller, petition) => answer(
                while_connected(
                    &mut client,
                    hear(Desk { operations, daemon, caller: caller.into(), visit: None }, petition),
                )
                .await?,
            ),
            Request::Access => answer(operations.access().map(|access| {
                let mut status = serde_json::json!(*access);
                status["uplink"] = serde_json::json!(*operations.uplink.standing.lock());
                Reply::Json(status.to_string())
            })),
            Request::ReloadAccess => answer(operations.reload(&daemon).await.map(|()| Reply::Done)),
            Request::ReloadPasskeys => {
                answer(operations.reload_passkeys(&daemon).await.map(|()| Reply::Done))
            }
            Request::Machine => {
                answer(unblock(move || remote::introduce(&operations.state)).await.map(Reply::Json))
            }
            Request::Carry(carriage) => remote::serve(operations, daemon, *carriage, &mut client).await?,
            Request::Dial(brief) => answer(
                crate::uplink::replace(&operations, &daemon, brief.map(|brief| *brief))
                    .await
                    .map(|()| Reply::Done),
            ),
            Request::Uplink(standing) => {
                *operations.uplink.standing.lock() = Some(standing);
                Reply::Done
            }
            Request::KeptOut(user, purpose) => {
                let event =
                    Event::RelayRefuse { user, purpose: purpose.name(), reason: "hosted-relay", by: "roost" };
                daemon.record(event).await.map(|()| Reply::Done)?
            }
            Request::Status => Reply::Status(Status {
                pid: std::process::id(),
                version: VERSION.to_owned(),
                protocol: PROTOCOL,
                sessions: daemon.count().await,
                descriptors: unblock(|| std::fs::read_dir("/dev/fd").map(Iterator::count)).await?,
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
    let sessions = if may_retire { daemon.retire_if_idle().await } else { daemon.count().await };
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

async fn run_errand(
    daemon: &Daemon,
    wanted: &str,
    errand: Errand,
    client: &mut Channel,
) -> io::Result<Reply> {
    let session = match session_match::pick(daemon.sessions_with_ended().await, wanted) {
        Err(airlock_control::Error::NoSuchSession(_)) => return Ok(Reply::NoSuchSession),
        Err(error) => return Ok(Reply::Refused(error.to_string())),
        Ok(session) => session,
    };
    let info = || Box::new(session.info());
    Ok(answer(match errand {
        Errand::Attach(seating, size) => return attend::attach(&session, seating, size, client).await,
        Errand::Read { with_history } => {
            session.console().map(|console| Reply::Text(info(), console.text(with_history)))
        }
        Errand::Send { text, enter } => session.send(&text, enter).await.map(|()| Reply::Done),
        Errand::Wait(condition, limit) => {
            let waited = while_connected(client, session.wait(&condition, limit)).await?;
            waited.map(|waited| Reply::Waited(info(), waited, session.outcome()))
        }
        Errand::Rename(name) => {
            daemon.rename(&session, name).await.map(|()| Reply::Done).map_err(|error| error.to_string())
        }
        Errand::Kill => {
            let outcome = session.kill().await;
            Ok(match session.node().reason() {
                // The first note only says that.
                Some(Reason::Killed) => Reply::Killed(info().id, outcome.notes.into_iter().skip(1).collect()),
                _ => Reply::Waited(info(), Waited::Met, Some(outcome)),
            })
        }
    }))
}

async fn hear(desk: Desk, petition: Petition) -> Result<Reply, String> {
    match petition {
        Petition::Tools => Ok(Reply::Tools(desk.tools()?.into_iter().map(str::to_owned).collect())),
        Petition::AwaitOtherTools(known) => loop {
            let reloaded = desk.operations.reloaded();
            if desk.tools().unwrap_or_default() != known {
                return Ok(Reply::Done);
            }
            tokio::select! {
                () = reloaded => {}
                () = desk.daemon.root().ending() => return Ok(Reply::Closing),
            }
        },
        Petition::Call { tool, arguments } => {
            let arguments = serde_json::from_str(&arguments)
                .map_err(|error| format!("the arguments are not JSON: {error}"))?;
            Ok(Reply::Json(desk.call(&tool, arguments).await?.to_string()))
        }
    }
}

/// Gives up `work` if the client goes away.
async fn while_connected<T>(client: &mut Channel, work: impl Future<Output = T>) -> io::Result<T> {
    tokio::select! {
        done = work => Ok(done),
        more = client.receiver.receive::<()>() => Err(more.err().unwrap_or_else(|| io::ErrorKind::InvalidData.into())),
    }
}

async fn select(daemon: &Daemon, selection: &Selection) -> Result<Vec<SessionHandle>, Error> {
    let mut sessions = daemon.sessions().await;
    match selection {
        Selection::One(wanted) => return Ok(vec![session_match::pick(sessions, wanted)?]),
        Selection::Around(folder) => sessions.retain(|session| folder.starts_with(session.workspace())),
        Selection::All => {}
    }
    Ok(sessions)
}

async fn one(daemon: &Daemon, wanted: &str) -> Result<SessionHandle, String> {
    session_match::pick(daemon.sessions().await, wanted).map_err(|error| error.to_string())
}

fn answer(result: Result<Reply, String>) -> Reply {
    result.unwrap_or_else(Reply::Refused)
}

async fn origin(daemon: &Daemon, wanted: &str) -> Result<Reply, String> {
    let session = one(daemon, wanted).await?;
    // Read again, the policy would be the host user's, with its secrets and tools.
    if session.info().owner.is_some_and(|owner| owner.starts_with(MEMBER)) {
        return Err(
            "a member's session keeps the policy that it started with; `airlock session allow` opens a host"
                .to_owned(),
        );
    }
    Ok(Reply::Origin(session.info().id, session.origin().await?))
}

async fn revoke(sessions: Vec<SessionHandle>, keep_running: bool) -> Reply {
    join_all(sessions.iter().map(|session| session.revoke(keep_running))).await;
    Reply::Sessions(sessions.iter().map(SessionHandle::info).collect())
}
