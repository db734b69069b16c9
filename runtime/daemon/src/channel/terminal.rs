//! The terminal channel: one place at one session's terminal.

use airlock_actors::SessionHandle;
use airlock_actors::terminal::{Attachment, Output, Seating, Size};
use airlock_remote::cipher::{Fault, Message};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::watch;

use super::link::{Inbound, Link, Outbound};
use crate::operations::Desk;

/// A browser takes whatever is sent to it, so the daemon stays at most this far ahead of what the page has drawn.
const WINDOW: usize = 256 << 10;
/// How many keys may wait for a program that takes none. What follows them, `Shown` included, waits too.
const READ_AHEAD: usize = 1 << 20;

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum Request {
    /// The first message, and only that.
    Attach {
        seating: Seating,
        size: Size,
    },
    Resize {
        size: Size,
    },
    /// The page has drawn this much more.
    Shown {
        bytes: usize,
    },
}

/// Records the parting, however the channel ends.
struct Seated(SessionHandle, Seating);

impl Drop for Seated {
    fn drop(&mut self) {
        let (session, seating) = (self.0.clone(), self.1);
        if session.node().reason().is_none() {
            tokio::spawn(async move { session.detached(seating).await });
        }
    }
}

pub async fn serve(desk: &Desk, id: &str, Link { inbound, outbound }: &mut Link<'_>) -> Result<(), Fault> {
    let Request::Attach { seating, size } = inbound.json().await? else { return Err(Fault::Unfit) };
    let (session, attachment) = desk.attach(id, seating, size).await?;
    let Seated(session, _) = &Seated(session, seating);
    outbound.send(&json!({"type": "attached"})).await?;
    let unshown = watch::Sender::new(0);
    tokio::select! {
        biased;
        refusal = desk.unseated(session, seating) => Err(refusal.into()),
        gone = listen(&attachment, inbound, &unshown) => gone,
        parted = show(&attachment, outbound, &unshown) => parted,
    }
}

async fn show(
    attachment: &Attachment,
    outbound: &mut Outbound<'_>,
    unshown: &watch::Sender<usize>,
) -> Result<(), Fault> {
    loop {
        // The sender is borrowed here, so it is still there.
        unshown.subscribe().wait_for(|bytes| *bytes < WINDOW).await.ok();
        match attachment.output().await {
            Output::Bytes(bytes) => {
                unshown.send_modify(|ahead| *ahead += bytes.len());
                outbound.bytes(&bytes).await?;
            }
            Output::End(why) => return outbound.send(&json!({"type": "parted", "why": why})).await,
        }
    }
}

async fn listen(
    attachment: &Attachment,
    inbound: &mut Inbound<'_>,
    unshown: &watch::Sender<usize>,
) -> Result<(), Fault> {
    let failed = |error| format!("the terminal has failed: {error}");
    let mut keys = Vec::new();
    loop {
        tokio::select! {
            biased;
            taken = attachment.input(&keys), if !keys.is_empty() => drop(keys.drain(..taken.map_err(failed)?)),
            message = inbound.receive(), if keys.len() < READ_AHEAD => match message? {
                Message::Bytes(typed) => keys.extend(typed),
                Message::Json(Request::Resize { size }) => attachment.resize(size).map_err(failed)?,
                Message::Json(Request::Shown { bytes }) => unshown.send_modify(|ahead| *ahead = ahead.saturating_sub(bytes)),
                Message::Json(Request::Attach { .. }) => return Err(Fault::Unfit),
            },
        }
    }
}
