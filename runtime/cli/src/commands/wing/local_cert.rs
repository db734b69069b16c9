//! `airlock local-cert`: manages the certificate authority that `airlock serve --https` adds to the trust stores.

use airlock_base::StateDir;
use airlock_base::output::{print, print_json, print_table};
use airlock_base::state_dir::home;
use airlock_remote::local_tls::{RootCertificate, TrustStore};
use clap::Subcommand;
use serde::Serialize;
use serde_json::json;

use crate::error::Error;

#[derive(Subcommand)]
pub enum LocalCertCommand {
    /// Check that each of your trust stores contains the portal's certificate authority
    Status {
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Remove the portal's certificate authority from your trust stores, but keep its keys
    Remove,
}

#[derive(Serialize)]
struct StoreStatus {
    path: String,
    trusted: bool,
}

impl LocalCertCommand {
    pub fn run(self) -> Result<(), Error> {
        let certificate = RootCertificate::read(&StateDir::locate()?)?;
        let stores = TrustStore::all(&home()?);
        match self {
            Self::Status { json } => {
                print_status(&certificate.ok_or(Error::NoLocalAuthority)?, &stores, json)
            }
            Self::Remove => match certificate {
                Some(certificate) => remove_from_stores(&certificate, &stores),
                None => Ok(print("there is no local certificate authority")?),
            },
        }
    }
}

/// Fails, after printing, if a store does not trust the certificate.
fn print_status(certificate: &RootCertificate, stores: &[TrustStore], json: bool) -> Result<(), Error> {
    let mut statuses = Vec::new();
    for store in stores {
        let trusted = store.trusts(certificate).map_err(Error::TrustStore)?;
        statuses.push(StoreStatus { path: store.path().to_string(), trusted });
    }
    let all_trusted = statuses.iter().all(|status| status.trusted);
    let path = certificate.path.to_string();
    if json {
        print_json(&json!({"certificate": path, "trusted": all_trusted, "stores": statuses}))?;
    } else {
        let mut rows = vec![["certificate".to_owned(), path]];
        for status in statuses {
            let label = if status.trusted { "trusted by" } else { "not trusted by" };
            rows.push([label.to_owned(), status.path]);
        }
        print_table(rows)?;
    }
    if all_trusted { Ok(()) } else { Err(Error::LocalAuthorityNotTrusted) }
}

fn remove_from_stores(certificate: &RootCertificate, stores: &[TrustStore]) -> Result<(), Error> {
    // Every store is tried before any error is reported, so that one failure does not leave the certificate in the
    // other stores.
    let results: Vec<_> = stores.iter().map(|store| store.remove(certificate)).collect();
    for (store, result) in stores.iter().zip(results) {
        let was_present = result.map_err(Error::TrustStore)?;
        let action = if was_present { "removed from" } else { "was not in" };
        print(format_args!("{action} {}", store.path()))?;
    }
    Ok(())
}
