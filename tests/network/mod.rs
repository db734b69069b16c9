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

use crate::harness::{Background, HttpServer};

/// A policy that resolves `a.test` and `b.test` to loopback, and allows neither.
pub const LOOPBACK_HOSTS: &str = "network: {hosts: {a.test: 127.0.0.1, b.test: 127.0.0.1}}";

/// A script that fetches from `server` through a tunnel to `host`. It prints the body, or `refused` if the proxy
/// responds 403, or else curl's error.
pub fn fetch_script(host: &str, server: &HttpServer) -> String {
    format!("curl -sSp http://{host}:{} 2>&1 | sed 's/.*response 403$/refused/'", server.port)
}

/// Runs [`fetch_script`] in a session's shell.
pub fn fetch(shell: &mut Background, host: &str, server: &HttpServer) -> String {
    shell.eval(&fetch_script(host, server))
}
