//! The benchmarks. Each module is one part, which `benches/run` can select by name.

mod agent_state;
pub mod connections;
mod containers;
mod idle;
mod launch;
mod peers;
mod redaction;
mod roost;
mod terminal;
pub mod tunnel;
mod undo;
mod work;
mod writes;

use crate::harness::fixture::Fixture;
use crate::harness::table::Table;

pub struct Part {
    pub name: &'static str,
    /// Takes the part's measurements and prints its rows.
    pub run: fn(&Fixture, &mut Table),
}

/// Every part, in the order of the table.
pub const PARTS: [Part; 14] = [
    Part { name: "launch", run: launch::run },
    Part { name: "work", run: work::run },
    Part { name: "writes", run: writes::run },
    Part { name: "undo", run: undo::run },
    Part { name: "scale", run: undo::run_at_scale },
    Part { name: "idle", run: idle::run },
    Part { name: "state", run: agent_state::run },
    Part { name: "peers", run: peers::run },
    Part { name: "tunnel", run: tunnel::run },
    Part { name: "connections", run: connections::run },
    Part { name: "redaction", run: redaction::run },
    Part { name: "terminal", run: terminal::run },
    Part { name: "containers", run: containers::run },
    Part { name: "roost", run: roost::run },
];
