//! Relays between the user's terminal and the sandbox's pty. The sandbox never holds the former.
//!
//! With the terminal on both standard input and output, the launcher takes the keyboard at once: it
//! goes raw, and the pty does all the line editing. In a pipeline another program, such as a pager, may
//! want the keys; there it waits until the command changes its pty's modes, or a whole line is typed.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{
    LocalModes, OptionalActions, SpecialCodeIndex, Termios, isatty, tcgetattr, tcgetpgrp, tcgetwinsize,
    tcsetattr, tcsetwinsize,
};

use crate::stream_copy::write_all;

/// Nothing announces that a job has come to the foreground, or that a pty's modes have changed.
const RECHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

pub struct Terminal {
    /// `None` once either side has hung up.
    master: Option<OwnedFd>,
    keyboard: BorrowedFd<'static>,
    screen: BorrowedFd<'static>,
    /// The terminal's own modes, while it is raw.
    saved: Option<Termios>,
    wants_keyboard: bool,
    /// Whether the keyboard can be read at all; it may have been opened for writing only.
    readable: bool,
    /// The terminal's modes at the start, which the pty was given.
    first_modes: LocalModes,
    /// Typed, and not yet taken by the pty.
    typed: Vec<u8>,
    /// The pty's echo of a line that the terminal has echoed already.
    repeated_echo: Vec<u8>,
    /// The suspend key has gone to the pty since the last stop.
    suspend_typed: bool,
}

impl Terminal {
    pub fn new(master: OwnedFd) -> io::Result<Self> {
        let first_terminal =
            |streams: [BorrowedFd<'static>; 3]| streams.into_iter().find(|fd| isatty(fd)).ok_or(Errno::NOTTY);
        let keyboard = first_terminal([stdin(), stderr(), stdout()])?;
        rustix::io::ioctl_fionbio(&master, true)?;
        let mut terminal = Self {
            master: Some(master),
            keyboard,
            screen: first_terminal([stdout(), stderr(), stdin()])?,
            saved: None,
            wants_keyboard: isatty(stdin()) && isatty(stdout()),
            readable: true,
            first_modes: tcgetattr(keyboard)?.local_modes,
            typed: Vec::new(),
            repeated_echo: Vec::new(),
            suspend_typed: false,
        };
        terminal.resume().map(|()| terminal)
    }

    /// Whether keys, Ctrl+Z among them, go to the pty.
    pub fn has_keyboard(&self) -> bool {
        self.saved.is_some()
    }

    /// Adds what to wait for, and returns for how long at most.
    pub fn interests<'a>(&'a self, events: &mut Vec<PollFd<'a>>) -> Option<Timespec> {
        let master = self.master.as_ref()?;
        events.push(PollFd::new(
            master,
            if self.typed.is_empty() { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT },
        ));
        if self.may_read() {
            events.push(PollFd::from_borrowed_fd(self.keyboard, PollFlags::IN));
        }
        (!self.has_keyboard()).then_some(RECHECK)
    }

    /// Moves whatever is ready, in both directions.
    pub fn relay(&mut self) -> io::Result<()> {
        let modes = self.master.as_ref().filter(|_| !self.wants_keyboard).map(tcgetattr).transpose()?;
        self.wants_keyboard |= modes.is_some_and(|modes| modes.local_modes != self.first_modes);
        self.take_keyboard()?;
        self.show_output()?;
        if self.may_read()
            && poll(
                &mut [PollFd::from_borrowed_fd(self.keyboard, PollFlags::IN)],
                Some(&Timespec::default()),
            )? > 0
        {
            self.read_keys()?;
        }
        if let Some(master) = self.master.as_ref().filter(|_| !self.typed.is_empty()) {
            match rustix::io::write(master, &self.typed) {
                Ok(taken) => drop(self.typed.drain(..taken)),
                Err(Errno::AGAIN) => {}
                Err(Errno::IO) => self.typed.clear(),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    pub fn resize(&self) -> io::Result<()> {
        match (&self.master, tcgetwinsize(self.screen)) {
            (Some(master), Ok(size)) => Ok(tcsetwinsize(master, size)?),
            // A terminal that has hung up has no size.
            _ => Ok(()),
        }
    }

    /// Before the launcher stops. Says whether the user asked for that with the suspend key.
    pub fn suspend(&mut self) -> io::Result<bool> {
        self.show_output()?;
        self.restore().map(|()| std::mem::take(&mut self.suspend_typed))
    }

    /// After the launcher was stopped, when the shell has used the terminal and may have resized it.
    pub fn resume(&mut self) -> io::Result<()> {
        if let Some(saved) = self.saved.take().filter(|_| self.is_foreground()) {
            tcsetattr(self.keyboard, OptionalActions::Now, &saved)?;
        }
        self.resize().and(self.take_keyboard())
    }

    /// Shows what the ended command left in the pty.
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
            && self.master.is_some()
            && self.typed.is_empty()
            && (self.has_keyboard() || takes_lines())
    }

    fn take_keyboard(&mut self) -> io::Result<()> {
        if !self.wants_keyboard || self.has_keyboard() || self.master.is_none() || !self.is_foreground() {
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
        let mut keys = [0; 4096];
        let keys = match rustix::io::read(self.keyboard, &mut keys) {
            Ok(0) if !self.has_keyboard() => {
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
        if !self.has_keyboard() {
            self.repeated_echo =
                keys.strip_suffix(b"\n").map_or(keys.to_vec(), |line| [line, b"\r\n"].concat());
            self.wants_keyboard = true;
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
        let Some(master) = &self.master else { return Ok(false) };
        let mut output = [0; 16 << 10];
        let output = match rustix::io::read(master, &mut output) {
            Err(Errno::AGAIN | Errno::INTR) => return Ok(false),
            Ok(0) | Err(Errno::IO) => &[][..],
            size => &output[..size?],
        };
        let echoed =
            output.iter().zip(&self.repeated_echo).take_while(|(shown, typed)| shown == typed).count();
        self.repeated_echo.drain(..if echoed == output.len() { echoed } else { self.repeated_echo.len() });
        // Closing the master passes a hang-up of the user's terminal on to the sandbox.
        if output.is_empty() || write_all(self.screen, &output[echoed..]).is_err() {
            self.master = None;
        }
        Ok(self.master.is_some())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // Reached with the terminal still raw only on the way out with another error.
        self.restore().ok();
    }
}
