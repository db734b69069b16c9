//! The TLS configuration of a server on loopback.

use airlock_base::StateDir;
use airlock_base::output::print_notice;
use airlock_base::state_dir::home;

use super::listen::Address;
use crate::Error;
use crate::local_tls::{Authority, TrustStore};

/// A store that cannot be changed does not keep the portal from being served.
pub fn trusted_server(state: &StateDir, address: Address) -> Result<rustls::ServerConfig, Error> {
    let authority = Authority::ensure(state)?;
    let (server, root) = (authority.server(address.ip)?, &authority.root);
    for store in TrustStore::all(&home()?) {
        match store
            .trusts(root)
            .and_then(|trusts| if trusts { Ok(false) } else { store.add(root).map(|()| true) })
        {
            Ok(false) => {}
            Ok(true) => print_notice(format_args!(
                "{} now trusts an authority that is good only for loopback; restart your browser if it objects, and undo this with `airlock local-cert remove`",
                store.path()
            )),
            Err(error) => print_notice(format_args!(
                "{error}; until then your browser will object, unless you import {}",
                root.path
            )),
        }
    }
    Ok(server)
}
