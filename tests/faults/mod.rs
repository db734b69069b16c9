//! Airlock under failure: killed processes, panics, full or hung disks, and malformed requests.

mod campaign;
mod daemon_failures;
mod dead_mount;
mod failing_disk;
mod injection;
mod lost_state_dir;
mod mutated_requests;
mod stalled_bubblewrap;
mod stopped_daemon;
mod testbed;
mod workload;

/// The value of `AIRLOCK_CAMPAIGN_<name>`, or `default`.
fn campaign_setting(name: &str, default: u64) -> u64 {
    std::env::var(format!("AIRLOCK_CAMPAIGN_{name}")).map_or(default, |text| text.parse().unwrap())
}
