//! `airlock serve --local`: it serves the page on loopback, and carries the page's channels to the daemon.

pub mod entry;
pub mod guard;
pub mod listen;
pub mod page;
mod routes;

use std::sync::Arc;
use std::time::Duration;

use self::entry::Entry;
pub use self::listen::Address;
pub use self::page::check_built;
use crate::one_thread::block_on;
use crate::operations::Caller;
use crate::state_dir::StateDir;
use crate::{Context, Error};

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
pub fn serve(
    state: StateDir,
    address: Address,
    prepare: impl FnOnce(&StateDir) -> Result<Option<rustls::ServerConfig>, Error>,
) -> Result<(), Error> {
    // It holds what opens the portal, and the launcher's variables.
    airlock_sandbox::platform::this_process::make_untraceable().context("make the portal untraceable")?;
    let (listeners, address) = address.bind()?;
    let tls = prepare(&state)?.map(Arc::new);
    let scheme = if tls.is_some() { "https" } else { "http" };
    let entry = Entry::new(scheme, &address).context("make a token")?;
    let portal =
        Arc::new(Portal { caller: Caller::this_process(&state, None, false)?, state, scheme, entry });
    let serving = listen::serve(listeners, tls, routes::router(portal.clone()), LIMITS);
    block_on(listen::until_interrupted(serving, "serve the portal", || portal.entry.link.print_first()))
}
