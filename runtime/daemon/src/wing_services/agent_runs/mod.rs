//! Agent runs. A run is one conversation with a headless agent. Each prompt is a turn, and each turn is a session.
//!
//! The `AgentRunRegistry` actor owns the table of runs and their queued prompts, and decides what follows each turn.
//! While a run is active, an `AgentRun` actor beneath the registry starts its turns and reads their output.

mod handle;
mod output;
mod progress;
mod registry;
mod run_actor;
mod turn;

pub use self::handle::{Run, RunConfig};
pub use self::registry::{AgentRunRegistryHandle, RunError};
pub use self::turn::{QueuedTurn, StartedTurn, TurnPipes};
