//! The wings that are connected. Each keeps one connection for orders, and dials back for each channel, so that a slow
//! channel holds up no other.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use airlock_base::output::print_notice;
use airlock_remote::fingerprint::parse_fingerprint;
use airlock_remote::line::Line;
use axum::extract::{Path, State, WebSocketUpgrade};
use axum::response::Response;
use axum::routing::{delete, get};
use axum::{Json, Router};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::db::tokens::{self, Token};
use super::db::wings;
use super::holder::WingToken;
use super::refusal::{Answer, absent};
use super::{Roost, Shared};
use crate::quota::Seats;
use crate::wire::{Hello, MISSED_BEATS, Opening, Order, PROTOCOL, Welcome};

const ANSWER_TIME: Duration = Duration::from_secs(10);
const MOST_ORDERS: usize = 256;
const MOST_CHANNELS: usize = 16_384;
const MOST_CHANNELS_EACH: usize = 256;
const OFFLINE: &str = "that wing is offline; on its machine, `airlock wing status` says why";

/// Both maps are by the id of a wing's token.
pub struct Switchboard {
    wings: Mutex<HashMap<String, mpsc::Sender<Box<Order>>>>,
    tickets: Mutex<HashMap<(String, String), oneshot::Sender<Line>>>,
    pub seats: Seats,
}

impl Switchboard {
    pub fn new() -> Self {
        Self {
            wings: Mutex::default(),
            tickets: Mutex::default(),
            seats: Seats::new(MOST_CHANNELS_EACH, MOST_CHANNELS),
        }
    }

    pub fn count(&self) -> usize {
        self.wings.lock().len()
    }

    pub fn is_online(&self, wing: &str) -> bool {
        self.wings.lock().contains_key(wing)
    }

    pub fn order(&self, wing: &str, order: Order) -> Result<(), &'static str> {
        self.wings
            .lock()
            .get(wing)
            .ok_or(OFFLINE)?
            .try_send(Box::new(order))
            .map_err(|_| "that wing is busy; try again")
    }

    /// Has `wing` dial back.
    pub async fn call(&self, wing: &str, opening: Opening) -> Result<Line, &'static str> {
        let (answer, answered) = oneshot::channel();
        {
            let mut tickets = self.tickets.lock();
            tickets.retain(|_, caller| !caller.is_closed());
            tickets.insert((wing.to_owned(), opening.ticket.clone()), answer);
        }
        self.order(wing, Order::Open(opening))?;
        timeout(ANSWER_TIME, answered)
            .await
            .ok()
            .and_then(Result::ok)
            .ok_or("that wing does not answer; try again")
    }
}

pub fn routes() -> Router<Arc<Roost>> {
    Router::new()
        .route("/uplink/connect", get(connect))
        .route("/uplink/channel/{ticket}", get(dial_back))
        .route("/uplink/enrolment", delete(leave))
}

async fn connect(State(roost): Shared, WingToken(token): WingToken, upgrade: WebSocketUpgrade) -> Response {
    Line::accept(upgrade, move |mut line| async move {
        let Err(reason) = attend(&roost, &token, &mut line).await;
        line.close(&reason).await;
    })
}

async fn attend(roost: &Roost, token: &Token, line: &mut Line) -> Result<Infallible, String> {
    let hello: Hello =
        timeout(ANSWER_TIME, line.inbound.json()).await.map_err(|_| "the wing has not said hello")??;
    if hello.protocol != PROTOCOL {
        return Err(format!(
            "this roost speaks protocol {PROTOCOL}, and the wing {}; upgrade the older one",
            hello.protocol
        ));
    }
    let hello = Hello { key: parse_fingerprint(&hello.key)?, ..hello };
    let id = token.id.clone();
    let name = roost.db.write(move |db| wings::greet(db, &id, &hello)).await?;
    let (heartbeat_seconds, stun) = (roost.config.heartbeat.as_secs(), roost.config.stun.clone());
    let (sender, mut orders) = mpsc::channel(MOST_ORDERS);
    roost.board.wings.lock().insert(token.id.clone(), sender);
    print_notice(format_args!("the wing {name} has connected"));
    let welcome = Welcome { user: token.email.clone(), name: name.clone(), heartbeat_seconds, stun };
    let serving = give_orders(line, &welcome, &mut orders, roost.config.heartbeat);
    let Err(reason) = roost.while_valid(token, || async { Ok(()) }, serving).await;
    drop(orders);
    let mut wings = roost.board.wings.lock();
    if wings.get(&token.id).is_some_and(mpsc::Sender::is_closed) {
        wings.remove(&token.id);
    }
    drop(wings);
    print_notice(format_args!("the wing {name} has gone: {}", tokens::plain(&reason)));
    Err(reason)
}

async fn give_orders(
    line: &mut Line,
    welcome: &Welcome,
    orders: &mut mpsc::Receiver<Box<Order>>,
    heartbeat: Duration,
) -> Result<Infallible, String> {
    let (Line { outbound, inbound }, beats) = (line, tokio::sync::Semaphore::new(0));
    let speaking = async {
        outbound.json(welcome).await?;
        let mut beating = tokio::time::interval(heartbeat);
        beating.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                order = orders.recv() => outbound.json(&order.ok_or("another machine has connected with this wing's token")?).await?,
                _ = beating.tick() => {
                    beats.add_permits(1);
                    outbound.json(&Order::Beat).await?;
                }
            }
        }
    };
    let listening = async {
        loop {
            timeout(MISSED_BEATS * heartbeat, inbound.receive())
                .await
                .map_err(|_| "the wing has fallen silent")??;
            beats.try_acquire().map_err(|_| "the wing speaks out of turn")?.forget();
        }
    };
    tokio::select! {
        ended = speaking => ended,
        ended = listening => ended,
    }
}

async fn dial_back(
    State(roost): Shared,
    WingToken(token): WingToken,
    Path(ticket): Path<String>,
    upgrade: WebSocketUpgrade,
) -> Answer<Response> {
    let caller = roost
        .board
        .tickets
        .lock()
        .remove(&(token.id, ticket))
        .ok_or_else(|| absent("nobody waits for that channel any more"))?;
    // If the caller has gone since, dropping the line closes it.
    Ok(Line::accept(upgrade, |line| async move { drop(caller.send(line)) }))
}

async fn leave(State(roost): Shared, WingToken(token): WingToken) -> Answer<Json<()>> {
    let log_line = format!("the wing with the token {} has unenrolled itself", token.id);
    roost
        .db
        .change(log_line, move |db| tokens::revoke(db, &token.email.unwrap_or_default(), &token.id))
        .await
        .map(Json)
}
