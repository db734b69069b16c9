//! The settings of an uplink.

use airlock_base::StateDir;
use airlock_control::caller::Caller;
use airlock_control::uplink::HostedRelay;
use airlock_daemon::enrolment::EnrolmentInfo;

use crate::transport::RoostClient;

/// The settings are read once, when the uplink starts.
pub struct UplinkContext {
    pub state: StateDir,
    /// The process on whose behalf the daemon starts the sessions of remote users.
    pub caller: Caller,
    pub roost: RoostClient,
    /// The user and the wing name that this machine is enrolled with.
    pub info: EnrolmentInfo,
    pub hosted_relay: HostedRelay,
    /// The fingerprint of the machine's key.
    pub fingerprint: String,
}
