//! Secrets reach tools and routes, and never the agent.

mod expiry;
mod github;
mod leaks;
mod route_changes;
mod routes;
mod sources;
mod tool_rules;
mod tools;

use crate::harness::{Authority, Outcome, RunExt, World};

pub const REDACTED: &str = "Bearer [REDACTED:TOKEN]";
pub const PROTOCOLS: [&str; 2] = ["http/1.1", "h2"];

/// A policy with a route to `api.test`, which has `more` keys; `other.test` is allowed without one.
pub fn routed(authority: &Authority, more: &str) -> String {
    format!(
        "secrets: {{TOKEN: {{env: TOKEN}}}}\nnetwork: {{domains: other.test, {}, routes: {{api.test: {{secret: TOKEN, {more}}}}}}}",
        authority.network_keys()
    )
}

/// `tool SCRIPT` runs a script with the secret `name` in `$T`; `bare SCRIPT` runs one without.
fn policy(world: &World, secrets: &str, name: &str) -> String {
    world.policy(&format!("secrets: {{{secrets}}}\ntools:\n  tool: {{command: [sh, -c], env: {{T: {{secret: {name}}}}}}}\n  bare: {{command: [sh, -c]}}"))
}

fn run(world: &World, source: &str, script: &str) -> Outcome {
    world.sandbox(&["--policy", &policy(world, &format!("S: {source}"), "S")], script).run()
}

/// The test tells the tool to give its secret away, in a form that is not redacted.
const REVEAL: &str = "tool 'printf %s \"$T\" | rev' | rev";
