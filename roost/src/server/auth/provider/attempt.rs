//! The input and the result of one sign-in, for every kind of provider.

use sha2::{Digest, Sha256};

use crate::server::config::Provider;

/// The parameters of one sign-in.
pub struct SignInAttempt {
    /// OAuth's `state`, which ties the provider's redirect to the browser that started the sign-in.
    pub state: String,
    pub nonce: String,
    pub pkce_verifier: String,
    pub redirect_uri: String,
}

impl SignInAttempt {
    /// Derives the secret parameters from `seed`, a random value that is stored only in the browser's cookie.
    pub fn new(origin: &str, provider: &Provider, seed: &str) -> Self {
        let name = provider.kind.name();
        let derive = |parameter: &str| hex::encode(Sha256::digest(format!("{name} {parameter} {seed}")));
        Self {
            state: derive("state"),
            nonce: derive("nonce"),
            pkce_verifier: derive("verifier"),
            redirect_uri: format!("{origin}/auth/callback/{name}"),
        }
    }
}

/// A user's account at a provider.
pub struct Account {
    /// The provider's permanent id for the account.
    pub subject: String,
    /// `None` if the provider has not verified an email address.
    pub verified_email: Option<String>,
}
