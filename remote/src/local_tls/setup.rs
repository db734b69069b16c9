//! Prepares HTTPS when a server on loopback starts.

use std::net::IpAddr;

use airlock_base::StateDir;
use airlock_base::output::print_notice;
use airlock_base::state_dir::home;

use super::authority::{Authority, RootCertificate};
use super::trust_store::{TrustStore, TrustStoreError};
use crate::Error;

/// Returns a TLS config for `localhost`, its two addresses and `extra_ip`. Creates the local authority if necessary,
/// and adds it to the user's trust stores.
///
/// A trust store that cannot be changed is reported to the user, but does not prevent the server from starting.
pub fn set_up_https(state: &StateDir, extra_ip: Option<IpAddr>) -> Result<rustls::ServerConfig, Error> {
    let authority = Authority::load_or_create(state)?;
    let config = authority.server_config(extra_ip)?;
    for store in TrustStore::all(&home()?) {
        if let Err(error) = ensure_trusted(&store, &authority.root) {
            print_notice(format_args!(
                "{error}; until then your browser will show a certificate warning, unless you import {}",
                authority.root.path
            ));
        }
    }
    Ok(config)
}

fn ensure_trusted(store: &TrustStore, root: &RootCertificate) -> Result<(), TrustStoreError> {
    if store.trusts(root)? {
        return Ok(());
    }
    store.add(root)?;
    print_notice(format_args!(
        "{} now trusts a certificate authority that is valid only for loopback; restart your browser if it shows \
         a certificate warning, and undo this with `airlock local-cert remove`",
        store.path()
    ));
    Ok(())
}
