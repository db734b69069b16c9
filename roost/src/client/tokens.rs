//! `airlock token`.

use airlock_base::StateDir;
use airlock_base::output::{print, print_json, print_table};

use super::error::Error;
use super::output::ListFormat;
use super::stored_login::logged_in_client;
use crate::wire::TokenInfo;

/// Prints the tokens of the user's browsers, devices, wings and MCP clients.
pub async fn list_tokens(state: &StateDir, format: ListFormat) -> Result<(), Error> {
    let tokens: Vec<TokenInfo> = logged_in_client(state)?.get("/api/tokens").await?;
    if format == ListFormat::Json {
        return Ok(print_json(&tokens)?);
    }
    let mut rows = vec![["ID", "KIND", "CREATED", "EXPIRES", "FOR"].map(str::to_owned)];
    for TokenInfo { id, kind, label, created, expires, current } in tokens {
        let label = if current { format!("{label} (this one)") } else { label };
        rows.push([id, kind, created, expires.unwrap_or_else(|| "never".to_owned()), label]);
    }
    Ok(print_table(rows)?)
}

/// Revokes one of the user's tokens.
pub async fn revoke_token(state: &StateDir, id: &str) -> Result<(), Error> {
    logged_in_client(state)?.delete(&format!("/api/tokens/{id}")).await?;
    Ok(print(format_args!("revoked {id}"))?)
}
