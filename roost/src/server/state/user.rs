//! The user on whose behalf a request is made.

use crate::server::db::tokens::Token;

/// An authenticated user, with the token of the user's browser, device or MCP client.
#[derive(Clone)]
pub struct User {
    pub email: String,
    pub token: Token,
}
