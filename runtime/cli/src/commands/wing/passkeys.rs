//! `airlock wing lock`, `unlock`, `allow` and `revoke`, which decide who can sign in to the wing from a browser.
//!
//! These operations exist only on the command line, so no remote client can perform them.

use airlock_base::StateDir;
use airlock_base::output::{print, print_notice};
use airlock_control::client::Client;
use airlock_control::protocol::{Request, expect_done};
use airlock_remote::passkeys::{PasskeySelector, Passkeys};
use clap::{Args, Subcommand};

use crate::commands::help::examples;
use crate::error::Error;

#[derive(Subcommand)]
pub enum PasskeyCommand {
    /// Require a passkey from every browser
    Lock,
    /// Stop requiring a passkey
    Unlock,
    /// Approve (pin) a passkey that was added in the portal, so that it can sign in
    #[command(after_help = examples(&["airlock wing allow --email ada@example.org"]))]
    Allow(PasskeySelectionArgs),
    /// Remove a passkey, and sign out the browsers that used it
    #[command(after_help = examples(&["airlock wing revoke --email ada@example.org", "airlock wing revoke --all"]))]
    Revoke(PasskeySelectionArgs),
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct PasskeySelectionArgs {
    /// Select the passkey that was added with this email address
    #[arg(long, value_name = "ADDRESS")]
    email: Option<String>,
    /// Select the passkey that has this fingerprint
    #[arg(long, value_name = "FINGERPRINT")]
    key: Option<String>,
    /// Select every passkey
    #[arg(long)]
    all: bool,
}

impl From<PasskeySelectionArgs> for PasskeySelector {
    fn from(args: PasskeySelectionArgs) -> Self {
        match (args.email, args.key) {
            (Some(email), _) => Self::Email(email),
            (None, Some(fingerprint)) => Self::Fingerprint(fingerprint),
            (None, None) => Self::All,
        }
    }
}

impl PasskeyCommand {
    pub fn run(self, state: &StateDir) -> Result<(), Error> {
        let (messages, is_locked_out) = Passkeys::update(state, |passkeys| {
            let messages = match self {
                Self::Lock => {
                    passkeys.lock()?;
                    vec!["locked".to_owned()]
                }
                Self::Unlock => {
                    passkeys.locked_since = None;
                    vec!["unlocked".to_owned()]
                }
                Self::Allow(selection) => prefix_each("pinned", passkeys.pin(&selection.into())?),
                Self::Revoke(selection) => prefix_each("revoked", passkeys.revoke(&selection.into())?),
            };
            Ok::<_, Error>((messages, is_locked_without_passkey(passkeys)))
        })?;
        notify_daemon(state).map_err(Error::PasskeysNotApplied)?;
        if is_locked_out {
            print_notice(
                "the wing stays locked, and no passkey opens it; pin one, or run `airlock wing unlock`",
            );
        }
        Ok(messages.iter().try_for_each(print)?)
    }
}

fn prefix_each(verb: &str, key_descriptions: Vec<String>) -> Vec<String> {
    key_descriptions.iter().map(|key| format!("{verb} {key}")).collect()
}

fn is_locked_without_passkey(passkeys: &Passkeys) -> bool {
    passkeys.locked_since.is_some() && passkeys.pinned().next().is_none()
}

/// Makes the daemon reload the passkey file, if a daemon is running.
fn notify_daemon(state: &StateDir) -> Result<(), airlock_control::Error> {
    match Client::connect(state)? {
        Some(daemon) => daemon.request(&Request::ReloadPasskeys, expect_done),
        None => Ok(()),
    }
}
