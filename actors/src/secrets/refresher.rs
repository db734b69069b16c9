//! The actor that refreshes one secret. It owns the timer, and the secret's command while that runs.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use airlock_policy::spec::Refresh;
use airlock_sandbox::platform::this_process::time_asleep;

use super::{ResolvedSource, SecretMessage};
use crate::async_io::Stopwatch;
use crate::audit::{Audit, Event};
use crate::supervision::{Address, Node, Role, Worker};

const FIRST_BACKOFF: Duration = Duration::from_secs(5);
/// Timers do not advance while the machine is suspended, so the clocks are compared at this interval.
const SUSPEND_CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// The shortest delay before a refresh, however close the expiry is.
const MIN_RENEWAL_DELAY: Duration = Duration::from_secs(1);

pub struct Refresher;

impl Worker for Refresher {
    type Message = ();
    const ROLE: Role = Role::Refresher;
}

impl Refresher {
    /// The first refresh comes after `first_delay`.
    pub fn new(
        node: &Arc<Node>,
        source: Arc<ResolvedSource>,
        refresh: Refresh,
        first_delay: Duration,
        store: Address<SecretMessage>,
        audit: Audit,
    ) -> Self {
        node.spawn(async move {
            let attempt = || refresh_once(&source, &refresh, &store, &audit);
            refresh_forever(refresh.max_backoff, first_delay, time_asleep, attempt).await;
            Ok(())
        });
        Self
    }
}

/// The delay until the next refresh. A secret that expires is read again halfway to its expiry, so a source that
/// returns a cached value is asked more and more often until it renews the value.
pub fn delay_after_success(refresh: &Refresh, expiry: Option<SystemTime>) -> Duration {
    let interval = refresh.every.unwrap_or(Duration::MAX);
    let Some(expiry) = expiry else { return interval };
    let remaining = expiry.duration_since(SystemTime::now()).unwrap_or_default();
    (remaining / 2).max(MIN_RENEWAL_DELAY).min(interval)
}

/// Returns the delay until the next refresh, or `None` after a failure. The store is updated before the record is
/// written.
async fn refresh_once(
    source: &Arc<ResolvedSource>,
    refresh: &Refresh,
    store: &Address<SecretMessage>,
    audit: &Audit,
) -> Option<Duration> {
    let fetched =
        source.fetch().await.map_err(|failure| source.redact_failure(failure, &audit.patterns, &[]));
    let expiry = fetched.as_ref().ok().and_then(|fetched| fetched.expiry);
    // If the store has stopped, this actor is being stopped too.
    let stored = store.ask(|reply| SecretMessage::Refreshed(source.clone(), fetched, reply)).await.ok()?;
    let (secret, is_success) = (source.name.clone(), stored.is_ok());
    let event = match stored {
        Ok(()) => Event::SecretRefresh { secret },
        Err(error) => Event::SecretStale { secret, error: error.to_string() },
    };
    audit.record_or_log(event).await;
    is_success.then(|| delay_after_success(refresh, expiry))
}

/// Calls `attempt` after each delay, with exponential backoff after failures. `time_suspended` returns the total time
/// for which the machine has been suspended.
async fn refresh_forever<F: Future<Output = Option<Duration>>>(
    max_backoff: Duration,
    first_delay: Duration,
    time_suspended: impl Fn() -> Duration,
    attempt: impl Fn() -> F,
) {
    let (mut delay, mut backoff) = (first_delay, FIRST_BACKOFF);
    loop {
        let stopwatch = Stopwatch::start_with(&time_suspended);
        while let Some(remaining) =
            delay.checked_sub(stopwatch.elapsed()).filter(|remaining| !remaining.is_zero())
        {
            tokio::time::sleep(remaining.min(SUSPEND_CHECK_INTERVAL)).await;
        }
        (delay, backoff) = match attempt().await {
            Some(delay) => (delay, FIRST_BACKOFF),
            None => (backoff.min(max_backoff), (backoff * 2).min(max_backoff.max(FIRST_BACKOFF))),
        };
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use tokio::time::{Instant, sleep, timeout};

    use super::*;

    const EVERY: Duration = Duration::from_secs(100);
    const MAX_BACKOFF: Duration = Duration::from_secs(30);

    /// The times of the attempts, in seconds awake, when the attempts numbered in `failing` fail.
    async fn attempts(
        max_backoff: Duration,
        failing: &[usize],
        time_suspended: &Cell<Duration>,
        until: u64,
    ) -> Vec<u64> {
        let (start, times) = (Instant::now(), RefCell::new(Vec::new()));
        let attempt = || async {
            times.borrow_mut().push(start.elapsed().as_secs());
            (!failing.contains(&times.borrow().len())).then_some(EVERY)
        };
        let running = refresh_forever(max_backoff, EVERY, || time_suspended.get(), attempt);
        timeout(Duration::from_secs(until), running).await.unwrap_err();
        times.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn retries_back_off_to_the_limit_and_reset_after_a_success() {
        let times = attempts(MAX_BACKOFF, &[2, 3, 4, 5, 6, 8], &Cell::default(), 550).await;
        assert_eq!(times, [100, 200, 205, 215, 235, 265, 295, 395, 400, 500]);
        let short_backoff = Duration::from_secs(1);
        assert_eq!(attempts(short_backoff, &[1, 2], &Cell::default(), 150).await, [100, 101, 102]);
    }

    #[test]
    fn the_delay_is_half_the_remaining_lifetime_unless_the_interval_is_shorter() {
        let delay = |every, remaining| {
            let refresh = Refresh { every, expires: None, max_backoff: MAX_BACKOFF };
            delay_after_success(&refresh, Some(SystemTime::now() + Duration::from_secs(remaining))).as_secs()
        };
        assert_eq!([901, 451, 61, 0].map(|remaining| delay(None, remaining)), [450, 225, 30, 1]);
        assert_eq!([901, 61].map(|remaining| delay(Some(EVERY), remaining)), [100, 30]);
    }

    #[tokio::test(start_paused = true)]
    async fn waking_from_suspend_refreshes_what_is_overdue() {
        let time_suspended = Cell::default();
        let suspend = async {
            sleep(Duration::from_secs(11)).await;
            time_suspended.set(Duration::from_secs(3600));
        };
        assert_eq!(tokio::join!(attempts(MAX_BACKOFF, &[], &time_suspended, 150), suspend).0, [12, 112]);
    }
}
