//! An agent's login to its own provider, for one session.
//!
//! The real tokens stay in the user's own files, which are the only lasting record of them. If the login is routed, the
//! session's copies hold placeholders, and the proxy swaps them. Routed or not, a renewal is written to the host's file
//! by the proxy's handler, and any other change of a token has to pass the account guard.

mod account_guard;
mod account_record;
mod browser;
mod documents;
mod exchange;
mod host_files;
mod login_page;
mod message;
mod session_tokens;
mod token;

use std::io;
use std::sync::Arc;

use airlock_base::AbsPath;
use airlock_base::state_dir::digest_name;
use airlock_policy::spec::{FieldRole, LoginField, LoginProviderSpec, StateSpec};
use parking_lot::Mutex;

pub use self::account_guard::{NewValues, Verdict};
pub use self::browser::{LoginBrowser, connect_login};
pub use self::documents::value_in;
use self::host_files::{HostFiles, HostLogin};
use self::session_tokens::SessionTokens;
pub use self::token::has_other_placeholder;
use crate::redact::LivePatterns;

/// The folder in the state directory with a lock and an account record for each login file.
const LOGINS_FOLDER: &str = "logins";

/// Unless a method is asynchronous, it may block.
pub struct ProviderLogin {
    spec: LoginProviderSpec,
    host: HostFiles,
    /// Whoever holds an `flock` on this file may renew the login.
    renewal_lock: AbsPath,
    account_record: AbsPath,
    tokens: Mutex<SessionTokens>,
    /// The real tokens that a response could echo.
    patterns: LivePatterns,
}

impl ProviderLogin {
    /// `None` if the state folder has no login provider.
    pub fn new(state: &StateSpec, state_dir: &AbsPath) -> Option<Arc<Self>> {
        let spec = state.login_provider.clone()?;
        let name = digest_name(&state.folder.join(&spec.fields.first()?.file));
        let folder = state_dir.join(LOGINS_FOLDER);
        Some(Arc::new(Self {
            host: HostFiles::new(state, &spec),
            renewal_lock: folder.join(format!("{name}.lock")),
            account_record: folder.join(format!("{name}.json")),
            tokens: Mutex::default(),
            patterns: LivePatterns::default(),
            spec,
        }))
    }

    pub fn is_routed(&self) -> bool {
        self.spec.is_routed
    }

    /// The login's fields in the file of this name.
    pub fn fields_in(&self, file: &str) -> impl Iterator<Item = &LoginField> {
        self.spec.fields.iter().filter(move |field| field.file == file)
    }

    /// Whether the host's login has a credential that would have to be withheld from a routed session.
    pub fn has_unroutable_secret(&self) -> io::Result<bool> {
        let is_possible =
            self.is_routed() && self.spec.fields.iter().any(|field| field.role == FieldRole::OtherSecret);
        Ok(is_possible && self.host_login()?.token(FieldRole::OtherSecret).is_some())
    }

    /// Reads the host's login. The session's record of the tokens that the host has by now is dropped, so that it
    /// cannot bring them back once the host has renewed them.
    fn host_login(&self) -> io::Result<HostLogin> {
        let host = self.host.read(&self.spec)?;
        self.tokens.lock().forget_saved(&host.tokens);
        Ok(host)
    }

    /// Call this, with the lock of the host's folder, after a change of the session's has been written to the host.
    pub fn note_saved(&self) -> io::Result<()> {
        self.host_login()?;
        self.note_host_login()
    }
}
