//! Relays between the user's terminal and the daemon's stream for the sandbox's pty. The sandbox never holds the former.
//!
//! With the terminal on both standard input and output, the launcher takes the keyboard at once: it
//! goes raw, and the pty does all the line editing. In a pipeline another program, such as a pager, may
//! want the keys; there it waits until the command changes its pty's modes, or a whole line is typed.
//!
//! A client of a kept session has no job control to do, and lends its terminal to the daemon if it can. That saves each key
//! two trips through this process.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use airlock_actors::terminal::{Size, reset};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags, fstat};
use rustix::io::Errno;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{
    LocalModes, OptionalActions, SpecialCodeIndex, Termios, isatty, tcgetattr, tcgetpgrp, tcgetwinsize,
    tcsetattr,
};

use crate::stream_copy::write_all;

/// Nothing announces that a job has come to the foreground, or that a pty's modes have changed.
const RECHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// Zeros if this process has no terminal, or that has hung up.
pub fn own_size() -> Size {
    let size = [stdout(), stderr(), stdin()].into_iter().find_map(|stream| tcgetwinsize(stream).ok());
    size.map(|size| Size { cols: size.ws_col, rows: size.ws_row }).unwrap_or_default()
}

/// The terminal on standard input and output, if this job has it. The descriptor is a new one, as the daemon makes it
/// non-blocking. On macOS it would lead the daemon to a terminal of its own.
fn reopen_for_daemon() -> Option<OwnedFd> {
    let is_owned_by_user = tcgetpgrp(stdin()).ok()? == rustix::process::getpgrp();
    let is_one = fstat(stdin()).ok()?.st_rdev == fstat(stdout()).ok()?.st_rdev;
    let open = || rustix::fs::open("/dev/tty", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty()).ok();
    (cfg!(target_os = "linux") && is_owned_by_user && is_one).then(open)?
}

pub struct Terminal {
    /// `None` once either side has hung up, or if the terminal is lent.
    stream: Option<OwnedFd>,
    is_lent: bool,
    /// The pty's master and the modes that it was given, until the keyboard is wanted.
    unchanged: Option<(OwnedFd, LocalModes)>,
    keyboard: BorrowedFd<'static>,
    /// It is a pipe or a file.
    is_scripted: bool,
    screen: BorrowedFd<'static>,
    output: Vec<u8>,
    /// The terminal's own modes, while it is raw.
    saved: Option<Termios>,
    /// Whether the keyboard can be read at all; it may have been opened for writing only.
    readable: bool,
    /// Typed, and not yet taken by the pty.
    typed: Vec<u8>,
    /// The pty's echo of a line that the terminal has echoed already.
    repeated_echo: Vec<u8>,
    /// The suspend key has gone to the pty since the last stop.
    suspend_typed: bool,
}

impl Terminal {
    /// With the pty's `master`, the command shares this process's other streams, and the pty stands for the terminals
    /// among them; without, for standard input and output. Also returns the daemon's end of the line.
    pub fn new(master: Option<OwnedFd>) -> io::Result<(Self, OwnedFd)> {
        let shares = master.is_some();
        let choose = |streams: [BorrowedFd<'static>; 3]| {
            streams.into_iter().find(|fd| !shares || isatty(fd)).ok_or(Errno::NOTTY)
        };
        let keyboard = choose([stdin(), stderr(), stdout()])?;
        let master = master.filter(|_| !(isatty(stdin()) && isatty(stdout())));
        let (stream, line) = match (!shares).then(reopen_for_daemon).flatten() {
            Some(lent) => (None, lent),
            None => UnixStream::pair().map(|(ours, theirs)| (Some(OwnedFd::from(ours)), theirs.into()))?,
        };
        stream.iter().try_for_each(|stream| rustix::io::ioctl_fionbio(stream, true))?;
        let mut terminal = Self {
            is_lent: stream.is_none(),
            stream,
            unchanged: master
                .map(|master| tcgetattr(keyboard).map(|modes| (master, modes.local_modes)))
                .transpose()?,
            keyboard,
            is_scripted: !isatty(keyboard),
            screen: choose([stdout(), stderr(), stdin()])?,
            output: vec![0; 64 << 10],
            saved: None,
            readable: true,
            typed: Vec::new(),
            repeated_echo: Vec::new(),
            suspend_typed: false,
        };
        terminal.resume().map(|()| (terminal, line))
    }

    pub fn is_in_pipeline(&self) -> bool {
        self.unchanged.is_some()
    }

    /// Whether keys, Ctrl+Z among them, go to the pty.
    pub fn has_keyboard(&self) -> bool {
        self.saved.is_some()
    }

