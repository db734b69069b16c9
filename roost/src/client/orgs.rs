//! `airlock org`.

use airlock_base::StateDir;
use airlock_base::output::{print, print_json, print_notice, print_table};
use axum::http::Method;
use serde_json::{Value, json};

use super::error::Error;
use super::output::ListFormat;
use super::stored_login::logged_in_client;
use crate::wire::OrgInfo;

/// A user's role in an organisation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OrgRole {
    /// Manages the organisation, and has an owner's rights on its wings.
    Owner,
    /// May use the organisation's wings.
    Member,
}

/// Prints the user's organisations and their members.
pub async fn list_orgs(state: &StateDir, format: ListFormat) -> Result<(), Error> {
    let orgs: Vec<OrgInfo> = logged_in_client(state)?.get("/api/orgs").await?;
    if format == ListFormat::Json {
        return Ok(print_json(&orgs)?);
    }
    if orgs.is_empty() {
        print_notice("you are not in any organisation; `airlock org create NAME` creates one");
    }
    let mut rows = Vec::new();
    for OrgInfo { name, owners, members, invited } in orgs {
        for (role, emails) in [("owner", owners), ("member", members), ("invited", invited)] {
            rows.extend(emails.into_iter().map(|email| [name.clone(), role.to_owned(), email]));
        }
    }
    Ok(print_table(rows)?)
}

/// Creates an organisation, with the user as its owner.
pub async fn create_org(state: &StateDir, org: &str) -> Result<(), Error> {
    send(state, Method::POST, &format!("/api/orgs/{org}"), None).await?;
    Ok(print(format_args!("created {org}"))?)
}

/// Accepts an invitation to an organisation.
pub async fn join_org(state: &StateDir, org: &str) -> Result<(), Error> {
    send(state, Method::POST, &format!("/api/orgs/{org}/join"), None).await?;
    Ok(print(format_args!("joined {org}"))?)
}

/// Deletes an organisation. Its wings stay with the users who enrolled them.
pub async fn delete_org(state: &StateDir, org: &str) -> Result<(), Error> {
    send(state, Method::DELETE, &format!("/api/orgs/{org}"), None).await?;
    Ok(print(format_args!("deleted {org}"))?)
}

/// Invites a user to an organisation, or changes the user's role in it.
pub async fn add_org_member(state: &StateDir, org: &str, email: &str, role: OrgRole) -> Result<(), Error> {
    let body = json!({"email": email, "owner": role == OrgRole::Owner});
    send(state, Method::PUT, &format!("/api/orgs/{org}/members"), Some(body)).await?;
    let role = match role {
        OrgRole::Owner => "an owner",
        OrgRole::Member => "a member",
    };
    Ok(print(format_args!(
        "{email} is {role} of {org}; someone new must first run `airlock org join {org}`"
    ))?)
}

/// Removes a user from an organisation.
pub async fn remove_org_member(state: &StateDir, org: &str, email: &str) -> Result<(), Error> {
    send(state, Method::DELETE, &format!("/api/orgs/{org}/members"), Some(json!({"email": email}))).await?;
    Ok(print(format_args!("removed {email} from {org}"))?)
}

async fn send(state: &StateDir, method: Method, path: &str, body: Option<Value>) -> Result<(), Error> {
    Ok(logged_in_client(state)?.request(method, path, body).await?)
}
