//! What the daemon is asked to run, as plain values.

pub mod agent_state;
pub mod argument_rules;
pub mod boundary;
pub mod secret;
pub mod session;
pub mod session_name;
pub use self::agent_state::{
    Destination, LARGEST_COPY, LoginSpec, Names, STAND_IN_PREFIX, SettingsSpec, StateSpec, is_log,
};
pub use self::argument_rules::{ArgumentPattern, ArgumentRules};
pub use self::boundary::BoundarySpec;
pub use self::secret::{Refresh, SHORTEST_SECRET, SecretSpec, SourceSpec};
pub use self::session::{Reload, SandboxSpec, SessionSpec, TOOL_STATE, Tie, ToolSpec};
pub use self::session_name::SessionName;
