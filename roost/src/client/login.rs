//! `airlock login` and `logout`, and `login.json`, which holds this device's token.

use std::time::Duration;

use airlock_base::output::{print, print_notice};
use airlock_base::{Context, StateDir};
use airlock_policy::setting::Setting;
use airlock_policy::state_file::{STORED_VERSION, read_stored, write_stored};
use airlock_proxy::{Certificate, Roots};
use axum::http::Method;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Error;
use crate::dial::Dialler;
use crate::fetch::parse_origin;
use crate::wire::{DeviceCodes, Issued};

const FILE: &str = "login.json";
const POLL: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub struct Login {
    version: u64,
    pub url: String,
    pub user: String,
    token: String,
    /// Roots to verify the roost by, besides the usual ones.
    pub roots: Vec<Certificate>,
}

impl Login {
    pub fn read(state: &StateDir) -> Result<Self, Error> {
        let absent = || Error::Refused("you are logged in to no roost; run `airlock login URL`".to_owned());
        read_stored(state, FILE, "run `airlock login URL` again")?.ok_or_else(absent)
    }

    pub fn dialler(&self) -> Result<Dialler, Error> {
        Dialler::new(&Setting::of_this_process()?, &self.url, &self.token, &self.roots)
    }

    async fn revoke(&self) -> Result<(), Error> {
        self.dialler()?.ask(Method::POST, "/api/sign-out", &()).await.map_err(|error| {
            Error::Refused(format!(
                "the old token is forgotten here, but was not revoked ({error}); if it is still listed, use `airlock token revoke`"
            ))
        })
    }
}

pub async fn log_in(
    state: &StateDir,
    airlock_cli::commands::roost::Login { url, ca }: airlock_cli::commands::roost::Login,
) -> Result<(), Error> {
    let url = parse_origin(&url).map_err(Error::Refused)?;
    let read = |file: std::path::PathBuf| {
        std::fs::read(&file)
            .and_then(|content| Ok(Roots::parse(&content)?))
            .context(format_args!("read {}", file.display()))
    };
    let roots = ca.map(read).transpose()?.unwrap_or_default();
    state.prepare()?;
    let roost = Dialler::new(&Setting::of_this_process()?, &url, "", &roots)?;
    let DeviceCodes { device_code, user_code } =
        roost.ask(Method::POST, "/auth/device", &json!({"label": crate::machine_name()})).await?;
    print(format_args!("Open {url}/device and enter {user_code}"))?;
    let Issued { user, token } = loop {
        tokio::time::sleep(POLL).await;
        if let Some(issued) =
            roost.ask(Method::POST, "/auth/device/token", &json!({"device_code": device_code})).await?
        {
            break issued;
        }
    };
    // One that cannot be read has no token to revoke.
    let (old, new) = (Login::read(state).ok(), Login { version: STORED_VERSION, url, user, token, roots });
    write_stored(state, FILE, &new)?;
    if let Some(old) = old {
        old.revoke().await.unwrap_or_else(print_notice);
    }
    Ok(print(format_args!("logged in to {} as {}", new.url, new.user))?)
}

pub async fn log_out(state: &StateDir) -> Result<(), Error> {
    let login = Login::read(state);
    crate::remove(state, FILE)?;
    let login = login?;
    login.revoke().await?;
    Ok(print(format_args!("logged out of {}", login.url))?)
}
