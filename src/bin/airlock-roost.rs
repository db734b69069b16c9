//! The `airlock` program together with the code that serves a roost or connects to one.
//!
//! `airlock` executes this program for the roost's commands, so that its other commands do not load that code.

#![forbid(unsafe_code)]

use std::process::ExitCode;

use airlock_base::{Context, StateDir};
use airlock_cli::{DirectoryCommand, LoginArgs, OrgCommand, RoostCommand, RoostServerCommand, TokenCommand};
use airlock_control::async_runtime::block_on;
use airlock_roost::client::{self, ListFormat, OrgRole};
use airlock_roost::server::{self, StartOptions};
use airlock_roost::uplink;

fn main() -> ExitCode {
    airlock_cli::main_with_roost(run)
}

fn run(command: RoostCommand) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    // Every command here has a token in its memory.
    airlock_sandbox::platform::this_process::make_untraceable().context("make this process untraceable")?;
    match command {
        RoostCommand::Roost(command) => run_server_command(StateDir::locate()?, command)?,
        RoostCommand::Login(LoginArgs { url, ca }) => {
            block_on(client::log_in(&StateDir::locate()?, &url, ca.as_deref()))?;
        }
        RoostCommand::Logout => block_on(client::log_out(&StateDir::locate()?))?,
        RoostCommand::Token(command) => block_on(run_token_command(&StateDir::locate()?, command))?,
        RoostCommand::Org(command) => block_on(run_org_command(&StateDir::locate()?, command))?,
        RoostCommand::Wing(command) => block_on(run_wing_command(&StateDir::locate()?, command))?,
        RoostCommand::Connect => block_on(client::serve_mcp(StateDir::locate()?))?,
        RoostCommand::Uplink => block_on(uplink::run())?,
    }
    Ok(())
}

fn run_server_command(state: StateDir, command: RoostServerCommand) -> Result<(), server::Error> {
    match command {
        RoostServerCommand::Start { listen, https, wing } => {
            server::start(&state, StartOptions { listen, https, built_in_wing: wing })
        }
        RoostServerCommand::Forget { email } => server::forget_user(&state, &email),
    }
}

async fn run_token_command(state: &StateDir, command: TokenCommand) -> Result<(), client::Error> {
    match command {
        TokenCommand::List { json } => client::list_tokens(state, list_format(json)).await,
        TokenCommand::Revoke { id } => client::revoke_token(state, &id).await,
    }
}

async fn run_org_command(state: &StateDir, command: OrgCommand) -> Result<(), client::Error> {
    match command {
        OrgCommand::List { json } => client::list_orgs(state, list_format(json)).await,
        OrgCommand::Create { org } => client::create_org(state, &org).await,
        OrgCommand::Join { org } => client::join_org(state, &org).await,
        OrgCommand::Delete { org } => client::delete_org(state, &org).await,
        OrgCommand::Add { org, email, owner } => {
            let role = if owner { OrgRole::Owner } else { OrgRole::Member };
            client::add_org_member(state, &org, &email, role).await
        }
        OrgCommand::Remove { org, email } => client::remove_org_member(state, &org, &email).await,
    }
}

async fn run_wing_command(state: &StateDir, command: DirectoryCommand) -> Result<(), client::Error> {
    match command {
        DirectoryCommand::Enroll { name, org } => client::enroll_this_machine(state, name, org).await,
        DirectoryCommand::Unenroll { name: None } => client::unenroll_this_machine(state).await,
        DirectoryCommand::Unenroll { name: Some(name) } => client::unenroll_wing(state, &name).await,
        DirectoryCommand::List { json } => client::list_wings(state, list_format(json)).await,
        DirectoryCommand::Pin { name, fingerprint } => client::pin_wing(state, &name, &fingerprint),
    }
}

fn list_format(json: bool) -> ListFormat {
    if json { ListFormat::Json } else { ListFormat::Table }
}
