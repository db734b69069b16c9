//! The actor that owns one secret's timer, and its command while that runs.

use std::sync::Arc;
use std::time::Duration;

use airlock_sandbox::platform::this_process::time_asleep;
use tokio::time::Instant;

use super::{Refresh, SecretMessage, Source};
use crate::audit::{Audit, Event};
use crate::supervision::{Address, Node, Role, Worker};

const FIRST_BACKOFF: Duration = Duration::from_secs(5);
/// Timers stand still while the machine sleeps, so whether it has slept is checked this often.
const CLOCK_CHECK: Duration = Duration::from_secs(2);

pub struct Refresher;

impl Worker for Refresher {
    type Message = ();
    const ROLE: Role = Role::Refresher;
}

impl Refresher {
    /// The first refresh comes after `first`.
    pub fn new(
        node: &Arc<Node>,
        source: Arc<Source>,
        refresh: Refresh,
        first: Duration,
        store: Address<SecretMessage>,
        audit: Audit,
    ) -> Self {
        node.spawn(async move {
            keep_fresh(refresh, first, time_asleep, || refresh_once(&source, &store, &audit)).await;
            Ok(())
        });
        Self
    }
}

/// Says whether it worked. The store has the outcome before the log does.
async fn refresh_once(source: &Arc<Source>, store: &Address<SecretMessage>, audit: &Audit) -> bool {
    let fetched = source.fetch().await.map_err(|failure| source.explain(&failure, &audit.patterns, &[]));
    // A store that has stopped stops this actor too.
    let Ok(stored) = store.ask(|reply| SecretMessage::Refreshed(source.clone(), fetched, reply)).await else {
        return false;
    };
    let (secret, worked) = (source.name.clone(), stored.is_ok());
    audit
        .note(match stored {
            Ok(()) => Event::SecretRefresh { secret },
            Err(error) => Event::SecretStale { secret, error },
        })
        .await;
    worked
}

async fn keep_fresh<F: Future<Output = bool>>(
    refresh: Refresh,
    first: Duration,
    asleep: impl Fn() -> Duration,
    attempt: impl Fn() -> F,
) {
    let (start, mut pause, mut backoff) = (Instant::now(), first, FIRST_BACKOFF);
    let clock = || start.elapsed() + asleep();
    loop {
        let due = clock() + pause;
        while let Some(left) = due.checked_sub(clock()).filter(|left| !left.is_zero()) {
            tokio::time::sleep(left.min(CLOCK_CHECK)).await;
        }
        (pause, backoff) = match attempt().await {
            true => (refresh.every, FIRST_BACKOFF),
            false => {
                (backoff.min(refresh.max_backoff), (backoff * 2).min(refresh.max_backoff.max(FIRST_BACKOFF)))
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use tokio::time::{sleep, timeout};

    use super::*;

    const REFRESH: Refresh =
        Refresh { every: Duration::from_secs(100), max_backoff: Duration::from_secs(30) };

    /// The seconds at which attempts are made, while the machine is awake, if those in `failing` fail.
    async fn attempts(refresh: Refresh, failing: &[usize], asleep: &Cell<Duration>, until: u64) -> Vec<u64> {
        let (start, times) = (Instant::now(), RefCell::new(Vec::new()));
        let attempt = || async {
            times.borrow_mut().push(start.elapsed().as_secs());
            !failing.contains(&times.borrow().len())
        };
        let running = keep_fresh(refresh, refresh.every, || asleep.get(), attempt);
        timeout(Duration::from_secs(until), running).await.unwrap_err();
        times.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn retries_back_off_to_the_limit_and_start_afresh_after_a_success() {
        let times = attempts(REFRESH, &[2, 3, 4, 5, 6, 8], &Cell::default(), 550).await;
        assert_eq!(times, [100, 200, 205, 215, 235, 265, 295, 395, 400, 500]);
        let impatient = Refresh { max_backoff: Duration::from_secs(1), ..REFRESH };
        assert_eq!(attempts(impatient, &[1, 2], &Cell::default(), 150).await, [100, 101, 102]);
    }

    #[tokio::test(start_paused = true)]
    async fn waking_from_suspend_refreshes_what_is_overdue() {
        let asleep = Cell::default();
        let suspend = async {
            sleep(Duration::from_secs(11)).await;
            asleep.set(Duration::from_secs(3600));
        };
        assert_eq!(tokio::join!(attempts(REFRESH, &[], &asleep, 150), suspend).0, [12, 112]);
    }
}
