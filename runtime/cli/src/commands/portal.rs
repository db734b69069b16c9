//! `airlock serve`, `local-cert` and `pair`.

use airlock_base::StateDir;
use airlock_base::output::{print, print_json, print_notice, print_table};
use airlock_base::state_dir::home;
use airlock_daemon::access::Access;
use airlock_remote::local_tls::{Root, TrustStore};
use airlock_remote::portal;
use airlock_remote::portal::Address;
use airlock_remote::portal::tls::trusted_server;
use airlock_remote::static_key::StaticKey;
use clap::{Args, Subcommand};
use serde_json::json;

use crate::Error;

#[derive(Args)]
pub struct Serve {
    /// Serve this machine's sessions, to this machine alone
    #[arg(long, required = true)]
    local: bool,
    /// Use HTTPS, and have your browsers trust an authority that is good only for loopback
    #[arg(long)]
    https: bool,
    /// A port, or a loopback address with one [default: localhost:8080, or 8443 with --https]
    #[arg(long, value_name = "ADDR")]
    listen: Option<Address>,
}

impl Serve {
    pub fn run(self) -> Result<(), Error> {
        portal::check_built()?;
        let address = self.listen.unwrap_or(Address::usual(self.https));
        portal::serve(StateDir::locate()?, address, |state| {
            state.prepare()?;
            Access::read(state)?;
            StaticKey::of_machine(state)?;
            let tls = self.https.then(|| trusted_server(state, address)).transpose()?;
            airlock_daemon::wing::start_daemon(state)?;
            Ok(tls)
        })
    }
}

#[derive(Subcommand)]
pub enum LocalCert {
    /// Verify that your trust stores trust the portal's authority
    Status {
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Withdraw that trust, and keep the keys
    Remove,
}

impl LocalCert {
    pub fn run(self) -> Result<(), Error> {
        let (root, stores) = (Root::read(&StateDir::locate()?)?, TrustStore::all(&home()?));
        match (self, root) {
            (Self::Status { json }, Some(root)) => status(&root, &stores, json),
            (Self::Status { .. }, None) => Err(Error::Refused(
                "there is no local authority yet; `airlock serve --local --https` makes one".to_owned(),
            )),
            (Self::Remove, Some(root)) => remove(&root, &stores),
            (Self::Remove, None) => Ok(print("there is no local authority")?),
        }
    }
}

fn status(root: &Root, stores: &[TrustStore], as_json: bool) -> Result<(), Error> {
    let verdicts = stores.iter().map(|store| Ok((store.path().to_string(), store.trusts(root)?)));
    let verdicts = verdicts.collect::<Result<Vec<_>, String>>().map_err(Error::Refused)?;
    let is_trusted = verdicts.iter().all(|(_, trusts)| *trusts);
    if as_json {
        let stores =
            Vec::from_iter(verdicts.iter().map(|(path, trusts)| json!({"path": path, "trusted": trusts})));
        print_json(&json!({"certificate": root.path.to_string(), "trusted": is_trusted, "stores": stores}))?;
    } else {
        let row = |(path, trusts)| [if trusts { "trusted by" } else { "not trusted by" }.to_owned(), path];
        print_table(
            [["certificate".to_owned(), root.path.to_string()]]
                .into_iter()
                .chain(verdicts.into_iter().map(row)),
        )?;
    }
    let advice = "the portal's authority is not trusted everywhere; `airlock serve --local --https` adds it";
    is_trusted.then_some(()).ok_or_else(|| Error::Refused(advice.to_owned()))
}

/// A store that fails does not keep the trust in the others.
fn remove(root: &Root, stores: &[TrustStore]) -> Result<(), Error> {
    let removals = Vec::from_iter(stores.iter().map(|store| (store.path(), store.remove(root))));
    for (path, had_it) in removals {
        print(format_args!(
            "{} {path}",
            if had_it.map_err(Error::Refused)? { "removed from" } else { "was not in" }
        ))?;
    }
    Ok(())
}

#[derive(Args)]
pub struct Pair {
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

impl Pair {
    pub fn run(self) -> Result<(), Error> {
        let StaticKey { fingerprint, .. } = StaticKey::of_machine(&StateDir::locate()?)?;
        if self.json {
            return Ok(print_json(&json!({"fingerprint": fingerprint}))?);
        }
        print_notice(
            "the portal shows this under Security; if it shows another, it is not talking to this machine",
        );
        Ok(print(fingerprint)?)
    }
}
