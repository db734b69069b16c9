//! The actor that owns a session's pty. It reads all that the program prints into a [`Console`], which clients attach to.

mod attachment;
mod console;
mod emulator;
mod paint;
mod recording;
mod screen;
#[cfg(test)]
mod tests;
mod units;
mod wait;

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

pub use self::attachment::{Attachment, Output, Parting, Seating};
pub use self::console::{Console, TerminalInfo};
pub use self::paint::reset;
pub(crate) use self::recording::Files as RecordingFiles;
pub use self::screen::Size;
pub use self::wait::{Condition, Waited};
use crate::supervision::{Address, Fault, Node, Reason, Role, Worker};
use crate::unblock;

pub(crate) struct Terminal {
    console: Arc<Console>,
    recording: Option<Arc<Mutex<RecordingFiles>>>,
}

impl Terminal {
    /// Creates the recording's first file, if there is to be a recording.
    pub async fn new(console: Arc<Console>, recording: Option<RecordingFiles>) -> io::Result<Self> {
        let terminal = Self { console, recording: recording.map(|files| Arc::new(Mutex::new(files))) };
        terminal.flush().await.map(|()| terminal)
    }

    async fn flush(&self) -> io::Result<()> {
        let Some(files) = &self.recording else { return Ok(()) };
        write_recording(self.console.clone(), files.clone()).await
    }
}

async fn write_recording(console: Arc<Console>, files: Arc<Mutex<RecordingFiles>>) -> io::Result<()> {
    unblock(move || {
        // The lines are taken under this lock, so that two writes keep their order.
        let mut files = files.lock();
        let chunks = console.change(|state| state.recording.as_mut().map(|lines| lines.take_unwritten()));
        files.write(chunks.unwrap_or_default())
    })
    .await
}

impl Worker for Terminal {
    type Message = ();
    const ROLE: Role = Role::Terminal;

    async fn begin(&mut self, me: &Address<()>) -> Result<(), Fault> {
        let console = self.console.clone();
        me.node().spawn(async move { Ok(console.pump().await?) });
        if let Some(files) = self.recording.clone() {
            let console = self.console.clone();
            me.node().spawn(async move {
                loop {
                    console.until(|state| (state.unrecorded() > 0).then_some(())).await;
                    write_recording(console.clone(), files.clone()).await?;
                }
            });
        }
        Ok(())
    }

    async fn finish(self, _: &Node, reason: &Reason) {
        if let Err(error) = self.console.read_rest() {
            tracing::error!("cannot read a terminal to its end: {error}");
        }
        // A program that ends by itself leaves the terminal as it means to.
        self.console.close(!matches!(reason, Reason::Exited(..128)));
        self.flush().await.unwrap_or_else(|error| tracing::error!("{error}"));
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.console.close(true);
    }
}

/// Whether this only says that the other side of a pty is closed.
fn is_hang_up(error: &io::Error) -> bool {
    error.raw_os_error() == Some(rustix::io::Errno::IO.raw_os_error())
}
