//! `airlock login` and `airlock logout`.

use std::io;
use std::path::Path;
use std::time::Duration;

use airlock_base::output::{print, print_notice};
use airlock_base::{Context, StateDir};
use airlock_policy::context::LaunchContext;
use airlock_proxy::{Certificate, Roots};
use axum::http::Method;
use serde_json::json;

use super::error::Error;
use super::machine_name::machine_name;
use super::stored_login::StoredLogin;
use crate::transport::safe_url::parse_origin;
use crate::transport::{RequestError, RoostClient};
use crate::wire::{DeviceCodes, IssuedToken};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Logs this device in to the roost at `url`, once the user has entered the printed code in a browser. The token of an
/// earlier login is revoked. `ca_file` holds extra root certificates with which to verify the roost.
pub async fn log_in(state: &StateDir, url: &str, ca_file: Option<&Path>) -> Result<(), Error> {
    let url = parse_origin(url)?;
    let roots = match ca_file {
        Some(path) => read_certificates(path).context(format_args!("read {}", path.display()))?,
        None => Vec::new(),
    };
    state.prepare()?;
    let anonymous_client = RoostClient::new(&LaunchContext::current()?, &url, "", &roots)?;
    let codes: DeviceCodes = anonymous_client.post("/auth/device", json!({"label": machine_name()})).await?;
    print(format_args!("Open {url}/device and enter {}", codes.user_code))?;
    let issued = poll_for_token(&anonymous_client, &codes.device_code).await?;

    // An earlier login that cannot be read has no token that could be revoked.
    let earlier_login = StoredLogin::read(state).ok();
    let login = StoredLogin::new(url, issued, roots);
    login.write(state)?;
    if let Some(earlier_login) = earlier_login
        && let Err(cause) = revoke(&earlier_login).await
    {
        print_notice(Error::TokenNotRevoked(Box::new(cause)));
    }
    Ok(print(format_args!("logged in to {} as {}", login.url, login.user))?)
}

/// Removes `login.json`, even if it is damaged or the roost is unreachable, and then revokes its token.
pub async fn log_out(state: &StateDir) -> Result<(), Error> {
    let login = StoredLogin::read(state);
    StoredLogin::remove(state)?;
    let login = login?;
    revoke(&login).await.map_err(|cause| Error::TokenNotRevoked(Box::new(cause)))?;
    Ok(print(format_args!("logged out of {}", login.url))?)
}

fn read_certificates(path: &Path) -> io::Result<Vec<Certificate>> {
    Ok(Roots::parse(&std::fs::read(path)?)?)
}

/// The roost ends the polling with an error when the code expires.
async fn poll_for_token(roost: &RoostClient, device_code: &str) -> Result<IssuedToken, RequestError> {
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        if let Some(issued) = roost.post("/auth/device/token", json!({"device_code": device_code})).await? {
            return Ok(issued);
        }
    }
}

async fn revoke(login: &StoredLogin) -> Result<(), Error> {
    Ok(login.client()?.request(Method::POST, "/api/sign-out", None).await?)
}
