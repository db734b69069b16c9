//! Waits for a terminal to show a text, or to fall quiet.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, sleep_until};

use super::console::{Console, State};
use super::screen::Screen;

/// The least time between two searches of the screen.
const SEARCH_PAUSE: Duration = Duration::from_millis(20);

/// What to wait for. With both, the text comes first; with neither, it is the session's end.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Condition {
    /// A text that is on the screen or in its history, or is printed meanwhile.
    pub contains: Option<String>,
    /// A time without output, which counts from the start of the wait at the earliest.
    pub idle: Option<Duration>,
}

/// How a wait ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Waited {
    /// The condition holds.
    Met,
    /// The session ended, and the text never came.
    Ended,
    /// The time ran out.
    TimedOut,
}

/// A text that is looked for in the output as it comes, where it is found even if it scrolls away at once.
pub(super) struct Sought {
    text: String,
    is_found: AtomicBool,
}

impl Sought {
    /// As [`Screen::feed`].
    pub fn feed(all: &mut Vec<Weak<Self>>, screen: &mut Screen, output: &[u8]) -> String {
        all.retain(|sought| sought.strong_count() > 0);
        let Some(longest) = all.iter().filter_map(|sought| Some(sought.upgrade()?.text.len())).max() else {
            screen.emulator.printed = None;
            return screen.feed(output);
        };
        screen.emulator.printed.get_or_insert_default();
        let answers = screen.feed(output);
        let printed = screen.emulator.printed.get_or_insert_default();
        for sought in all.iter().filter_map(Weak::upgrade).filter(|sought| printed.contains(&sought.text)) {
            sought.is_found.store(true, Ordering::Relaxed);
        }
        printed.drain(..printed.floor_char_boundary(printed.len().saturating_sub(longest)));
        answers
    }
}

impl Console {
    pub(crate) async fn wait(&self, Condition { contains, idle }: &Condition) -> Waited {
        if let Some(text) = contains
            && !self.shows(text).await
        {
            return Waited::Ended;
        }
        if let Some(idle) = idle {
            let closed = self.until(|state| state.last_text.as_ref().map(drop));
            futures_util::future::select(Box::pin(closed), Box::pin(self.quiet_for(*idle))).await;
        }
        Waited::Met
    }

    async fn shows(&self, text: &str) -> bool {
        let sought = Arc::new(Sought { text: text.to_owned(), is_found: AtomicBool::new(false) });
        // A prompt ends in a space, which a line's text has lost.
        let search = |state: &State, with_history| {
            let is_there =
                sought.is_found.load(Ordering::Relaxed) || (state.text(with_history) + " ").contains(text);
            (is_there || state.last_text.is_some()).then_some(is_there)
        };
        let mut found = self.change(|state| {
            state.sought.retain(|sought| sought.strong_count() > 0);
            state.sought.push(Arc::downgrade(&sought));
            search(state, true)
        });
        while found.is_none() {
            sleep(SEARCH_PAUSE).await;
            let changed = self.changed.notified();
            found = search(&self.lock(), false);
            if found.is_none() {
                changed.await;
            }
        }
        found == Some(true)
    }

    async fn quiet_for(&self, time: Duration) {
        let mut since = Instant::now();
        loop {
            sleep_until(since + time).await;
            let last = self.lock().last_output;
            if last <= since {
                return;
            }
            since = last;
        }
    }
}
