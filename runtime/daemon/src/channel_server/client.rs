//! The client of one channel, and the checks that it must keep passing while the channel is open.

use std::time::Duration;

use airlock_actors::Stopwatch;
use airlock_control::remote_channel::Purpose;

use super::error::Rejection;
use crate::access::{AccessPolicy, ChannelUser};
use crate::operations::CallContext;
use crate::wing_services::passkey_gate::PeerIdentity;

/// How often the sign-in and the lease are checked. They are polled because timers stop while the machine is suspended.
const EXPIRY_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A client that has completed the handshake.
pub struct ChannelClient {
    pub context: CallContext,
    pub user: ChannelUser,
    pub identity: PeerIdentity,
    /// The origin of the page that opened the channel, or of the roost.
    pub origin: String,
    /// The time since the carrier asserted who the user is.
    pub lease_age: Stopwatch,
}

impl ChannelClient {
    /// Whether the wing is unlocked, or this client has signed in.
    pub fn is_admitted(&self) -> Result<bool, Rejection> {
        let services = &self.context.services;
        Ok(services.gate.admits(&self.identity, services.access.current()?.wing.auth_ttl)?)
    }

    /// Completes when the client loses its access to a channel of this purpose.
    pub async fn access_lost(&self, purpose: &Purpose) -> Rejection {
        loop {
            let gate_changed = self.context.services.gate.next_change();
            if let Err(rejection) = self.check_access(purpose) {
                return rejection;
            }
            tokio::time::timeout(EXPIRY_CHECK_INTERVAL, gate_changed).await.ok();
        }
    }

    fn check_access(&self, purpose: &Purpose) -> Result<(), Rejection> {
        let policy = self.context.services.access.current()?;
        policy.channel_user_rights(&self.user)?;
        if self.user.is_agent && self.lease_age.elapsed() >= policy.wing.direct_mcp.lease {
            return Err(Rejection::LeaseEnded);
        }
        // The passkey channel stays open on a locked wing, because clients sign in through it.
        if *purpose != Purpose::Passkey && !self.is_admitted()? {
            return Err(self.locked_rejection(&policy));
        }
        Ok(())
    }

    fn locked_rejection(&self, policy: &AccessPolicy) -> Rejection {
        match &policy.roost {
            Some(roost) if self.user.is_agent => Rejection::NeedsApproval {
                origin: self.origin.clone(),
                wing: roost.name.clone(),
                key: self.identity.key.clone(),
            },
            _ => Rejection::Locked,
        }
    }
}
