//! Turns one press of the paste key into the input that attaches the clipboard's image.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use airlock_base::AbsPath;
use tokio::time::timeout;

use super::clipboard::{ClipboardError, Desktop};
use super::folder::ImageFolder;
use crate::audit::{Event, describe_write_error};
use crate::exec::ExecContext;
use crate::outcome::Note;
use crate::secrets::AgentView;

/// How long the clipboard's owner may take. The keys that the user types meanwhile wait.
const READ_TIMEOUT: Duration = Duration::from_secs(3);

pub struct ImagePaste {
    folder: ImageFolder,
    context: Arc<ExecContext>,
    agent_view: AgentView,
}

#[derive(Debug, thiserror::Error)]
enum PasteError {
    #[error(transparent)]
    Clipboard(#[from] ClipboardError),
    #[error("the clipboard did not answer within {} s; copy the image again", READ_TIMEOUT.as_secs())]
    TimedOut,
    #[error("{}", describe_write_error(.0))]
    NotRecorded(io::Error),
    #[error("the image cannot be stored ({0}); make room in the state directory")]
    NotStored(io::Error),
}

impl ImagePaste {
    pub(crate) fn new(folder: ImageFolder, context: Arc<ExecContext>, agent_view: AgentView) -> Self {
        Self { folder, context, agent_view }
    }

    /// Returns the input that replaces the key, or `None` if there is no image for the session.
    pub(in crate::session::terminal) async fn paste(&mut self, desktop: &Arc<Desktop>) -> Option<Vec<u8>> {
        let authority = self.context.session.authority().clone();
        match authority.run_until_cancelled(self.store_image(desktop)).await? {
            Ok(path) => path.map(|path| format!("\x1b[200~{path}\x1b[201~").into_bytes()),
            Err(error) => {
                self.context.notes.add(Note::NotPasted(error.to_string()));
                None
            }
        }
    }

    async fn store_image(&mut self, desktop: &Arc<Desktop>) -> Result<Option<AbsPath>, PasteError> {
        let agent_view = self.agent_view.load_full();
        let read = timeout(READ_TIMEOUT, desktop.read_image(&agent_view));
        let Some(image) = read.await.map_err(|_| PasteError::TimedOut)?? else { return Ok(None) };
        let event = Event::SessionPaste { format: image.format, bytes: image.bytes.len() };
        self.context.services.audit.record(event).await.map_err(PasteError::NotRecorded)?;
        let stored = self.folder.store(image, self.context.isolation.support.backend).await;
        stored.map(Some).map_err(PasteError::NotStored)
    }
}
