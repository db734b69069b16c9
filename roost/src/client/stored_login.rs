//! `login.json`, which holds the roost's address and this device's token.

use airlock_base::{IoError, StateDir};
use airlock_policy::context::LaunchContext;
use airlock_policy::state_file::{STORED_VERSION, read_stored, write_stored};
use airlock_proxy::Certificate;
use serde::{Deserialize, Serialize};

use super::error::Error;
use crate::state_file;
use crate::transport::RoostClient;
use crate::wire::IssuedToken;

const FILE: &str = "login.json";

#[derive(Serialize, Deserialize)]
pub struct StoredLogin {
    version: u64,
    pub url: String,
    pub user: String,
    token: String,
    /// Extra root certificates with which to verify the roost.
    pub roots: Vec<Certificate>,
}

impl StoredLogin {
    pub fn new(url: String, issued: IssuedToken, roots: Vec<Certificate>) -> Self {
        Self { version: STORED_VERSION, url, user: issued.user, token: issued.token, roots }
    }

    pub fn read(state: &StateDir) -> Result<Self, Error> {
        read_stored(state, FILE, "run `airlock login URL` again")?.ok_or(Error::NotLoggedIn)
    }

    pub fn write(&self, state: &StateDir) -> Result<(), IoError> {
        write_stored(state, FILE, self)
    }

    pub fn remove(state: &StateDir) -> Result<(), IoError> {
        state_file::remove(state, FILE).map(drop)
    }

    pub fn client(&self) -> Result<RoostClient, Error> {
        Ok(RoostClient::new(&LaunchContext::current()?, &self.url, &self.token, &self.roots)?)
    }
}

/// Returns a client for the roost that the user is logged in to.
pub fn logged_in_client(state: &StateDir) -> Result<RoostClient, Error> {
    StoredLogin::read(state)?.client()
}
