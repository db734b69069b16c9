//! The portal, which is the web page that `airlock serve --local` serves.

pub mod browser;
mod http;
mod local_tls;
mod server;
