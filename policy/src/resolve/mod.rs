//! Resolves a merged policy against the built-in base and the agent's profile.
//!
//! `run` and `explain` start from the same [`ResolvedPolicy`]. Each file here derives one part of a session from it,
//! and `session.rs` assembles the parts into a [`SessionSpec`](crate::spec::SessionSpec).

mod agent_key;
mod agent_login;
mod agent_state;
mod containers;
mod database_env;
mod egress;
mod env_file;
mod environment;
mod files;
mod git_env;
mod git_ssh;
mod network;
mod pnpm_env;
mod resolved_policy;
mod secret_search;
mod session;
mod signing;
mod url_routes;

pub use self::egress::{EGRESS_VARIABLES, own_egress};
pub use self::network::DomainOrigin;
pub use self::resolved_policy::ResolvedPolicy;
pub(crate) use self::session::secret_spec;
