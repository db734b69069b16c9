//! The test harness: throwaway accounts, process control, and local servers and clients.

mod hanging_mount;
mod http_server;
mod isolated;
mod manual;
mod mcp_client;
mod outcome;
mod proc_fs;
mod process;
mod scripted_model;
mod tls;
mod tmux;
mod wait;
mod wheel;
mod world;

pub use hanging_mount::HangingMount;
pub use http_server::{HttpResponse, HttpServer};
pub use isolated::isolated;
pub use manual::{read_repository_file, yaml_examples};
pub use mcp_client::McpClient;
pub use outcome::{BUSY, DENIED, HIDDEN, NOT_FOUND, Outcome, READ_ONLY};
pub use proc_fs::{descendants, has_exited, is_blocked, is_sleep_running, processes_in};
pub use process::{Background, RunExt, kill};
pub use scripted_model::{Api, ScriptedModel};
pub use tls::{Authority, TlsServer};
pub use tmux::Tmux;
pub use wait::{LONG_TIMEOUT, TIMEOUT, accept_tcp, accept_unix, wait_until};
pub use wheel::build_wheel;
pub use world::{CANARY, SECRET, SHELL_TOOLS, User, World};
