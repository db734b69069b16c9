//! Commands that let MCP clients and browsers control this machine: `wing`, `mcp`, `serve`, `local-cert` and `pair`.

mod config;
mod lifecycle;
mod local_cert;
mod mcp;
mod passkeys;
mod portal;
mod status;

pub use self::lifecycle::WingCommand;
pub use self::local_cert::LocalCertCommand;
pub use self::mcp::McpCommand;
pub use self::portal::{PairArgs, ServeArgs};
