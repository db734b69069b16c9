//! Relays bytes between the user's terminal and a socket to the daemon, which holds the session's pty. The sandbox
//! never gets the user's terminal itself.
//!
//! If standard input and output are both terminals, the relay switches to raw mode immediately, and the pty does all
//! line editing. In a pipeline, another program such as a pager may need the keyboard. The relay then delays raw mode
//! until the command changes its pty's modes or the user types a complete line.
//!
//! A client of a kept session does no job control, so it passes the terminal's descriptor to the daemon where possible.
//! That saves two trips through this process for each keystroke.

use std::fmt::Display;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use airlock_actors::terminal::{Size, reset};
use airlock_base::output::print_notice;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags, fstat};
use rustix::io::Errno;
use rustix::process::getpgrp;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{
    LocalModes, OptionalActions, SpecialCodeIndex, Termios, isatty, tcgetattr, tcgetpgrp, tcgetwinsize,
    tcsetattr,
};

use crate::signals::SuspendScope;
use crate::stream_copy::write_all;

/// How often to check whether this job has moved to the foreground, or the pty's modes have changed. The kernel sends
/// no event for either.
const RECHECK_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
const INPUT_BUFFER_SIZE: usize = 4 << 10;
const OUTPUT_BUFFER_SIZE: usize = 64 << 10;

/// The size of this process's terminal. It is zero if there is no terminal, or the terminal has hung up.
pub fn window_size() -> Size {
    let size = [stdout(), stderr(), stdin()].into_iter().find_map(|stream| tcgetwinsize(stream).ok());
    size.map(|size| Size { cols: size.ws_col, rows: size.ws_row }).unwrap_or_default()
}

/// Whether the keys come from a terminal, and the output goes to one.
pub fn is_interactive() -> bool {
    isatty(stdin()) && isatty(stdout())
}

/// Opens the terminal again for the daemon. The daemon makes its descriptor non-blocking, so it cannot share this
/// process's descriptor.
///
/// Returns `None` unless this job is in the foreground, with the same terminal on standard input and output.
fn reopen_terminal_for_daemon() -> Option<OwnedFd> {
    // On macOS, a descriptor for /dev/tty would refer to the daemon's own controlling terminal.
    if !cfg!(target_os = "linux") {
        return None;
    }
    let is_foreground = tcgetpgrp(stdin()).ok()? == getpgrp();
    let is_same_device = fstat(stdin()).ok()?.st_rdev == fstat(stdout()).ok()?.st_rdev;
    if !is_foreground || !is_same_device {
        return None;
    }
    rustix::fs::open("/dev/tty", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty()).ok()
}

