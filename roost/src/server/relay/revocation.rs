//! Ends a long-lived connection when its access is revoked.

use std::pin::pin;

use futures_util::FutureExt;

use super::error::RelayError;
use crate::server::db::tokens::{self, Token, TokenKind};
use crate::server::http_error::HttpError;
use crate::server::state::Roost;

/// Runs `task` until it completes or `check_access` fails.
///
/// Access is checked at the start, after each change of access in this process, and at each heartbeat, because another
/// process can change the database too. `task` is paused during a check, so a slow database does not prolong access
/// that has been revoked.
pub async fn run_until_revoked<T, Check: Future<Output = Result<(), RelayError>>>(
    roost: &Roost,
    check_access: impl Fn() -> Check,
    task: impl Future<Output = Result<T, RelayError>>,
) -> Result<T, RelayError> {
    let mut access_changes = roost.db.access_changes();
    let mut task = pin!(task);
    loop {
        check_access().await?;
        // Poll the task at least once per check, so that a steady stream of changes cannot starve it.
        if let Some(result) = task.as_mut().now_or_never() {
            return result;
        }
        tokio::select! {
            biased;
            _ = tokio::time::timeout(roost.config.heartbeat, access_changes.changed()) => {}
            result = &mut task => return result,
        }
    }
}

/// Fails if `token` has been revoked or has expired.
pub async fn check_token(roost: &Roost, token: &Token) -> Result<(), RelayError> {
    let id = token.id.clone();
    if roost.db.read(move |db| tokens::is_valid(db, &id)).await? {
        return Ok(());
    }
    match token.kind {
        TokenKind::Wing => Err(HttpError::InvalidWingToken.into()),
        _ => Err(HttpError::NotSignedIn.into()),
    }
}
