//! `airlock token` and `airlock org`.

use airlock_base::StateDir;
use airlock_base::output::{print, print_json, print_notice, print_table};
use airlock_cli::commands::roost::{Org, Token};
use axum::http::Method;
use serde_json::{Value, json};

use super::login::Login;
use crate::Error;
use crate::wire::{OrgRow, TokenRow};

pub async fn token(state: &StateDir, command: Token) -> Result<(), Error> {
    let roost = Login::read(state)?.dialler()?;
    match command {
        Token::List { json } => {
            let tokens: Vec<TokenRow> = roost.get("/api/tokens").await?;
            let row = |TokenRow { id, kind, label, created, expires, current }| {
                let label = if current { format!("{label} (this one)") } else { label };
                [id, kind, created, expires.unwrap_or_else(|| "never".to_owned()), label]
            };
            let head = ["ID", "KIND", "CREATED", "EXPIRES", "FOR"].map(str::to_owned);
            if json {
                Ok(print_json(&tokens)?)
            } else {
                Ok(print_table([head].into_iter().chain(tokens.into_iter().map(row)))?)
            }
        }
        Token::Revoke { id } => {
            roost.ask::<()>(Method::DELETE, &format!("/api/tokens/{id}"), &()).await?;
            Ok(print(format_args!("revoked {id}"))?)
        }
    }
}

pub async fn org(state: &StateDir, command: Org) -> Result<(), Error> {
    let roost = Login::read(state)?.dialler()?;
    let (method, path, body, done) = match command {
        Org::List { json } => return list(roost.get("/api/orgs").await?, json),
        Org::Create { org } => (Method::POST, org.clone(), Value::Null, format!("created {org}")),
        Org::Join { org } => (Method::POST, format!("{org}/join"), Value::Null, format!("joined {org}")),
        Org::Delete { org } => (Method::DELETE, org.clone(), Value::Null, format!("deleted {org}")),
        Org::Add { org, email, owner } => {
            let role = if owner { "an owner" } else { "a member" };
            let done =
                format!("{email} is {role} of {org}; someone new must first run `airlock org join {org}`");
            (Method::PUT, format!("{org}/members"), json!({"email": email, "owner": owner}), done)
        }
        Org::Remove { org, email } => (
            Method::DELETE,
            format!("{org}/members"),
            json!({"email": email}),
            format!("removed {email} from {org}"),
        ),
    };
    roost.ask::<()>(method, &format!("/api/orgs/{path}"), &body).await?;
    Ok(print(done)?)
}

fn list(orgs: Vec<OrgRow>, as_json: bool) -> Result<(), Error> {
    if as_json {
        return Ok(print_json(&orgs)?);
    }
    if orgs.is_empty() {
        print_notice("you are in no organisation; `airlock org create NAME` founds one");
    }
    Ok(print_table(orgs.iter().flat_map(|OrgRow { name, owners, members, invited }| {
        let roles = [("owner", owners), ("member", members), ("invited", invited)].into_iter();
        roles.flat_map(move |(role, people)| {
            people.iter().map(move |email| [name.clone(), role.to_owned(), email.clone()])
        })
    }))?)
}
