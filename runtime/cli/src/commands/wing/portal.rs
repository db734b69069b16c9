//! `airlock serve` and `airlock pair`.

use airlock_base::StateDir;
use airlock_base::output::{print, print_json, print_notice};
use airlock_daemon::access::AccessPolicy;
use airlock_remote::channel::StaticKey;
use airlock_remote::local_tls::set_up_https;
use airlock_remote::portal;
use airlock_remote::portal::ListenAddress;
use clap::Args;
use serde_json::json;

use crate::error::Error;

#[derive(Args)]
pub struct ServeArgs {
    /// Serve this machine's sessions, only to browsers on this machine
    #[arg(long, required = true)]
    local: bool,
    /// Use HTTPS, and make your browsers trust a certificate authority limited to loopback
    #[arg(long)]
    https: bool,
    /// A port, or a loopback address and port [default: localhost:8080, or 8443 with --https]
    #[arg(long, value_name = "ADDR")]
    listen: Option<ListenAddress>,
}

impl ServeArgs {
    pub fn run(self) -> Result<(), Error> {
        portal::check_built()?;
        let address = self.listen.unwrap_or(ListenAddress::default_for(self.https));
        portal::serve(StateDir::locate()?, address, |state| {
            state.prepare()?;
            // Report an invalid access policy or machine key now, instead of when the first browser connects.
            AccessPolicy::read(state)?;
            StaticKey::for_machine(state)?;
            let tls_config = if self.https { Some(set_up_https(state, address.ip)?) } else { None };
            airlock_daemon::wing_client::start_daemon(state)?;
            Ok(tls_config)
        })
    }
}

#[derive(Args)]
pub struct PairArgs {
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

impl PairArgs {
    pub fn run(self) -> Result<(), Error> {
        let fingerprint = StaticKey::for_machine(&StateDir::locate()?)?.fingerprint;
        if self.json {
            return Ok(print_json(&json!({"fingerprint": fingerprint}))?);
        }
        print_notice(
            "the portal shows this fingerprint under Security; if it shows a different one, \
             it is not connected to this machine",
        );
        Ok(print(fingerprint)?)
    }
}
