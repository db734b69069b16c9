//! The JSON routes with which users manage their wings, tokens and organisations, and the routes for monitoring.

mod monitoring;
mod orgs;
mod tokens;
mod wings;

use std::sync::Arc;

use axum::Router;

pub use self::monitoring::routes as monitoring_routes;
use super::state::Roost;

pub fn routes() -> Router<Arc<Roost>> {
    orgs::routes().merge(tokens::routes()).merge(wings::routes())
}
