//! The daemon's side of the control socket. It only translates requests into calls of the actors and of `operations`.

mod client_terminal;
mod connection;
mod detach_key;
mod error;
mod request_panel;
mod request_prompt;
mod session_client;
mod session_requests;
mod wing_requests;

pub use self::connection::serve;
