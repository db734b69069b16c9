//! The actor that owns the indexes of secrets. Sessions with the same scope share an index, and it stays up to date
//! between sessions, so that a launch does not search the home folder again.

use std::io;
use std::sync::Arc;

use airlock_sandbox::secrets::{SearchScope, SecretIndex};
use tokio::sync::oneshot;

use crate::supervision::{ActorError, Address, Role, Worker};

/// Each index has a thread and an inotify instance. This many are kept although no sandbox uses them.
const MAX_UNUSED: usize = 12;

/// Requests the index of each scope.
pub struct OpenIndexes {
    pub scopes: Vec<SearchScope>,
    pub reply: oneshot::Sender<io::Result<Vec<Arc<SecretIndex>>>>,
}

/// The indexes, the most recently opened first.
#[derive(Default)]
pub struct SecretIndexes(Vec<Arc<SecretIndex>>);

impl SecretIndexes {
    fn open(&mut self, scope: SearchScope) -> io::Result<Arc<SecretIndex>> {
        let index = match self.0.iter().position(|index| *index.scope() == scope) {
            Some(position) => self.0.remove(position),
            None => Arc::new(SecretIndex::start(scope)?),
        };
        self.0.insert(0, index.clone());
        Ok(index)
    }
}

impl Worker for SecretIndexes {
    type Message = OpenIndexes;
    const ROLE: Role = Role::SecretIndexes;

    async fn handle(&mut self, _: &Address<OpenIndexes>, request: OpenIndexes) -> Result<(), ActorError> {
        self.0.retain(|index| !index.has_failed());
        let opened = request.scopes.into_iter().map(|scope| self.open(scope)).collect();
        let mut unused = 0;
        self.0.retain(|index| {
            unused += usize::from(Arc::strong_count(index) == 1);
            Arc::strong_count(index) > 1 || unused <= MAX_UNUSED
        });
        // The reply fails only if the launch was cancelled.
        request.reply.send(opened).ok();
        Ok(())
    }
}
