//! Who may pass a locked wing.
//!
//! A token is only an entry here, under the user and the key that the client's handshake has proved. It never leaves the
//! daemon, so there is nothing to steal or to replay.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use airlock_base::StateDir;
use airlock_remote::passkeys::Passkeys;
use parking_lot::Mutex;
use tokio::sync::watch;

/// Past this, the oldest token goes.
const MOST_TOKENS: usize = 256;

/// The far end of a channel.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Visitor {
    pub user: String,
    /// The fingerprint of the client's static key.
    pub key: String,
    /// A key that was approved for an agent opens nothing that is for people.
    pub is_agent: bool,
}

/// A time on two clocks. One stands still while the machine sleeps, and the other can be set back.
#[derive(Clone, Copy)]
pub struct Moment(Instant, SystemTime);

impl Moment {
    pub fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    pub fn age(&self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
    }
}

struct Token {
    passkey: String,
    locked_since: Option<String>,
    issued: Moment,
}

pub struct Gate {
    /// While the file cannot be read, nobody passes.
    passkeys: watch::Sender<Result<Arc<Passkeys>, String>>,
    /// Held during a read of the file, so that of two reads the later wins.
    reading: Mutex<()>,
    tokens: Mutex<HashMap<Visitor, Token>>,
}

impl Default for Gate {
    fn default() -> Self {
        Self {
            passkeys: watch::Sender::new(Err("the passkeys are not read yet".to_owned())),
            reading: Mutex::default(),
            tokens: Mutex::default(),
        }
    }
}

impl Gate {
    /// Reads the passkeys again. It blocks.
    pub fn refresh(&self, state: &StateDir) -> Result<Arc<Passkeys>, String> {
        let _reading = self.reading.lock();
        let read = Passkeys::read(state).map(Arc::new).map_err(|error| error.to_string());
        drop(self.passkeys.send_replace(read.clone()));
        read
    }

    /// Completes when the passkeys are next read.
    pub fn refreshed(&self) -> impl Future<Output = ()> + use<> {
        let mut changes = self.passkeys.subscribe();
        // The sender outlives every visitor.
        async move { drop(changes.changed().await) }
    }

    /// `passkey` has signed for `visitor`, under the lock of that time.
    pub fn issue(&self, visitor: Visitor, passkey: String, locked_since: Option<String>) {
        let mut tokens = self.tokens.lock();
        let oldest = tokens.iter().min_by_key(|(_, token)| token.issued.0).map(|(holder, _)| holder.clone());
        if let Some(oldest) = oldest.filter(|_| tokens.len() >= MOST_TOKENS) {
            tokens.remove(&oldest);
        }
        tokens.insert(visitor, Token { passkey, locked_since, issued: Moment::now() });
    }

    pub fn withdraw(&self, visitor: &Visitor) {
        self.tokens.lock().remove(visitor);
    }

    pub fn expire(&self, ttl: Duration) {
        self.tokens.lock().retain(|_, token| token.issued.age() < ttl);
    }

    pub fn admits(&self, visitor: &Visitor, ttl: Duration) -> Result<bool, String> {
        self.expire(ttl);
        let (passkeys, tokens) = (self.passkeys.borrow().clone()?, self.tokens.lock());
        let holds = |token: &Token| {
            token.locked_since == passkeys.locked_since
                && passkeys.pinned().any(|key| key.fingerprint == token.passkey)
        };
        Ok(passkeys.locked_since.is_none() || tokens.get(visitor).is_some_and(holds))
    }
}

#[cfg(test)]
mod tests {
    use airlock_base::AbsPath;
    use airlock_remote::passkeys::Choice;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_token_is_one_users_and_one_keys_under_one_lock() {
        let folder = tempfile::tempdir().unwrap();
        let (state, gate) = (StateDir::at(AbsPath::from_root(folder.path())).unwrap(), Gate::default());
        // It is as the first release wrote it, and must always open.
        std::fs::write(state.path.join("passkeys.json"), include_str!("passkeys-1.json")).unwrap();
        let visitor = |user: &str, key: &str| Visitor { user: user.into(), key: key.into(), is_agent: false };
        let admits = |user, key, ttl| gate.admits(&visitor(user, key), ttl).unwrap();
        let issue = || {
            let passkeys = gate.refresh(&state).unwrap();
            gate.issue(
                visitor("ann", "a"),
                passkeys.keys[0].fingerprint.clone(),
                passkeys.locked_since.clone(),
            );
            assert!(admits("ann", "a", HOUR));
        };
        assert!(gate.admits(&visitor("ann", "a"), HOUR).is_err());
        issue();
        assert!(!gate.admits(&Visitor { is_agent: true, ..visitor("ann", "a") }, HOUR).unwrap());
        assert!(!admits("ann", "b", HOUR) && !admits("bob", "a", HOUR));
        assert!(!admits("ann", "a", Duration::ZERO) && !admits("ann", "a", HOUR));
        for change in [Passkeys::lock, |passkeys: &mut Passkeys| passkeys.revoke(&Choice::All).map(drop)] {
            issue();
            Passkeys::change(&state, change).unwrap();
            gate.refresh(&state).unwrap();
            assert!(!admits("ann", "a", HOUR));
        }
        for damaged in
            ["", "{}", r#"{"version": 1, "keys": []}"#, r#"{"version": 2, "locked_since": null, "keys": []}"#]
        {
            std::fs::write(state.path.join("passkeys.json"), damaged).unwrap();
            assert!(
                gate.refresh(&state).is_err() && gate.admits(&visitor("ann", "a"), HOUR).is_err(),
                "{damaged}"
            );
        }
    }
}
