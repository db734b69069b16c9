//! Why an operation on a terminal fails.

use std::io;

/// Why an operation on a session's terminal failed.
#[derive(Debug, thiserror::Error)]
pub enum TerminalError {
    /// A client tried to attach after the terminal had closed.
    #[error("the session has just ended; `airlock session read` shows its text")]
    AttachAfterClose,
    /// A client asked for control while another client had it.
    #[error(
        "another terminal controls the session; pass --takeover to take its place, or --read-only to watch"
    )]
    AlreadyControlled,
    /// The kernel rejected the new size.
    #[error("cannot resize the terminal: {0}")]
    Resize(io::Error),
    /// Input was sent after the pty had closed.
    #[error("the session has ended; start a new one")]
    Closed,
    /// The pty is in canonical mode, where the kernel would drop the end of a line.
    #[error(
        "cannot type into the terminal: the program reads whole lines, which end at {max_length} bytes; \
         nothing was typed, so send shorter ones"
    )]
    LineTooLong {
        /// The longest line that the kernel accepts, in bytes.
        max_length: usize,
    },
    /// The program did not read the input in time.
    #[error("the program is not reading its terminal, and got only part of the text; send less, or later")]
    NotReading,
    /// The pty's modes could not be read.
    #[error("cannot type into the terminal: {0}")]
    ReadModes(io::Error),
}
