//! The daemon: its lifecycle, its control socket and its audit log.

mod audit_log;
mod blocking_calls;
mod control_socket;
mod lifecycle;

const PROTOCOL: u32 = 4;
