//! The root certificates against which the proxy verifies servers.

use std::io;
use std::path::{Path, PathBuf};

use rustls::{ClientConfig, RootCertStore};
use serde::{Deserialize, Serialize};

use super::crypto::provider;
use super::formats::{Certificate, read_pem};

/// Why root certificates could not be parsed or loaded.
#[derive(Debug, thiserror::Error)]
pub enum RootsError {
    /// The content has a malformed PEM section.
    #[error("it is not valid PEM")]
    InvalidPem,
    /// The content is not a usable root certificate.
    #[error("it is not a certificate in PEM or DER")]
    NotACertificate,
    /// A bundle could not be read.
    #[error("cannot read the root certificates in {}: {error}", path.display())]
    UnreadableBundle {
        /// The bundle's path.
        path: PathBuf,
        /// The error from reading the file.
        error: io::Error,
    },
    /// A bundle has a malformed PEM section.
    #[error("cannot read the root certificates in {}: it is not valid PEM", .0.display())]
    InvalidBundle(PathBuf),
    /// No source has a usable root certificate.
    #[error("this machine has no root certificates; install ca-certificates, or name some in extra_ca")]
    Empty,
}

impl From<RootsError> for io::Error {
    fn from(error: RootsError) -> Self {
        Self::other(error)
    }
}

/// The sources of the certificate authorities that the user trusts.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Roots {
    /// The system's bundle.
    pub system: Option<PathBuf>,
    /// The bundles that the user's environment variables name.
    pub env_bundles: Vec<PathBuf>,
    /// The certificates that the policy adds.
    pub extra: Vec<Certificate>,
}

/// The certificates of a [`Roots`].
pub struct LoadedRoots {
    /// The certificates in the system's bundle.
    pub system: Vec<Certificate>,
    /// The certificates from the environment and the policy, sorted and without duplicates.
    pub added: Vec<Certificate>,
}

impl Roots {
    /// Parses the content of a certificate file in PEM or DER. The result has at least one certificate.
    pub fn parse(content: &[u8]) -> Result<Vec<Certificate>, RootsError> {
        let mut roots = read_pem(content).map_err(|_| RootsError::InvalidPem)?;
        if roots.is_empty() {
            // Content without a PEM section may be one certificate in DER.
            roots.push(content.to_vec().into());
        }
        let is_usable = |root: &Certificate| RootCertStore::empty().add(root.as_slice().into()).is_ok();
        if roots.iter().all(is_usable) { Ok(roots) } else { Err(RootsError::NotACertificate) }
    }

    /// Reads the bundles. This blocks on the file system.
    pub fn load(&self) -> Result<LoadedRoots, RootsError> {
        let system = match &self.system {
            Some(path) => read_bundle(path)?,
            None => Vec::new(),
        };
        let mut added = self.extra.clone();
        for path in &self.env_bundles {
            added.extend(read_bundle(path)?.into_iter().filter(|root| !system.contains(root)));
        }
        added.sort();
        added.dedup();
        Ok(LoadedRoots { system, added })
    }

    /// Builds a TLS client config that trusts these roots and has no ALPN protocols.
    pub(crate) async fn client_config(&self) -> io::Result<ClientConfig> {
        let roots = self.clone();
        let store = tokio::task::spawn_blocking(move || roots.load_store()).await??;
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?;
        Ok(builder.with_root_certificates(store).with_no_client_auth())
    }

    fn load_store(&self) -> Result<RootCertStore, RootsError> {
        let LoadedRoots { system, added } = self.load()?;
        let mut store = RootCertStore::empty();
        // Bundles contain old roots that cannot be parsed. Skipping a root is safe, because it only reduces trust.
        store.add_parsable_certificates(system.iter().chain(&added).map(|root| root.as_slice().into()));
        if store.is_empty() { Err(RootsError::Empty) } else { Ok(store) }
    }
}

fn read_bundle(path: &Path) -> Result<Vec<Certificate>, RootsError> {
    let text =
        std::fs::read(path).map_err(|error| RootsError::UnreadableBundle { path: path.to_owned(), error })?;
    read_pem(&text).map_err(|_| RootsError::InvalidBundle(path.to_owned()))
}
