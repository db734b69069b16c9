//! The messages of the `SecretStore` actor.

use std::collections::BTreeMap;
use std::sync::Arc;

use airlock_base::Secret;
use tokio::sync::oneshot;

use super::error::{FetchError, LeaseError, RedactionError, RefreshError};
use super::source::{FetchedSecrets, ResolvedSource};
use super::values::Fetched;

/// The secrets for one run of a tool, each with the name of the variable that gets it.
pub type Lease = Vec<(String, Arc<Secret>)>;

pub enum SecretMessage {
    /// Requests the secrets in this map, whose keys are variables and whose values are names of secrets.
    Lease(BTreeMap<String, String>, oneshot::Sender<Result<Lease, LeaseError>>),
    /// Requests the source of each secret, by name.
    Sources(oneshot::Sender<BTreeMap<String, Arc<ResolvedSource>>>),
    /// Replaces all secrets. After an error nothing has changed.
    Replace(FetchedSecrets, oneshot::Sender<Result<(), RedactionError>>),
    /// Reports the result of reading a source again. An error in the reply means that the secret is now stale.
    Refreshed(Arc<ResolvedSource>, Result<Fetched, FetchError>, oneshot::Sender<Result<(), RefreshError>>),
}
