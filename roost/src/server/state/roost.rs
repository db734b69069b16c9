//! The root of the shared state, and the directory of wings as one user sees it.

use std::sync::Arc;

use airlock_proxy::Egress;
use airlock_remote::channel::StaticKey;
use airlock_remote::portal::OneTimeLink;

use super::connected_wings::ConnectedWings;
use super::metrics::Metrics;
use super::pending::PendingSignIns;
use super::rate_limits::RateLimits;
use super::user::User;
use crate::server::config::Config;
use crate::server::db::Db;
use crate::server::db::wings::{self, Wing};
use crate::server::http_error::HttpResult;
use crate::wire::{NoSuchWing, WingInfo};

/// The extractor with which a handler gets the [`Roost`].
pub type RoostState = axum::extract::State<Arc<Roost>>;

pub struct Roost {
    pub config: Config,
    /// The scheme of the listener, `http` or `https`. A single-user roost builds its origin from this scheme.
    pub scheme: &'static str,
    /// The link with which a browser signs in to a single-user roost.
    pub sign_in_link: Option<OneTimeLink>,
    pub db: Db,
    /// The settings for connections to sign-in providers.
    pub egress: Egress,
    pub rate_limits: Arc<RateLimits>,
    pub connected_wings: ConnectedWings,
    pub pending: PendingSignIns,
    /// The roost's key on the channels that it opens itself, for MCP over HTTP.
    pub mcp_client_key: StaticKey,
    pub metrics: Metrics,
}

impl Roost {
    /// Returns the wings that `user` may use.
    pub async fn list_wings(&self, user: &User) -> HttpResult<Vec<WingInfo>> {
        let wings = self.usable_wings(user, None).await?;
        let with_status =
            |Wing { id, info }| WingInfo { online: self.connected_wings.is_online(&id), ..info };
        Ok(wings.into_iter().map(with_status).collect())
    }

    /// Returns the wing called `name`, if `user` may use that wing.
    pub async fn find_wing(&self, user: &User, name: &str) -> HttpResult<Wing> {
        let mut wings = self.usable_wings(user, Some(name.to_owned())).await?;
        Ok(wings.pop().ok_or_else(|| NoSuchWing(name.to_owned()))?)
    }

    /// A wing whose owner may no longer use the roost is hidden from every user.
    async fn usable_wings(&self, user: &User, name: Option<String>) -> HttpResult<Vec<Wing>> {
        let email = user.email.clone();
        let mut wings = self.db.read(move |db| wings::usable_by(db, &email, name.as_deref())).await?;
        wings.retain(|wing| wing.info.owner.as_deref().is_none_or(|owner| self.config.allows_user(owner)));
        Ok(wings)
    }
}