    /// The keyboard, while the daemon reads it.
    pub fn lent_keyboard(&self) -> Option<BorrowedFd<'static>> {
        (self.is_lent && self.has_keyboard()).then_some(self.keyboard)
    }

    /// Adds the stream and then the keyboard to wait for, and returns for how long at most.
    pub fn interests<'a>(&'a self, events: &mut Vec<PollFd<'a>>) -> Option<Timespec> {
        let stream = self.stream.as_ref()?;
        events.push(PollFd::new(
            stream,
            if self.typed.is_empty() { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT },
        ));
        if self.may_read() {
            events.push(PollFd::from_borrowed_fd(self.keyboard, PollFlags::IN));
        }
        (!self.has_keyboard() && !self.is_scripted).then_some(RECHECK)
    }

    /// Moves what is ready, in both directions.
    pub fn relay(&mut self, has_output: bool, has_keys: bool) -> io::Result<()> {
        if has_keys && self.may_read() {
            self.read_keys()?;
        }
        // A pty that has hung up has no modes.
        self.unchanged
            .take_if(|(master, first)| tcgetattr(master).is_ok_and(|now| now.local_modes != *first));
        self.take_keyboard()?;
        if let Some(stream) = self.stream.as_ref().filter(|_| !self.typed.is_empty()) {
            match rustix::io::write(stream, &self.typed) {
                Ok(taken) => drop(self.typed.drain(..taken)),
                Err(Errno::AGAIN) => {}
                Err(Errno::PIPE | Errno::CONNRESET) => self.typed.clear(),
                Err(error) => return Err(error.into()),
            }
        }
        if has_output {
            self.show_output()?;
        }
        Ok(())
    }

    /// For when the daemon is gone, and with it the knowledge of what the program has set.
    pub fn reset(&mut self) {
        if isatty(self.screen) {
            // There is another error to report.
            write_all(self.screen, (reset() + "\r\n").as_bytes()).ok();
        }
    }

    /// Moves the cursor to the left edge, which a raw terminal does not do at the end of a message.
    pub fn start_line(&self) {
        if self.has_keyboard() {
            // The message is only less tidy without it.
            write_all(self.screen, b"\r").ok();
        }
    }

    /// Before the launcher stops. Says whether the user asked for that with the suspend key.
    pub fn suspend(&mut self) -> io::Result<bool> {
        while self.show_output()? {}
        self.restore().map(|()| std::mem::take(&mut self.suspend_typed))
    }

    /// After the launcher was stopped, when the shell has used the terminal.
    pub fn resume(&mut self) -> io::Result<()> {
        if let Some(saved) = self.saved.take().filter(|_| self.is_foreground()) {
            tcsetattr(self.keyboard, OptionalActions::Now, &saved)?;
        }
        self.take_keyboard()
    }

    /// Shows what is left in the stream.
    pub fn finish(mut self) -> io::Result<()> {
        while self.show_output()? {}
        self.restore()
    }

    fn is_foreground(&self) -> bool {
        // A terminal that is not the controlling one has no foreground to wait for.
        tcgetpgrp(self.keyboard).ok().is_none_or(|group| group == rustix::process::getpgrp())
    }

    fn may_read(&self) -> bool {
        let takes_lines = || {
            isatty(stdin())
                && self.is_foreground()
                && tcgetattr(self.keyboard).is_ok_and(|modes| modes.local_modes.contains(LocalModes::ICANON))
        };
        self.readable
            && self.stream.is_some()
            && self.typed.is_empty()
            && (self.has_keyboard() || self.is_scripted || takes_lines())
    }

    fn take_keyboard(&mut self) -> io::Result<()> {
        if self.unchanged.is_some()
            || self.has_keyboard()
            || self.is_scripted
            || (self.stream.is_none() && !self.is_lent)
            || !self.is_foreground()
        {
            return Ok(());
        }
        let Ok(saved) = tcgetattr(self.keyboard) else { return Ok(()) };
        let mut raw = saved.clone();
        raw.make_raw();
        if !isatty(stdout()) {
            // The rest of the pipeline still writes to the screen.
            raw.output_modes = saved.output_modes;
        }
        tcsetattr(self.keyboard, OptionalActions::Now, &raw)?;
        self.saved = Some(saved);
        Ok(())
    }

    /// Unread input is dropped: it may be the terminal's answer to something the sandbox printed, and
    /// the shell must not take that for a command.
    fn restore(&mut self) -> io::Result<()> {
        match self.saved.take().map(|saved| tcsetattr(self.keyboard, OptionalActions::Flush, &saved)) {
            Some(Err(error)) if error != Errno::IO => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn read_keys(&mut self) -> io::Result<()> {
        let (mut keys, is_by_line) = ([0; 4096], !self.has_keyboard() && !self.is_scripted);
        let keys = match rustix::io::read(self.keyboard, &mut keys) {
            Ok(0) if is_by_line => {
                self.typed.push(tcgetattr(self.keyboard)?.special_codes[SpecialCodeIndex::VEOF]);
                return Ok(());
            }
            Ok(0) | Err(Errno::IO | Errno::BADF) => {
                self.readable = false;
                return Ok(());
            }
            Err(Errno::AGAIN | Errno::INTR) => return Ok(()),
            size => &keys[..size?],
        };
        if is_by_line {
            self.repeated_echo =
                keys.strip_suffix(b"\n").map_or(keys.to_vec(), |line| [line, b"\r\n"].concat());
            self.unchanged = None;
        }
        self.suspend_typed |= self
            .saved
            .as_ref()
            .is_some_and(|modes| keys.contains(&modes.special_codes[SpecialCodeIndex::VSUSP]));
        self.typed.extend_from_slice(keys);
        Ok(())
    }

    /// Copies one piece of output, and says whether there was any.
    fn show_output(&mut self) -> io::Result<bool> {
        let Some(stream) = &self.stream else { return Ok(false) };
        let output = match rustix::io::read(stream, &mut self.output[..]) {
            Err(Errno::AGAIN | Errno::INTR) => return Ok(false),
            Err(Errno::CONNRESET) => &[][..],
            size => &self.output[..size?],
        };
        let echoed =
            output.iter().zip(&self.repeated_echo).take_while(|(shown, typed)| shown == typed).count();
        self.repeated_echo.drain(..if echoed == output.len() { echoed } else { self.repeated_echo.len() });
        // Closing the stream passes a hang-up of the user's terminal on to the sandbox.
        if output.is_empty() || write_all(self.screen, &output[echoed..]).is_err() {
            (self.stream, self.unchanged) = (None, None);
        }
        Ok(self.stream.is_some())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // Reached with the terminal still raw only on the way out with another error.
        self.restore().ok();
    }
}
