//! Authentication: how each kind of client gets its token, and how a request's token is checked.
//!
//! A browser gets its token in `sign_in`, `airlock login` in `device`, and an MCP client in `oauth`.

mod cookies;
mod device;
mod identity;
mod oauth;
mod pkce;
mod provider;
mod sign_in;

use std::sync::Arc;

use axum::Router;

pub use self::identity::{WingToken, authenticate, user_with_token_kind};
pub use self::oauth::RESOURCE_METADATA_PATH;
use super::state::Roost;

pub fn routes() -> Router<Arc<Roost>> {
    sign_in::routes().merge(device::routes()).merge(oauth::routes())
}
