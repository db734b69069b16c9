//! The account that the host was last logged in to. Without this record, a session could log the host out, and then
//! log it in to another account as if that were its first login.

use std::io;

use airlock_base::AbsPath;
use serde::{Deserialize, Serialize};

use super::session_tokens::Account;
use crate::session::agent_state::files;

const VERSION: u32 = 1;

/// This is a stored format. It holds no token.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AccountRecord {
    v: u32,
    pub account: Option<Account>,
    /// Whether it was a session that removed the host's last login.
    pub logged_out_by_session: bool,
}

impl AccountRecord {
    pub fn load(path: &AbsPath) -> io::Result<Self> {
        let Some(file) = files::read(&files::resolved(path)?)? else {
            return Ok(Self { v: VERSION, account: None, logged_out_by_session: false });
        };
        let record = serde_json::from_slice(&file.bytes).ok().filter(|record: &Self| record.v == VERSION);
        record
            .ok_or_else(|| io::Error::other(format!("{path} is damaged or from a newer Airlock; remove it")))
    }

    pub fn save(&self, path: &AbsPath) -> io::Result<()> {
        if let Some(folder) = path.parent() {
            airlock_base::folder::create_private(&folder)?;
        }
        files::write_private(path, &serde_json::to_vec(self)?)
    }
}
