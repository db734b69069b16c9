//! Carries a channel's frames between a WebSocket and the daemon, without the keys to read them.

use std::time::Duration;

use airlock_actors::Channel;
use airlock_sandbox::wire::Inbox;
use axum::extract::ws::{CloseFrame, Message, WebSocket, close_code};
use futures_util::{SinkExt, StreamExt};

use crate::control::client::Client;
use crate::control::protocol::{Remark, Reply, Request};
use crate::remote::Carriage;
use crate::state_dir::StateDir;
use crate::{Context, Error};

/// The most bytes that a WebSocket's last words can hold.
pub const LONGEST_REASON: usize = 123;
const CLOSING_TIME: Duration = Duration::from_secs(5);

/// A daemon that the user has stopped is not started again by a page that was left open.
pub async fn ask(state: &StateDir, request: Request) -> Result<Channel, Error> {
    let state = state.clone();
    let asking = tokio::task::spawn_blocking(move || {
        let client = Client::connect(&state)?.ok_or(Error::NoWing)?;
        client.send(&request, &[]).map(|()| client.socket)
    });
    let socket = asking.await.context("reach the daemon")??;
    let stream = socket.set_nonblocking(true).and_then(|()| tokio::net::UnixStream::from_std(socket));
    Ok(Channel::new(stream.context("reach the daemon")?, Inbox::default()))
}

pub async fn machine(state: &StateDir) -> Result<String, Error> {
    match ask(state, Request::Machine).await?.receiver.receive().await.map_err(Error::LostDaemon)?.0 {
        Reply::Json(json) => Ok(json),
        Reply::Refused(message) => Err(Error::Refused(message)),
        _ => Err(Error::NoWing),
    }
}

pub async fn carry(state: &StateDir, carriage: Carriage, mut socket: WebSocket) {
    let (code, reason) = match ask(state, Request::Carry(Box::new(carriage))).await {
        Ok(daemon) => relay(daemon, &mut socket).await,
        Err(error) => (close_code::ERROR, error.to_string()),
    };
    close(socket, code, &reason).await;
}

pub async fn close(mut socket: WebSocket, code: u16, reason: &str) {
    let reason = reason[..reason.floor_char_boundary(LONGEST_REASON)].into();
    // Closing with unread frames would reset the connection, and the page could miss the last ones.
    let closing = async {
        if socket.send(Message::Close(Some(CloseFrame { code, reason }))).await.is_ok() {
            while let Some(Ok(_)) = socket.recv().await {}
        }
    };
    tokio::time::timeout(CLOSING_TIME, closing).await.ok();
}

/// Returns how to close the WebSocket.
async fn relay(Channel { mut sender, mut receiver }: Channel, socket: &mut WebSocket) -> (u16, String) {
    let (mut to_page, mut from_page) = socket.split();
    let up = async {
        loop {
            match from_page.next().await {
                Some(Ok(Message::Binary(frame))) => {
                    if sender.send(&Remark::Frame(frame.into()), &[]).await.is_err() {
                        // What the daemon said last is still to be passed on.
                        std::future::pending::<()>().await;
                    }
                }
                Some(Ok(Message::Text(_))) => return (close_code::UNSUPPORTED, "plaintext".to_owned()),
                Some(Ok(Message::Ping(_) | Message::Pong(_))) => {}
                Some(Ok(Message::Close(_))) | None => return (close_code::NORMAL, String::new()),
                Some(Err(error)) => return (close_code::PROTOCOL, error.to_string()),
            }
        }
    };
    let down = async {
        loop {
            match receiver.receive().await {
                Ok((Reply::Frame(frame), _)) => {
                    if let Err(error) = to_page.send(Message::Binary(frame.into())).await {
                        return (close_code::ERROR, error.to_string());
                    }
                }
                Ok((Reply::Refused(reason), _)) => return (close_code::POLICY, reason),
                Ok((Reply::Done, _)) => return (close_code::NORMAL, String::new()),
                _ => return (close_code::AWAY, "the daemon has closed the channel".to_owned()),
            }
        }
    };
    tokio::select! {
        ending = up => ending,
        ending = down => ending,
    }
}
