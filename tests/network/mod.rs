//! Which connections leave or enter a sandbox. Every server is started by the test, on loopback or in the test's own
//! network namespace.

mod clients;
mod connection_limits;
mod modes;
mod proxy;
mod published_ports;
mod root_certificates;
mod session_allow;
mod transparent;
mod upstream_proxy;

use crate::harness::{Background, Server};

pub const PINS: &str = "network: {hosts: {a.test: 127.0.0.1, b.test: 127.0.0.1}}";

pub fn fetch(shell: &mut Background, host: &str, server: &Server) -> String {
    shell.ask(&format!("curl -sp http://{host}:{} || echo refused", server.port))
}
