//! A session's terminal as its clients share it: the pty, the screen, and who is attached.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcgetwinsize, tcsetwinsize};
use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::attachment::{Parting, Seat};
use super::is_hang_up;
use super::recording::Recording;
use super::screen::{Screen, Size};
use super::units::Units;
use super::wait::Sought;
use crate::channel;

/// With this much waiting for the controller, the program waits too.
const BACKLOG: usize = 64 << 10;
/// In a kept session it waits no longer than this; the controller then misses output, and is painted afresh.
const STALL: Duration = Duration::from_secs(1);
/// With this much of a recording waiting for the disk, the program waits too.
const RECORDING_BACKLOG: usize = 256 << 10;
/// More reads than it takes to empty a pty.
const LAST_READS: usize = 256;
/// The kernel drops the rest of a longer line, unless the program reads single keys.
const LONGEST_LINE: usize = if cfg!(target_os = "linux") { 4095 } else { 1023 };
/// How long a program gets to read what is sent to it.
const SEND_TIME: Duration = Duration::from_secs(5);
/// Full-screen programs take an Enter that comes sooner after the text for part of a paste.
const BEFORE_ENTER: Duration = Duration::from_millis(200);

/// A session's terminal, as `session list` shows it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct TerminalInfo {
    /// Its size.
    #[serde(flatten)]
    pub size: Size,
    /// Whether the session outlives its clients.
    pub kept: bool,
    /// Whether it has a controller.
    pub attached: bool,
    /// How many watch it.
    pub watchers: usize,
}

/// A session's terminal. Its text can still be read once the session has ended.
pub struct Console {
    state: Mutex<State>,
    /// Anything in the state has changed.
    pub(super) changed: Notify,
    hung_up: CancellationToken,
}

pub(super) struct State {
    pty: Option<Arc<AsyncFd<OwnedFd>>>,
    pub units: Units,
    pub screen: Screen,
    pub recording: Option<Recording>,
    pub seats: BTreeMap<u64, Seat>,
    pub seats_given: u64,
    pub controller: Option<u64>,
    pub is_kept: bool,
    pub sought: Vec<Weak<Sought>>,
    pub last_output: Instant,
    /// Takes the place of the history once the session has ended.
    pub last_text: Option<String>,
}

