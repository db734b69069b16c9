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

/// A policy with a route to `api.test`, with the extra keys `more`. It also allows `other.test`, without a route.
pub fn routed(authority: &Authority, more: &str) -> String {
    format!(
        "secrets: {{TOKEN: {{env: TOKEN}}}}\n\
         network: {{domains: other.test, {}, routes: {{api.test: {{secret: TOKEN, {more}}}}}}}",
        authority.network_keys()
    )
}

/// Writes a policy with `secrets` and two tools, and returns its path. `tool SCRIPT` runs a script with the secret
/// `name` in `$T`, and `bare SCRIPT` runs a script with no secret.
fn policy(world: &World, secrets: &str, name: &str) -> String {
    world.policy(&format!(
        "secrets: {{{secrets}}}\ntools:\n  tool: {{command: [sh, -c], \
         env: {{T: {{secret: {name}}}}}}}\n  bare: {{command: [sh, -c]}}"
    ))
}

/// Runs `script` in a sandbox whose `tool` has one secret, `S`, which comes from `source`.
fn run_with_source(world: &World, source: &str, script: &str) -> Outcome {
    world.sandbox(&["--policy", &policy(world, &format!("S: {source}"), "S")], script).run()
}

/// A script that prints the tool's secret. The tool reverses it, so that it is not redacted.
const REVEAL: &str = "tool 'printf %s \"$T\" | rev' | rev";
