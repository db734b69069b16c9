//! Those who vouch for a person's address.

mod github;
mod oidc;

use std::error::Error;

use airlock_base::output::print_notice;
use airlock_proxy::Egress;
use axum::http::StatusCode;
use sha2::{Digest, Sha256};
use url::Url;

use super::refusal::{Answer, Refusal};

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Oidc,
    Github,
}

impl Kind {
    pub fn name(self) -> &'static str {
        if self == Self::Oidc { "oidc" } else { "github" }
    }
}

pub struct Provider {
    pub kind: Kind,
    pub issuer: String,
    pub client_id: String,
    pub client_secret: String,
}

/// One sign-in, by the authorization code flow with PKCE.
pub struct Attempt {
    pub state: String,
    nonce: String,
    verifier: String,
    callback: String,
}

impl Attempt {
    /// `seed` is a secret of the browser's.
    pub fn new(origin: &str, provider: &Provider, seed: &str) -> Self {
        let name = provider.kind.name();
        let [state, nonce, verifier] = ["state", "nonce", "verifier"]
            .map(|part| hex::encode(Sha256::digest(format!("{name} {part} {seed}"))));
        Self { state, nonce, verifier, callback: format!("{origin}/auth/callback/{name}") }
    }
}

impl Provider {
    /// Returns where to send the browser.
    pub async fn begin(&self, egress: &Egress, attempt: &Attempt) -> Answer<Url> {
        self.explain(match self.kind {
            Kind::Oidc => oidc::begin(self, egress, attempt).await,
            Kind::Github => github::begin(self, attempt),
        })
    }

    /// Returns the provider's id for the person, and their address if it has verified that.
    pub async fn identify(
        &self,
        egress: &Egress,
        attempt: &Attempt,
        code: String,
    ) -> Answer<(String, Option<String>)> {
        self.explain(match self.kind {
            Kind::Oidc => oidc::identify(self, egress, attempt, code).await,
            Kind::Github => github::identify(self, egress, attempt, &code).await,
        })
    }

    fn explain<T>(&self, outcome: Outcome<T>) -> Answer<T> {
        outcome.map_err(|error| {
            let causes = std::iter::successors(Some::<&dyn Error>(&*error), |error| (*error).source());
            print_notice(format_args!(
                "a sign-in with {} has failed: {}",
                self.issuer,
                Vec::from_iter(causes.map(ToString::to_string)).join(": ")
            ));
            Refusal(
                StatusCode::BAD_GATEWAY,
                format!(
                    "the sign-in with {} has failed; try again, or have the roost's log read",
                    self.issuer
                ),
            )
        })
    }
}
