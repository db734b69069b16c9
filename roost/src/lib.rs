//! The roost, and the programs that dial it: a wing's uplink, and a person's commands.

#![forbid(unsafe_code)]

mod client;
mod dial;
mod direct;
mod error;
mod fetch;
mod quota;
mod secure;
mod server;
mod tools;
mod uplink;
mod wire;

use airlock_base::{Context, StateDir};
use airlock_cli::commands::roost::{Roost, RoostCommand};
use airlock_control::one_thread::block_on;

pub use self::error::Error;

/// Runs the program with this process's arguments.
pub fn main() -> std::process::ExitCode {
    airlock_cli::main_with_roost(|command| Ok(carry_out(command)?))
}

fn carry_out(command: RoostCommand) -> Result<(), Error> {
    // Each of these holds a token.
    airlock_sandbox::platform::this_process::make_untraceable().context("make this process untraceable")?;
    let state = StateDir::locate;
    match command {
        RoostCommand::Roost(Roost::Start { listen, https, wing }) => {
            server::start(state()?, listen, https, wing)
        }
        RoostCommand::Roost(Roost::Forget { email }) => server::forget(&state()?, &email),
        RoostCommand::Login(login) => block_on(client::login::log_in(&state()?, login)),
        RoostCommand::Logout => block_on(client::login::log_out(&state()?)),
        RoostCommand::Token(token) => block_on(client::account::token(&state()?, token)),
        RoostCommand::Org(org) => block_on(client::account::org(&state()?, org)),
        RoostCommand::Wing(wing) => block_on(client::directory::run(&state()?, wing)),
        RoostCommand::Connect => block_on(client::connect::serve(state()?)),
        RoostCommand::Uplink => block_on(uplink::serve()),
    }
}

/// The machine's name, as far as it can be a wing's.
fn machine_name() -> String {
    let name = rustix::system::uname().nodename().to_string_lossy().to_ascii_lowercase();
    name.split('.').next().unwrap_or_default().to_owned()
}

/// Returns whether the state directory had that file.
fn remove(state: &StateDir, file: &str) -> Result<bool, Error> {
    let path = state.path.join(file);
    match std::fs::remove_file(&path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(false),
        removed => Ok(removed.map(|()| true).context(format_args!("remove {path}"))?),
    }
}
