//! Asking for access, and granting it to a running session.

mod explain;
mod panel;
mod paths;
mod ports;
mod real_agents;
mod requests;
mod restart;

use crate::harness::{World, wait_until};

/// Waits until the only session has `count` requests, and returns them.
fn wait_for_requests(world: &World, count: usize) -> Vec<serde_json::Value> {
    let mut requests = Vec::new();
    wait_until(&format!("the session has {count} requests"), || {
        requests = world.json(&["ls"])[0]["requests"].as_array().cloned().unwrap_or_default();
        requests.len() == count
    });
    requests
}
