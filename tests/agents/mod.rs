//! Coding agents in a sandbox: their profiles, their credentials and their state. Unless a test runs a real agent, a
//! shell script with the agent's profile takes its place.

mod api_keys;
mod credentials;
mod image_paste;
mod instructions;
mod login;
mod profiles;
mod questions;
mod real_agents;
mod state;

/// The API key that the launcher has and the agent must never see.
const KEY: &str = "sk-real-key-5d1e0b7c";
/// A part of the lines that Airlock adds to an agent's instructions.
const SANDBOX_LINE: &str = "You run in an Airlock sandbox.";

// Scripts that turn off each agent's telemetry.
pub const QUIET_CLAUDE: &str = "export CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1";
pub const QUIET_CODEX: &str = "mkdir -p ~/.codex; echo 'analytics.enabled = false' >~/.codex/config.toml";
pub const QUIET_GEMINI: &str =
    r#"mkdir -p ~/.gemini; echo '{"privacy": {"usageStatisticsEnabled": false}}' >~/.gemini/settings.json"#;