impl Console {
    pub(crate) fn new(master: OwnedFd, is_kept: bool, is_recorded: bool) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&master, true)?;
        let Winsize { ws_col: cols, ws_row: rows, .. } = tcgetwinsize(&master)?;
        let screen = Screen::new(Size { cols, rows });
        let state = State {
            pty: Some(Arc::new(channel::registered(master, Interest::READABLE | Interest::WRITABLE)?)),
            units: Units::default(),
            recording: is_recorded.then(|| Recording::new(screen.size())),
            screen,
            seats: BTreeMap::new(),
            seats_given: 0,
            controller: None,
            is_kept,
            sought: Vec::new(),
            last_output: Instant::now(),
            last_text: None,
        };
        Ok(Self { state: Mutex::new(state), changed: Notify::new(), hung_up: CancellationToken::new() })
    }

    /// How it stands.
    pub fn info(&self) -> TerminalInfo {
        let state = self.lock();
        let watchers = state.seats.values().filter(|seat| seat.is_watching()).count();
        TerminalInfo {
            size: state.screen.size(),
            kept: state.is_kept,
            attached: state.controller.is_some(),
            watchers,
        }
    }

    /// What it shows, after what has scrolled off it if `with_history`.
    pub fn text(&self, with_history: bool) -> String {
        self.lock().text(with_history)
    }

    /// Types `text`, and then Enter if that is wanted. The error is for the operator.
    pub async fn send(&self, text: &[u8], enter: bool) -> Result<(), String> {
        let typing = async {
            let pty = self.lock().pty.clone().ok_or(ErrorKind::BrokenPipe)?;
            let reads_keys = !tcgetattr(&pty)?.local_modes.contains(LocalModes::ICANON);
            drop(pty);
            let mut lines = text.split(|byte| b"\r\n".contains(byte));
            if !reads_keys && lines.any(|line| line.len() > LONGEST_LINE) {
                return Err(io::Error::other(format!(
                    "the program reads whole lines, which end at {LONGEST_LINE} bytes; nothing was typed, so send shorter ones"
                )));
            }
            self.write_all(text).await?;
            if enter && reads_keys && !text.is_empty() {
                tokio::time::sleep(BEFORE_ENTER).await;
            }
            self.write_all(if enter { b"\r" } else { b"" }).await
        };
        match timeout(SEND_TIME, typing).await {
            Err(_) => Err(
                "the program is not reading its terminal, and got only part of the text; send less, or later"
                    .into(),
            ),
            Ok(Err(error)) if error.kind() == ErrorKind::BrokenPipe => {
                Err("the session has ended; start a new one".into())
            }
            Ok(typed) => typed.map_err(|error| format!("cannot type into the terminal: {error}")),
        }
    }

    async fn write_all(&self, mut keys: &[u8]) -> io::Result<()> {
        while !keys.is_empty() {
            keys = &keys[self.write(keys).await?..];
        }
        Ok(())
    }

    pub(super) async fn write(&self, keys: &[u8]) -> io::Result<usize> {
        let pty = self.lock().pty.clone().ok_or(ErrorKind::BrokenPipe)?;
        let writing = pty.async_io(Interest::WRITABLE, |pty| Ok(rustix::io::write(pty, keys)?));
        match self.hung_up.run_until_cancelled(writing).await {
            Some(written) if !written.as_ref().is_err_and(is_hang_up) => written,
            _ => Err(ErrorKind::BrokenPipe.into()),
        }
    }

    /// Reads the pty until it hangs up.
    pub(super) async fn pump(&self) -> io::Result<()> {
        let Some(pty) = self.lock().pty.clone() else { return Ok(()) };
        let pumping = async {
            loop {
                self.room().await;
                let mut ready = pty.readable().await?;
                match ready.try_io(|_| self.read()).ok().transpose()? {
                    Some(0) => return Ok(()),
                    // That was all, and asking again would delay an echo.
                    Some(..256) if !ready.ready().is_read_closed() => ready.clear_ready(),
                    // A program that never stops printing must not keep a thread.
                    _ => tokio::task::yield_now().await,
                }
            }
        };
        self.hung_up.run_until_cancelled(pumping).await.unwrap_or(Ok(()))
    }

    /// Reads what the program has printed so far, whether or not the controller keeps up.
    pub(super) fn read_rest(&self) -> io::Result<()> {
        match (0..LAST_READS).map(|_| self.read()).find(|read| !matches!(read, Ok(1..))) {
            Some(Err(error)) if error.kind() != ErrorKind::WouldBlock => Err(error),
            _ => Ok(()),
        }
    }

    /// Takes one piece of output, and returns its size: 0 once no more can come.
    fn read(&self) -> io::Result<usize> {
        let (mut state, mut output) = (self.lock(), [0; 4096]);
        let Some(pty) = &state.pty else { return Ok(0) };
        let size = match rustix::io::read(pty, &mut output).map_err(io::Error::from) {
            Err(error) if is_hang_up(&error) => 0,
            size => size?,
        };
        state.show(&output[..size]);
        drop(state);
        self.changed.notify_waiters();
        Ok(size)
    }

    async fn room(&self) {
        self.until(|state| (state.unrecorded() < RECORDING_BACKLOG).then_some(())).await;
        let has_room = |state: &mut State| {
            state.controlling().is_none_or(|seat| seat.waiting.len() < BACKLOG).then_some(())
        };
        if has_room(&mut self.lock()).is_some() {
            return;
        }
        self.until(|state| has_room(state).or(state.is_kept.then_some(()))).await;
        if timeout(STALL, self.until(has_room)).await.is_err() {
            self.change(|state| state.controlling().map(Seat::fall_behind));
        }
    }

    /// The program gets SIGHUP, as when a terminal's window is closed.
    pub(super) fn hang_up(&self, state: &mut State) {
        state.pty = None;
        self.hung_up.cancel();
    }

    /// `tidies` has the launcher's terminal put back in order too; that of a client that attached always is.
    pub(super) fn close(&self, tidies: bool) {
        self.change(|state| {
            if state.last_text.is_none() {
                self.hang_up(state);
                let tidies = tidies || state.is_kept;
                state
                    .seats
                    .keys()
                    .copied()
                    .collect::<Vec<_>>()
                    .into_iter()
                    .for_each(|seat| state.part(seat, Parting::Closed, tidies));
                state.last_text = Some(state.screen.text(true));
                state.screen.forget_history();
            }
        });
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub(super) fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.lock());
        self.changed.notify_waiters();
        result
    }

    pub(super) async fn until<T>(&self, mut find: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = find(&mut self.lock()) {
                return found;
            }
            changed.await;
        }
    }
}

impl State {
    pub fn text(&self, with_history: bool) -> String {
        self.last_text.clone().filter(|_| with_history).unwrap_or_else(|| self.screen.text(with_history))
    }

    pub fn controlling(&mut self) -> Option<&mut Seat> {
        self.seats.get_mut(&self.controller?)
    }

    pub fn resize(&mut self, size: Size) -> io::Result<()> {
        let (Some(pty), Some(Size { cols, rows })) = (&self.pty, size.known()) else { return Ok(()) };
        tcsetwinsize(pty, Winsize { ws_col: cols, ws_row: rows, ws_xpixel: 0, ws_ypixel: 0 })?;
        if let (true, Some(recording)) = (self.screen.resize(size), &mut self.recording) {
            recording.resize(self.screen.size());
        }
        Ok(())
    }

    /// How many bytes of the recording wait for the disk.
    pub fn unrecorded(&self) -> usize {
        self.recording.as_ref().map_or(0, Recording::backlog)
    }

    fn show(&mut self, output: &[u8]) {
        self.last_output = Instant::now();
        let Self { units, screen, recording, sought, .. } = self;
        let answers = units.push(output, |whole| {
            recording.iter_mut().for_each(|recording| recording.output(whole, screen));
            Sought::feed(sought, screen, whole)
        });
        match self.controlling().filter(|seat| !seat.is_behind) {
            // Its own terminal answers.
            Some(controller) => controller.waiting.extend_from_slice(output),
            // A program that has not read its earlier answers loses these.
            None if !answers.is_empty() => {
                self.pty.iter().for_each(|pty| _ = rustix::io::write(pty, answers.as_bytes()))
            }
            None => {}
        }
    }
}
