//! The roots by which the proxy verifies servers.

use std::io;
use std::path::PathBuf;

use rustls::{ClientConfig, RootCertStore};
use serde::{Deserialize, Serialize};

use super::{Certificate, provider, read_pem};

/// The certificate authorities that the user trusts.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Roots {
    /// The system's bundle.
    pub system: Option<PathBuf>,
    /// Bundles that the user's variables name.
    pub named: Vec<PathBuf>,
    /// Those that the policy adds.
    pub extra: Vec<Certificate>,
}

impl Roots {
    /// The certificates in the content of a file, in PEM or DER. The error says why there are none.
    pub fn parse(content: &[u8]) -> io::Result<Vec<Certificate>> {
        let mut roots = read_pem(content)?;
        if roots.is_empty() {
            roots.push(content.to_vec().into());
        }
        let is_usable = |root: &Certificate| RootCertStore::empty().add(root.as_slice().into()).is_ok();
        if roots.iter().all(is_usable) {
            Ok(roots)
        } else {
            Err(io::Error::other("it is not a certificate in PEM or DER"))
        }
    }

    /// The system's, and those beyond them. It reads files.
    pub fn load(&self) -> io::Result<[Vec<Certificate>; 2]> {
        let read = |path: &PathBuf| {
            let unreadable = |error| {
                io::Error::other(format!("cannot read the root certificates in {}: {error}", path.display()))
            };
            std::fs::read(path).and_then(|text| read_pem(&text)).map_err(unreadable)
        };
        let (system, mut added) =
            (self.system.as_ref().map(read).transpose()?.unwrap_or_default(), self.extra.clone());
        for path in &self.named {
            added.extend(read(path)?.into_iter().filter(|root| !system.contains(root)));
        }
        added.sort();
        added.dedup();
        Ok([system, added])
    }

    /// For connecting to servers, with no protocol asked for yet.
    pub(crate) fn client_config(&self) -> io::Result<ClientConfig> {
        let mut store = RootCertStore::empty();
        // Bundles hold old roots that cannot be parsed. Leaving those out trusts less.
        store.add_parsable_certificates(self.load()?.iter().flatten().map(|root| root.as_slice().into()));
        if store.is_empty() {
            return Err(io::Error::other(
                "this machine has no root certificates; install ca-certificates, or name some in extra_ca",
            ));
        }
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        Ok(builder.map_err(io::Error::other)?.with_root_certificates(store).with_no_client_auth())
    }
}
