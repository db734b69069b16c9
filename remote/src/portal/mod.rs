//! `airlock serve --local`: it serves the page on loopback, and carries the page's channels to the daemon.

pub mod entry;
pub mod guard;
pub mod listen;
pub mod page;
pub mod routes;
pub mod tls;

use std::sync::Arc;
use std::time::Duration;

use airlock_base::{Context, StateDir};
use airlock_control::caller::Caller;
use airlock_control::one_thread::block_on;

use self::entry::Entry;
pub use self::listen::Address;
pub use self::page::check_built;
use crate::Error;

/// No request takes long, and any user of the machine can open a connection.
const LIMITS: listen::Limits = listen::Limits { connections: 128, time: Duration::from_secs(20) };

/// What every request may need.
struct Portal {
    state: StateDir,
    caller: Caller,
    scheme: &'static str,
    entry: Entry,
}

/// Serves until it is interrupted. `prepare` runs once the ports are held, and returns the server's TLS if it has any.
pub fn serve<E: From<Error>>(
    state: StateDir,
    address: Address,
    prepare: impl FnOnce(&StateDir) -> Result<Option<rustls::ServerConfig>, E>,
) -> Result<(), E> {
    // It holds what opens the portal, and the launcher's variables.
    airlock_sandbox::platform::this_process::make_untraceable()
        .context("make the portal untraceable")
        .map_err(Error::from)?;
    let (listeners, address) = address.bind()?;
    let tls = prepare(&state)?.map(Arc::new);
    Ok(serve_on(state, listeners, &address, tls)?)
}

fn serve_on(
    state: StateDir,
    listeners: Vec<std::net::TcpListener>,
    address: &Address,
    tls: Option<Arc<rustls::ServerConfig>>,
) -> Result<(), Error> {
    let scheme = if tls.is_some() { "https" } else { "http" };
    let entry = Entry::new(scheme, address).context("make a token")?;
    let portal =
        Arc::new(Portal { caller: Caller::this_process(&state, None, false)?, state, scheme, entry });
    let serving = listen::serve(listeners, tls, routes::router(portal.clone()), LIMITS);
    block_on(listen::until_interrupted(serving, "serve the portal", || portal.entry.link.print_first()))
}
