//! The control channel: it keeps the page's cards and feed up to date, and passes the page's calls to the operations.

use std::collections::HashMap;
use std::time::Duration;

use airlock_remote::cipher::Fault;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::{Value, json};
use tokio::time::{MissedTickBehavior, interval};

use super::feed::Feed;
use super::link::{Call, Link};
use crate::operations::Desk;

/// How often the sessions are looked at while a page is open.
const GLANCE: Duration = Duration::from_millis(400);
const MOST_CALLS: usize = 16;

/// The cards that the page has.
#[derive(Default)]
struct Shown(Option<HashMap<Value, Value>>);

impl Shown {
    /// The message that brings the page up to date, unless it is.
    fn update(&mut self, cards: Vec<Value>) -> Option<Value> {
        let old = self.0.take();
        let is_known = |card: &&Value| old.as_ref().and_then(|old| old.get(&card["id"])) == Some(*card);
        let changed: Vec<&Value> = cards.iter().filter(|card| !is_known(card)).collect();
        let is_news = !changed.is_empty() || old.as_ref().is_none_or(|old| old.len() != cards.len());
        let ids: Vec<&Value> = cards.iter().map(|card| &card["id"]).collect();
        let message = is_news.then(|| json!({"type": "cards", "ids": ids, "changed": changed}));
        self.0 = Some(cards.into_iter().map(|card| (card["id"].clone(), card)).collect());
        message
    }
}

pub async fn serve(desk: &Desk, Link { inbound, outbound }: &mut Link<'_>) -> Result<(), Fault> {
    let (mut shown, mut feed) = (Shown::default(), Feed::new(&desk.operations.state).await?);
    let (mut calls, mut glances) = (FuturesUnordered::new(), interval(GLANCE));
    glances.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            call = inbound.json(), if calls.len() < MOST_CALLS => {
                let (Call { id, name, arguments }, desk) = (call?, desk.clone());
                // A task of its own, so that a revocation is seen through even if the page goes away.
                let task = tokio::spawn(async move { desk.call(&name, arguments).await });
                calls.push(async move { (id, task.await.unwrap_or_else(|error| Err(error.to_string()))) });
            }
            Some((id, result)) = calls.next() => {
                // So that the page has the card of a session by the time that it hears of its start.
                if let Some(message) = shown.update(desk.cards().await?) {
                    outbound.send(&message).await?;
                }
                outbound.answer(id, result).await?;
            }
            _ = glances.tick() => {
                let cards = desk.cards().await?;
                let only = desk.is_member()?.then(|| cards.iter().map(|card| card["id"].clone()).collect());
                for message in shown.update(cards).into_iter().chain(feed.news(only).await?) {
                    outbound.send(&message).await?;
                }
            }
        }
    }
}
