//! The actor that owns one secret's timer, and its command while that runs.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use airlock_policy::spec::Refresh;
use airlock_sandbox::platform::this_process::time_asleep;
use tokio::time::Instant;

use super::{SecretMessage, Source};
use crate::audit::{Audit, Event};
use crate::supervision::{Address, Node, Role, Worker};

const FIRST_BACKOFF: Duration = Duration::from_secs(5);
/// Timers stand still while the machine sleeps, so whether it has slept is checked this often.
const CLOCK_CHECK: Duration = Duration::from_secs(2);
/// The shortest pause that a near expiry causes.
const SHORTEST_RENEWAL: Duration = Duration::from_secs(1);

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
            let attempt = || refresh_once(&source, &refresh, &store, &audit);
            keep_fresh(refresh.max_backoff, first, time_asleep, attempt).await;
            Ok(())
        });
        Self
    }
}

/// A secret that expires is read again halfway to its expiry. A source that returns a cached value until
/// that is nearly spent is thus asked ever more often, until it renews the value.
pub fn pause_after_success(refresh: &Refresh, expiry: Option<SystemTime>) -> Duration {
    let left = expiry.map(|expiry| expiry.duration_since(SystemTime::now()).unwrap_or_default());
    let halfway = left.map(|left| (left / 2).max(SHORTEST_RENEWAL));
    halfway.into_iter().chain(refresh.every).min().unwrap_or(Duration::MAX)
}

/// Returns the pause until the next refresh, or `None` after a failure. The store has the outcome before
/// the log does.
async fn refresh_once(
    source: &Arc<Source>,
    refresh: &Refresh,
    store: &Address<SecretMessage>,
    audit: &Audit,
) -> Option<Duration> {
    let fetched = source.fetch().await.map_err(|failure| source.explain(&failure, &audit.patterns, &[]));
    let expiry = fetched.as_ref().ok().and_then(|fetched| fetched.expiry);
    // A store that has stopped stops this actor too.
    let stored = store.ask(|reply| SecretMessage::Refreshed(source.clone(), fetched, reply)).await.ok()?;
    let (secret, worked) = (source.name.clone(), stored.is_ok());
    audit
        .note(match stored {
            Ok(()) => Event::SecretRefresh { secret },
            Err(error) => Event::SecretStale { secret, error },
        })
        .await;
    worked.then(|| pause_after_success(refresh, expiry))
}

async fn keep_fresh<F: Future<Output = Option<Duration>>>(
    max_backoff: Duration,
    first: Duration,
    asleep: impl Fn() -> Duration,
    attempt: impl Fn() -> F,
) {
    let (start, mut pause, mut backoff) = (Instant::now(), first, FIRST_BACKOFF);
    let clock = || start.elapsed() + asleep();
    loop {
        // An expiry is a time of day, and the system's time can jump, as when a virtual machine is resumed.
        let (since, since_by_date) = (clock(), SystemTime::now());
        let waited = || clock().saturating_sub(since).max(since_by_date.elapsed().unwrap_or_default());
        while let Some(left) = pause.checked_sub(waited()).filter(|left| !left.is_zero()) {
            tokio::time::sleep(left.min(CLOCK_CHECK)).await;
        }
        (pause, backoff) = match attempt().await {
            Some(pause) => (pause, FIRST_BACKOFF),
            None => (backoff.min(max_backoff), (backoff * 2).min(max_backoff.max(FIRST_BACKOFF))),
        };
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use tokio::time::{sleep, timeout};

    use super::*;

    const EVERY: Duration = Duration::from_secs(100);
    const MAX_BACKOFF: Duration = Duration::from_secs(30);

    /// The seconds at which attempts are made, while the machine is awake, if those in `failing` fail.
    async fn attempts(
        max_backoff: Duration,
        failing: &[usize],
        asleep: &Cell<Duration>,
        until: u64,
    ) -> Vec<u64> {
        let (start, times) = (Instant::now(), RefCell::new(Vec::new()));
        let attempt = || async {
            times.borrow_mut().push(start.elapsed().as_secs());
            (!failing.contains(&times.borrow().len())).then_some(EVERY)
        };
        let running = keep_fresh(max_backoff, EVERY, || asleep.get(), attempt);
        timeout(Duration::from_secs(until), running).await.unwrap_err();
        times.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn retries_back_off_to_the_limit_and_start_afresh_after_a_success() {
        let times = attempts(MAX_BACKOFF, &[2, 3, 4, 5, 6, 8], &Cell::default(), 550).await;
        assert_eq!(times, [100, 200, 205, 215, 235, 265, 295, 395, 400, 500]);
        let impatient = Duration::from_secs(1);
        assert_eq!(attempts(impatient, &[1, 2], &Cell::default(), 150).await, [100, 101, 102]);
    }

    #[test]
    fn the_pause_is_half_of_what_is_left_unless_refresh_is_shorter() {
        let pause = |every, left| {
            let refresh = Refresh { every, expires: None, max_backoff: MAX_BACKOFF };
            pause_after_success(&refresh, Some(SystemTime::now() + Duration::from_secs(left))).as_secs()
        };
        assert_eq!([901, 451, 61, 0].map(|left| pause(None, left)), [450, 225, 30, 1]);
        assert_eq!([901, 61].map(|left| pause(Some(EVERY), left)), [100, 30]);
    }

    #[tokio::test(start_paused = true)]
    async fn waking_from_suspend_refreshes_what_is_overdue() {
        let asleep = Cell::default();
        let suspend = async {
            sleep(Duration::from_secs(11)).await;
            asleep.set(Duration::from_secs(3600));
        };
        assert_eq!(tokio::join!(attempts(MAX_BACKOFF, &[], &asleep, 150), suspend).0, [12, 112]);
    }
}
