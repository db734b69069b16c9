//! The MCP server, and the access policy that limits its clients.

mod access;
mod agent_runs;
mod changes;
mod protocol_errors;
mod wing;

use serde_json::Value;

use crate::harness::{User, World};

/// The profile of a fake agent, which runs its prompt as a shell script.
pub const SCRIPTED_AGENT: &str = r#"
programs: [sh]
headless:
  args: [-c, 'echo "{\"id\": \"c1\"}"; eval "$(cat)"']
  resume: [-c, 'eval "$(cat)"', "{conversation}"]
  conversation: /id
  answer: /say
"#;

/// Starts a local wing with the scripted agent's profile. `clients` is its `clients.yaml`, or empty for none.
pub fn start_wing(user: User, clients: &str) -> World {
    let world = World::new(user);
    world.write("../.airlock/profiles/scripted.yaml", SCRIPTED_AGENT);
    if !clients.is_empty() {
        world.write("../.airlock/clients.yaml", clients);
    }
    world.outside("airlock wing start --local-only").ok();
    world
}

/// The records of the MCP audit log.
pub fn calls(world: &World) -> Vec<Value> {
    world.read("../.airlock/mcp-audit.log").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn set_clients(world: &World, yaml: &str) {
    world.write("../.airlock/clients.yaml", yaml);
    world.outside("airlock wing reload").ok();
}
