//! The state that all request handlers share.

mod connected_wings;
mod metrics;
mod pending;
mod rate_limits;
mod roost;
mod user;

pub use self::connected_wings::{ConnectedWings, WingUnavailable};
pub use self::metrics::Metrics;
pub use self::pending::{PendingAuthorization, PendingDevice, PendingSignIns};
pub use self::rate_limits::{ClientAddress, RateLimits};
pub use self::roost::{Roost, RoostState};
pub use self::user::User;
