//! What the portal needs besides tool calls: the cards of its dashboard, and attachments to terminals.

use airlock_actors::SessionHandle;
use airlock_actors::terminal::{AttachMode, Attachment, Size};
use serde_json::{Value, json};

use super::action::{CallDetails, merge};
use super::context::CallContext;
use super::denial::Denial;
use super::error::CallError;
use super::sessions::{describe, find_session, is_unsandboxed};

/// How much of a screen a card shows.
const CARD_SIZE: Size = Size { cols: 160, rows: 10 };

impl CallContext {
    /// Describes each visible session, with the last lines of its screen. This is not recorded in the call log.
    pub async fn cards(&self) -> Result<Vec<Value>, Denial> {
        let sessions = self.visible_sessions(&self.permissions()?).await?;
        let previews = self.services.previews.look_up(sessions.iter().map(SessionHandle::workspace)).await;
        let cards = sessions.iter().zip(previews).map(|(session, preview)| card(session, preview));
        Ok(futures_util::future::join_all(cards).await)
    }

    /// Attaches to the terminal of the session whose full id is `id`.
    pub async fn attach(
        &self,
        id: &str,
        mode: AttachMode,
        size: Size,
    ) -> Result<(SessionHandle, Attachment), CallError> {
        self.call("terminal_attach", json!({"session": id, "control": mode != AttachMode::Watch})).await?;
        let sessions = self.services.daemon.sessions().await;
        let session = sessions.into_iter().find(|session| session.info().id.as_str() == id);
        let session = session.ok_or(CallError::SessionEnded)?;
        let attachment = session.attach(mode, size).await?;
        Ok((session, attachment))
    }

    /// Completes when the access policy stops allowing the caller to be attached to `session`.
    pub async fn attachment_denied(&self, session: &SessionHandle, mode: AttachMode) -> Denial {
        loop {
            let next_reload = self.services.access.next_reload();
            match self.check_attachment(session, mode).await {
                Ok(()) => next_reload.await,
                Err(denial) => return denial,
            }
        }
    }

    async fn check_attachment(&self, session: &SessionHandle, mode: AttachMode) -> Result<(), Denial> {
        let permissions = self.permissions()?;
        if permissions.rights.member.is_some() {
            let visible = self.visible_sessions(&permissions).await?;
            find_session(visible, session.info().id.as_str(), &mut CallDetails::default())?;
        }
        permissions.check_unsandboxed(mode != AttachMode::Watch && is_unsandboxed(session))
    }
}

async fn card(session: &SessionHandle, preview_version: Option<String>) -> Value {
    let text = match session.terminal() {
        Ok(terminal) => terminal.text(false).await,
        Err(_) => String::new(),
    };
    let last_lines = text.lines().rev().filter(|line| !line.trim().is_empty()).take(CARD_SIZE.rows.into());
    let mut screen: Vec<String> =
        last_lines.map(|line| line.chars().take(CARD_SIZE.cols.into()).collect()).collect();
    screen.reverse();
    merge(describe(session), json!({"screen": screen, "preview": preview_version}))
}
