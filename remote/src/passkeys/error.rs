//! The errors of changing the passkeys.

/// Why a change to the passkeys was not made.
#[derive(Debug, thiserror::Error)]
pub enum PasskeyError {
    /// `passkeys.json` could not be locked, read or written.
    #[error(transparent)]
    Storage(#[from] crate::Error),
    /// A passkey with the same fingerprint or credential id exists.
    #[error("that passkey is registered already")]
    AlreadyRegistered,
    /// The user or the wing has reached the limit of pending passkeys.
    #[error(
        "too many passkeys are waiting already; \
         on the machine, run `airlock wing allow` or `airlock wing revoke`"
    )]
    TooManyPending,
    /// No pending passkey matches the selector.
    #[error("no such passkey is waiting; add one in the portal, and see `airlock wing status`")]
    NoPendingMatch,
    /// Several pending passkeys have the selected email address. Each string describes one of them.
    #[error(
        "several passkeys are waiting with that email address ({}); \
         pass --key with the fingerprint that your browser showed",
        .0.join("; ")
    )]
    AmbiguousEmail(Vec<String>),
    /// No passkey matches the selector.
    #[error("there is no such passkey; `airlock wing status` shows them")]
    NoMatch,
    /// The wing cannot be locked, because no passkey could unlock it.
    #[error(
        "no passkey is pinned, so nobody could sign in to the wing; \
         add one in the portal, then run `airlock wing allow`"
    )]
    NothingPinned,
}
