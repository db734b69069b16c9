//! Opens a channel from a user to a wing, and tracks whether the user may keep using it.

use airlock_control::remote_channel::Purpose;
use airlock_remote::channel::Transport;
use airlock_remote::portal::credentials::new_token;
use tracing::warn;

use super::error::RelayError;
use super::revocation::{check_token, run_until_revoked};
use crate::limits::ChannelPermit;
use crate::server::db::wings::Wing;
use crate::server::http_error::HttpError;
use crate::server::state::{Roost, User};
use crate::wire::{IncomingChannel, UplinkMessage};

/// A user's authorization for one open channel.
pub struct ChannelAccess<'a> {
    roost: &'a Roost,
    user: &'a User,
    /// The wing, with the user's role on it, as it was when the channel opened.
    pub wing: Wing,
    _permit: ChannelPermit,
}

/// Returns the authorization, and the connection to the wing's uplink.
pub async fn open_channel<'a>(
    roost: &'a Roost,
    user: &'a User,
    wing_name: &str,
    origin: String,
    purpose: Purpose,
) -> Result<(ChannelAccess<'a>, Transport), RelayError> {
    let wing = roost.find_wing(user, wing_name).await?;
    if !purpose.may_be_relayed(wing.info.hosted_relay) {
        record_relay_denial(roost, user, &wing, purpose);
        return Err(RelayError::RelayDenied);
    }
    let permit = roost.connected_wings.channel_limiter.try_acquire(&user.email)?;
    let request = IncomingChannel {
        ticket: new_token().map_err(HttpError::from)?,
        user: user.email.clone(),
        claim: wing.info.role,
        origin,
        purpose,
    };
    let connection = roost.connected_wings.open_channel(&wing.id, request).await?;
    Ok((ChannelAccess { roost, user, wing, _permit: permit }, connection))
}

/// Records the denial in the roost's log and metrics, and notifies the wing, which records it in its audit log.
fn record_relay_denial(roost: &Roost, user: &User, wing: &Wing, purpose: Purpose) {
    let purpose_name = purpose.name();
    let notification = UplinkMessage::RelayDenied { user: user.email.clone(), purpose };
    let suffix = match roost.connected_wings.send(&wing.id, notification) {
        Ok(()) => "",
        Err(_) => ", which could not be notified",
    };
    warn!(
        "{} was refused a {purpose_name} channel by hosted_relay of {}{suffix}",
        user.email, wing.info.name
    );
    roost.metrics.relay_refusals.inc();
}

impl ChannelAccess<'_> {
    /// Runs `task` until it completes, the user's token becomes invalid, or the user's role on the wing changes.
    pub async fn run_until_revoked<T>(
        &self,
        task: impl Future<Output = Result<T, RelayError>>,
    ) -> Result<T, RelayError> {
        run_until_revoked(self.roost, || self.check(), task).await
    }

    async fn check(&self) -> Result<(), RelayError> {
        check_token(self.roost, &self.user.token).await?;
        let current = self.roost.find_wing(self.user, &self.wing.info.name).await?;
        if current.id != self.wing.id || current.info.role != self.wing.info.role {
            return Err(RelayError::RoleChanged);
        }
        Ok(())
    }
}
