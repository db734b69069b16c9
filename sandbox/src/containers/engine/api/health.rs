//! Runs the containers' health checks, which Podman would leave to systemd's timers. Compose waits for their results.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::client;

/// Docker's intervals: the default, and the one while a container is starting.
const DEFAULT_INTERVAL: Duration = Duration::from_secs(30);
const START_INTERVAL: Duration = Duration::from_secs(5);
/// The pause after a thread could not be started, which happens while the session is at its limit on processes.
const SPAWN_RETRY_DELAY: Duration = Duration::from_secs(1);

/// Starts a thread for each container that starts.
pub fn serve() -> io::Result<Infallible> {
    // A thread ends when its token is dropped, so that a restarted container does not have two.
    let mut tokens = BTreeMap::<String, Arc<()>>::new();
    loop {
        // Podman sends the earlier events first, so none is missed.
        for event in client::events(&[("type", "container"), ("event", "start")], "since=1970-01-02")? {
            let Ok(event) = event else { break };
            let Some(id) = event["Actor"]["ID"].as_str() else { continue };
            let token = Arc::new(());
            let spawn = || {
                let (id, token) = (id.to_owned(), Arc::downgrade(&token));
                // A request fails once the container has stopped.
                std::thread::Builder::new().spawn(move || check_regularly(&id, &token))
            };
            while spawn().is_err() {
                std::thread::sleep(SPAWN_RETRY_DELAY);
            }
            tokens.retain(|_, token| Arc::weak_count(token) > 0);
            tokens.insert(id.to_owned(), token);
        }
    }
}

fn check_regularly(id: &str, token: &Weak<()>) -> io::Result<()> {
    let container: Value = serde_json::from_reader(client::get(&format!("/containers/{id}/json"))?)?;
    let (settings, start) = (&container["Config"]["Healthcheck"], Instant::now());
    if settings["Test"][0].as_str().is_none_or(|kind| kind == "NONE") {
        return Ok(());
    }
    let duration = |key: &str| settings[key].as_u64().filter(|nanos| *nanos > 0).map(Duration::from_nanos);
    let interval = duration("Interval").unwrap_or(DEFAULT_INTERVAL);
    loop {
        let is_starting = duration("StartPeriod").is_some_and(|period| start.elapsed() < period);
        std::thread::sleep(if is_starting { interval.min(START_INTERVAL) } else { interval });
        if token.strong_count() == 0 {
            return Ok(());
        }
        client::get(&format!("/containers/{id}/healthcheck"))?;
    }
}
