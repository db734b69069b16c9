//! `roost.db`, the SQLite database of accounts, tokens, organisations and wings. It holds no data from any session.
//!
//! The modules named for a table have blocking functions that take a connection. [`Db`] runs them off the async
//! runtime.

pub mod accounts;
mod error;
mod handle;
mod migrations;
pub mod orgs;
pub mod tokens;
pub mod wings;

pub use self::error::{DbError, NotAllowed, OpenError};
pub use self::handle::Db;