fn first_terminal(streams: [BorrowedFd<'static>; 3]) -> io::Result<BorrowedFd<'static>> {
    Ok(streams.into_iter().find(|stream| isatty(stream)).ok_or(Errno::NOTTY)?)
}

/// How bytes travel between the user's terminal and the daemon.
enum TerminalRelayMode {
    /// This process copies them to and from a non-blocking socket.
    Socket(OwnedFd),
    /// The daemon reads and writes the terminal itself.
    Direct,
    /// The daemon or the terminal has hung up.
    Closed,
}

impl TerminalRelayMode {
    /// Returns a [`Self::Socket`] with one end of a new socket pair, and the other end for the daemon.
    fn socket_pair() -> io::Result<(Self, OwnedFd)> {
        let (local_end, daemon_end) = UnixStream::pair()?;
        local_end.set_nonblocking(true)?;
        Ok((Self::Socket(local_end.into()), daemon_end.into()))
    }

    fn socket(&self) -> Option<&OwnedFd> {
        match self {
            Self::Socket(socket) => Some(socket),
            Self::Direct | Self::Closed => None,
        }
    }
}

/// Detects when a command in a pipeline changes its pty's modes, which shows that it needs the keyboard.
struct PtyModeWatch {
    pty_master: OwnedFd,
    initial_modes: LocalModes,
}

impl PtyModeWatch {
    fn has_changed(&self) -> bool {
        // Reading the modes fails if the pty has hung up.
        tcgetattr(&self.pty_master).is_ok_and(|modes| modes.local_modes != self.initial_modes)
    }
}

/// Which of the relay's descriptors `poll` reported as ready.
#[derive(Clone, Copy)]
pub struct RelayReadiness {
    /// The socket, which carries the session's output.
    pub output: bool,
    /// The keyboard.
    pub input: bool,
}

pub struct TerminalRelay {
    relay_mode: TerminalRelayMode,
    /// Set in a pipeline, for as long as raw mode is delayed.
    mode_watch: Option<PtyModeWatch>,
    keyboard: BorrowedFd<'static>,
    /// False if the input comes from a pipe or a file.
    keyboard_is_terminal: bool,
    /// False after end of file, or if the descriptor was opened for writing only.
    keyboard_is_readable: bool,
    screen: BorrowedFd<'static>,
    /// The terminal's original modes. Set while the terminal is in raw mode.
    saved_modes: Option<Termios>,
    output_buffer: Vec<u8>,
    /// Input that has been read, but not yet written to the socket.
    pending_input: Vec<u8>,
    /// The pty's expected echo of a line that the user's terminal has already echoed. It is removed from the output.
    duplicate_echo: Vec<u8>,
    /// Whether the user has typed the suspend key (normally Ctrl+Z) since this process was last suspended.
    suspend_key_typed: bool,
}

impl TerminalRelay {
    /// Creates a relay for a command that shares this process's standard streams, with the pty in place of each stream
    /// that is a terminal. Also returns the descriptor to send to the daemon.
    pub fn for_foreground_session(pty_master: OwnedFd) -> io::Result<(Self, OwnedFd)> {
        let keyboard = first_terminal([stdin(), stderr(), stdout()])?;
        let screen = first_terminal([stdout(), stderr(), stdin()])?;
        let (relay_mode, daemon_end) = TerminalRelayMode::socket_pair()?;
        let mut relay = Self::new(relay_mode, keyboard, screen);
        if !is_interactive() {
            let initial_modes = tcgetattr(keyboard)?.local_modes;
            relay.mode_watch = Some(PtyModeWatch { pty_master, initial_modes });
        }
        relay.enter_raw_mode_if_ready()?;
        Ok((relay, daemon_end))
    }

    /// Creates a relay between the pty and standard input and output, which need not be terminals. Also returns the
    /// descriptor to send to the daemon.
    pub fn for_kept_session() -> io::Result<(Self, OwnedFd)> {
        let (relay_mode, daemon_end) = match reopen_terminal_for_daemon() {
            Some(terminal) => (TerminalRelayMode::Direct, terminal),
            None => TerminalRelayMode::socket_pair()?,
        };
        let mut relay = Self::new(relay_mode, stdin(), stdout());
        relay.enter_raw_mode_if_ready()?;
        Ok((relay, daemon_end))
    }

    fn new(
        relay_mode: TerminalRelayMode,
        keyboard: BorrowedFd<'static>,
        screen: BorrowedFd<'static>,
    ) -> Self {
        Self {
            relay_mode,
            mode_watch: None,
            keyboard,
            keyboard_is_terminal: isatty(keyboard),
            keyboard_is_readable: true,
            screen,
            saved_modes: None,
            output_buffer: vec![0; OUTPUT_BUFFER_SIZE],
            pending_input: Vec::new(),
            duplicate_echo: Vec::new(),
            suspend_key_typed: false,
        }
    }

    pub fn is_in_pipeline(&self) -> bool {
        self.mode_watch.is_some()
    }

    /// Whether the terminal is in raw mode, so that every key, including Ctrl+Z, goes to the pty.
    pub fn is_raw(&self) -> bool {
        self.saved_modes.is_some()
    }

    /// The keyboard, if the daemon is currently reading it directly.
    pub fn keyboard_read_by_daemon(&self) -> Option<BorrowedFd<'static>> {
        (matches!(self.relay_mode, TerminalRelayMode::Direct) && self.is_raw()).then_some(self.keyboard)
    }

    /// The keyboard, if the relay is ready to read from it.
    pub fn keyboard_to_poll(&self) -> Option<BorrowedFd<'static>> {
        self.can_read_keyboard().then_some(self.keyboard)
    }

    pub fn socket_to_poll(&self) -> Option<PollFd<'_>> {
        let flags =
            if self.pending_input.is_empty() { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT };
        Some(PollFd::new(self.relay_mode.socket()?, flags))
    }

    /// How soon [`Self::transfer`] must be called again, even if no descriptor is ready.
    pub fn poll_timeout(&self) -> Option<Timespec> {
        let awaits_raw_mode =
            self.relay_mode.socket().is_some() && self.keyboard_is_terminal && !self.is_raw();
        awaits_raw_mode.then_some(RECHECK_INTERVAL)
    }

    /// Copies the available bytes in both directions.
    pub fn transfer(&mut self, ready: RelayReadiness) -> io::Result<()> {
        if ready.input && self.can_read_keyboard() {
            self.read_keyboard()?;
        }
        if self.mode_watch.as_ref().is_some_and(PtyModeWatch::has_changed) {
            self.mode_watch = None;
        }
        self.enter_raw_mode_if_ready()?;
        self.send_pending_input()?;
        if ready.output {
            self.copy_output_chunk()?;
        }
        Ok(())
    }

    /// Resets all of the screen's modes. This is needed after losing the daemon, which tracks the modes that the
    /// command has set.
    pub fn reset_screen(&self) {
        if isatty(self.screen) {
            // The caller is already reporting another error.
            write_all(self.screen, (reset() + "\r\n").as_bytes()).ok();
        }
    }

    /// Prints a notice that starts and ends at the left edge. In raw mode, a newline does not move the cursor there.
    pub fn print_notice(&self, message: impl Display) {
        let carriage_return = || {
            if self.is_raw() {
                // A failure affects only the alignment.
                write_all(self.screen, b"\r").ok();
            }
        };
        carriage_return();
        print_notice(message);
        carriage_return();
    }

    /// Restores the terminal before this process is suspended, and returns what to suspend. If the user typed the
    /// suspend key, that is the whole process group, which the terminal would have stopped if it had not been raw.
    pub fn suspend(&mut self) -> io::Result<SuspendScope> {
        self.copy_remaining_output()?;
        self.leave_raw_mode()?;
        let key_typed = std::mem::take(&mut self.suspend_key_typed);
        Ok(if key_typed { SuspendScope::ProcessGroup } else { SuspendScope::Process })
    }

    /// Enters raw mode again after this process has been continued.
    pub fn resume(&mut self) -> io::Result<()> {
        if let Some(saved_modes) = self.saved_modes.take()
            && self.is_foreground()
        {
            tcsetattr(self.keyboard, OptionalActions::Now, &saved_modes)?;
        }
        self.enter_raw_mode_if_ready()
    }

    /// Writes the remaining output, and restores the terminal.
    pub fn close(mut self) -> io::Result<()> {
        self.copy_remaining_output()?;
        self.leave_raw_mode()
    }

    fn is_foreground(&self) -> bool {
        // `tcgetpgrp` fails for a terminal that is not the controlling terminal. Job control does not apply there.
        tcgetpgrp(self.keyboard).ok().is_none_or(|group| group == getpgrp())
    }

    fn can_read_keyboard(&self) -> bool {
        if !self.keyboard_is_readable || self.relay_mode.socket().is_none() || !self.pending_input.is_empty()
        {
            return false;
        }
        self.is_raw() || !self.keyboard_is_terminal || self.can_read_lines()
    }

    /// Whether the terminal delivers whole lines to this job. If it does not, another program is using the keyboard.
    fn can_read_lines(&self) -> bool {
        isatty(stdin())
            && self.is_foreground()
            && tcgetattr(self.keyboard).is_ok_and(|modes| modes.local_modes.contains(LocalModes::ICANON))
    }

    fn enter_raw_mode_if_ready(&mut self) -> io::Result<()> {
        let is_ready = self.keyboard_is_terminal
            && !self.is_raw()
            && self.mode_watch.is_none()
            && !matches!(self.relay_mode, TerminalRelayMode::Closed)
            && self.is_foreground();
        if !is_ready {
            return Ok(());
        }
        let Ok(original_modes) = tcgetattr(self.keyboard) else { return Ok(()) };
        let mut raw_modes = original_modes.clone();
        raw_modes.make_raw();
        if !isatty(stdout()) {
            // The rest of the pipeline still writes to the screen, and needs the usual output processing.
            raw_modes.output_modes = original_modes.output_modes;
        }
        tcsetattr(self.keyboard, OptionalActions::Now, &raw_modes)?;
        self.saved_modes = Some(original_modes);
        Ok(())
    }

    /// Also discards unread input. That input may be the terminal's response to an escape sequence from the sandbox,
    /// and the shell must not read it as a command.
    fn leave_raw_mode(&mut self) -> io::Result<()> {
        let Some(saved_modes) = self.saved_modes.take() else { return Ok(()) };
        match tcsetattr(self.keyboard, OptionalActions::Flush, &saved_modes) {
            // EIO means that the terminal has hung up.
            Ok(()) | Err(Errno::IO) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn read_keyboard(&mut self) -> io::Result<()> {
        let mut buffer = [0; INPUT_BUFFER_SIZE];
        let is_line_mode = self.keyboard_is_terminal && !self.is_raw();
        let input = match rustix::io::read(self.keyboard, &mut buffer) {
            // The user typed the end-of-file key, which the pty must get too.
            Ok(0) if is_line_mode => {
                self.pending_input.push(tcgetattr(self.keyboard)?.special_codes[SpecialCodeIndex::VEOF]);
                return Ok(());
            }
            Ok(0) | Err(Errno::IO | Errno::BADF) => {
                self.keyboard_is_readable = false;
                return Ok(());
            }
            Ok(length) => &buffer[..length],
            Err(Errno::AGAIN | Errno::INTR) => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        if is_line_mode {
            self.duplicate_echo = match input.strip_suffix(b"\n") {
                Some(line) => [line, b"\r\n"].concat(),
                None => input.to_vec(),
            };
            self.mode_watch = None;
        }
        if let Some(modes) = &self.saved_modes {
            self.suspend_key_typed |= input.contains(&modes.special_codes[SpecialCodeIndex::VSUSP]);
        }
        self.pending_input.extend_from_slice(input);
        Ok(())
    }

    fn send_pending_input(&mut self) -> io::Result<()> {
        let Some(socket) = self.relay_mode.socket() else { return Ok(()) };
        if self.pending_input.is_empty() {
            return Ok(());
        }
        match rustix::io::write(socket, &self.pending_input) {
            Ok(written) => {
                self.pending_input.drain(..written);
            }
            Err(Errno::AGAIN) => {}
            Err(Errno::PIPE | Errno::CONNRESET) => self.pending_input.clear(),
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    fn copy_remaining_output(&mut self) -> io::Result<()> {
        while self.copy_output_chunk()? {}
        Ok(())
    }

    /// Reads from the socket once, and writes the bytes to the screen. Returns whether more output may be waiting.
    fn copy_output_chunk(&mut self) -> io::Result<bool> {
        let Some(socket) = self.relay_mode.socket() else { return Ok(false) };
        let length = match rustix::io::read(socket, &mut self.output_buffer[..]) {
            Ok(length) => length,
            Err(Errno::AGAIN | Errno::INTR) => return Ok(false),
            Err(Errno::CONNRESET) => 0,
            Err(error) => return Err(error.into()),
        };
        let output = strip_echo(&self.output_buffer[..length], &mut self.duplicate_echo);
        if length == 0 || write_all(self.screen, output).is_err() {
            // If the user's terminal has hung up, closing the socket passes the hang-up on to the sandbox.
            self.relay_mode = TerminalRelayMode::Closed;
            self.mode_watch = None;
            return Ok(false);
        }
        Ok(true)
    }
}

impl Drop for TerminalRelay {
    fn drop(&mut self) {
        // The terminal is still raw here only if the launcher is exiting early, with another error or signal to report.
        self.leave_raw_mode().ok();
    }
}

/// Removes the prefix of `output` that matches `expected_echo`, and leaves in `expected_echo` what is still to come.
fn strip_echo<'a>(output: &'a [u8], expected_echo: &mut Vec<u8>) -> &'a [u8] {
    let matched =
        output.iter().zip(&*expected_echo).take_while(|(actual, expected)| actual == expected).count();
    if matched == output.len() {
        expected_echo.drain(..matched);
    } else {
        expected_echo.clear();
    }
    &output[matched..]
}

#[cfg(test)]
mod tests {
    use super::strip_echo;

    #[test]
    fn an_echo_is_stripped_across_several_reads() {
        let mut echo = b"yes\r\n".to_vec();
        assert_eq!(strip_echo(b"ye", &mut echo), b"");
        assert_eq!(strip_echo(b"s\r\ndone", &mut echo), b"done");
        assert!(echo.is_empty());
    }

    #[test]
    fn other_output_cancels_the_expected_echo() {
        let mut echo = b"yes\r\n".to_vec();
        assert_eq!(strip_echo(b"no", &mut echo), b"no");
        assert_eq!(strip_echo(b"yes", &mut echo), b"yes");
    }
}
