//! The commands of `airlock wing` that change who can open it. Nothing remote can reach them.

use airlock_base::StateDir;
use airlock_base::output::{print, print_notice};
use airlock_control::client::Client;
use airlock_control::protocol::{Request, is_done};
use airlock_remote::passkeys::{Choice, Passkeys};
use clap::{Args, Subcommand};

use crate::Error;

#[derive(Subcommand)]
pub enum Change {
    /// Ask every browser for a passkey, from now on
    Lock,
    /// Stop asking for one
    Unlock,
    /// Pin a passkey that was added in the portal, so that it counts
    Allow(Which),
    /// Forget a passkey, and shut out the browsers that it let in
    Revoke(Which),
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Which {
    /// The one that was added under this address
    #[arg(long, value_name = "ADDRESS")]
    email: Option<String>,
    /// The one with this fingerprint
    #[arg(long, value_name = "FINGERPRINT")]
    key: Option<String>,
    /// All of them
    #[arg(long)]
    all: bool,
}

impl From<Which> for Choice {
    fn from(which: Which) -> Self {
        which.email.map(Self::Email).or(which.key.map(Self::Fingerprint)).unwrap_or(Self::All)
    }
}

impl Change {
    pub fn run(self, state: &StateDir) -> Result<(), Error> {
        let each = |verb: &str, keys: Vec<String>| keys.iter().map(|key| format!("{verb} {key}")).collect();
        let (lines, is_sealed) = Passkeys::change(state, |passkeys| {
            let lines: Vec<String> = match self {
                Self::Lock => passkeys.lock().map(|()| vec!["locked".to_owned()])?,
                Self::Unlock => {
                    passkeys.locked_since = None;
                    vec!["unlocked".to_owned()]
                }
                Self::Allow(which) => each("pinned", passkeys.pin(&which.into())?),
                Self::Revoke(which) => each("revoked", passkeys.revoke(&which.into())?),
            };
            Ok((lines, passkeys.locked_since.is_some() && passkeys.pinned().next().is_none()))
        })?;
        let applied = Client::connect(state)
            .and_then(|daemon| daemon.map_or(Ok(()), |daemon| daemon.ask(&Request::ReloadPasskeys, is_done)));
        applied.map_err(|error| {
            Error::Refused(format!("the change is saved, but telling the daemon failed: {error}"))
        })?;
        if is_sealed {
            print_notice(
                "the wing stays locked, and no passkey opens it; pin one, or run `airlock wing unlock`",
            );
        }
        Ok(lines.iter().try_for_each(print)?)
    }
}
