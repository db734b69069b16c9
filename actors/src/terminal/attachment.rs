//! One client of a session's terminal.
//!
//! The controller gets the program's own bytes. A watcher gets only the rows that differ from those it has, when it is ready
//! for them, so nothing queues up for it and its terminal may be of any size.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::console::{Console, State};
use super::paint::{make_room, reset};
use super::screen::{Screen, Size};

/// The least time between two pictures for a watcher.
const FRAME: Duration = Duration::from_millis(30);

/// What a client attaches as.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Seating {
    /// The controller, if there is none.
    Control,
    /// The controller, in place of any other.
    TakeOver,
    /// A watcher.
    Watch,
}

/// Why an attachment is over.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Parting {
    /// The client asked for that.
    Detached,
    /// Another client took over.
    Displaced,
    /// The session is ending.
    Closed,
}

/// What a client gets next.
#[derive(Debug, PartialEq, Eq)]
pub enum Output {
    /// For its terminal.
    Bytes(Vec<u8>),
    /// Nothing more.
    End(Parting),
}

#[derive(Default)]
pub(super) struct Seat {
    pub waiting: Vec<u8>,
    /// The controller has missed output.
    pub is_behind: bool,
    picture: Option<Picture>,
    parting: Option<Parting>,
}

/// What a watcher's terminal shows.
#[derive(Default)]
struct Picture {
    size: Size,
    rows: Vec<String>,
    cursor: String,
}

impl Picture {
    fn update(&mut self, screen: &Screen) -> String {
        let (rows, cursor) = screen.view(self.size.known().unwrap_or(screen.size()));
        let is_new = rows.len() != self.rows.len();
        let changed = rows.iter().enumerate().filter(|(index, row)| is_new || self.rows[*index] != **row);
        let mut painted = if is_new { "\x1b[H\x1b[J" } else { "" }.to_owned();
        painted.extend(changed.map(|(index, row)| format!("\x1b[{}H\x1b[K{row}", index + 1)));
        if !painted.is_empty() || cursor != self.cursor {
            painted += &cursor;
        }
        (self.rows, self.cursor) = (rows, cursor);
        painted
    }

    fn leave(&self) -> String {
        let used = self.rows.iter().rposition(|row| row != "\x1b[K").unwrap_or(0);
        format!("\x1b[{}H\r\n\x1b[?25h", used + 1)
    }
}

impl Seat {
    pub fn is_watching(&self) -> bool {
        self.picture.is_some() && self.parting.is_none()
    }

    pub fn fall_behind(&mut self) {
        (self.waiting, self.is_behind) = (Vec::new(), true);
    }
}

impl State {
    fn seat(&mut self, seat: Seat) -> u64 {
        self.seats_given += 1;
        self.controller = if seat.picture.is_none() { Some(self.seats_given) } else { self.controller };
        self.seats.insert(self.seats_given, seat);
        self.seats_given
    }

    /// All that a controller needs before the program's next bytes.
    fn painting(&mut self) -> Vec<u8> {
        [
            make_room(self.screen.size().rows).as_bytes(),
            self.screen.paint().as_bytes(),
            self.units.unfinished(),
        ]
        .concat()
    }

    /// Brings what waits for a seat up to date.
    fn serve(&mut self, number: u64) -> Option<&mut Seat> {
        let is_behind = std::mem::take(&mut self.seats.get_mut(&number)?.is_behind);
        let painting = if is_behind { [reset().into(), self.painting()].concat() } else { Vec::new() };
        let seat = self.seats.get_mut(&number)?;
        seat.waiting.extend(painting);
        if let (Some(picture), None) = (&mut seat.picture, seat.parting) {
            seat.waiting.extend(picture.update(&self.screen).bytes());
        }
        Some(seat)
    }

    /// With `tidies`, the client's terminal is left fit for a shell.
    pub fn part(&mut self, number: u64, why: Parting, tidies: bool) {
        self.controller.take_if(|controller| *controller == number);
        let mut tidying = String::new();
        if tidies {
            let cancel = if self.units.unfinished().is_empty() { "" } else { "\x18" };
            tidying = format!("{cancel}{}", self.screen.unpaint());
        }
        if why != Parting::Closed {
            // The program may be in the middle of an update that its terminal holds back.
            tidying += &format!("\x1b[?2026l{}", self.screen.step_below());
        }
        if let Some(seat) = self.serve(number).filter(|seat| seat.parting.is_none()) {
            seat.waiting.extend(seat.picture.as_ref().map_or(tidying, Picture::leave).bytes());
            seat.parting = Some(why);
        }
    }
}

/// A client's place at a terminal. Dropping it gives that up.
pub struct Attachment {
    console: Arc<Console>,
    seat: u64,
    is_watcher: bool,
}

impl Console {
    /// For the launcher, whose terminal sees the output from its first byte.
    pub(crate) fn attach_from_start(self: &Arc<Self>) -> Attachment {
        Attachment { seat: self.lock().seat(Seat::default()), console: self.clone(), is_watcher: false }
    }

    /// A new controller sets the size, and the session is kept from then on. The error is for the operator.
    pub(crate) fn attach(self: &Arc<Self>, seating: Seating, size: Size) -> Result<Attachment, String> {
        let seat = self.change(|state| {
            let seat = match (seating, state.controller) {
                _ if state.last_text.is_some() => return Err("the session has just ended; `airlock session read` shows its text".to_owned()),
                (Seating::Watch, _) => Seat {
                    waiting: make_room(size.known().unwrap_or(state.screen.size()).rows).into(),
                    picture: Some(Picture { size, ..Picture::default() }),
                    ..Seat::default()
                },
                (Seating::Control, Some(_)) => {
                    return Err("another terminal controls the session; pass --takeover to take its place, or --read-only to watch".to_owned());
                }
                (_, controller) => {
                    state.is_kept = true;
                    controller.into_iter().for_each(|old| state.part(old, Parting::Displaced, true));
                    state.resize(size).map_err(|error| format!("cannot resize the terminal: {error}"))?;
                    Seat { waiting: state.painting(), ..Seat::default() }
                }
            };
            Ok(state.seat(seat))
        })?;
        Ok(Attachment { console: self.clone(), seat, is_watcher: seating == Seating::Watch })
    }
}

impl Attachment {
    /// Cancelling it loses nothing.
    pub async fn output(&self) -> Output {
        let next = |state: &mut State| match state.serve(self.seat) {
            Some(seat) if !seat.waiting.is_empty() => Some(Output::Bytes(std::mem::take(&mut seat.waiting))),
            Some(seat) => seat.parting.map(Output::End),
            None => Some(Output::End(Parting::Closed)),
        };
        if !self.is_watcher {
            let output = self.console.until(next).await;
            self.console.changed.notify_waiters();
            return output;
        }
        loop {
            tokio::time::sleep(FRAME).await;
            let changed = self.console.changed.notified();
            if let Some(output) = next(&mut self.console.lock()) {
                return output;
            }
            changed.await;
        }
    }

    /// All that the program has printed by now, and the client has not had.
    pub fn catch_up(&self) -> io::Result<Vec<u8>> {
        self.console.read_rest()?;
        Ok(self
            .console
            .change(|state| state.serve(self.seat).map(|seat| std::mem::take(&mut seat.waiting)))
            .unwrap_or_default())
    }

    /// Says how many of the keys are dealt with; if it is cancelled, none is. Only the controller's reach the program.
    pub async fn input(&self, keys: &[u8]) -> io::Result<usize> {
        if self.console.lock().controller != Some(self.seat) {
            return Ok(keys.len());
        }
        match self.console.write(keys).await {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(keys.len()),
            taken => taken,
        }
    }

    /// The client's terminal has a new size. Only the controller's is the program's.
    pub fn resize(&self, size: Size) -> io::Result<()> {
        self.console.change(|state| {
            if let Some(picture) = state.seats.get_mut(&self.seat).and_then(|seat| seat.picture.as_mut()) {
                *picture = Picture { size, ..Picture::default() };
            }
            if state.controller == Some(self.seat) { state.resize(size) } else { Ok(()) }
        })
    }

    /// Leaves the session running. The output that remains tidies the client's terminal.
    pub fn detach(&self) {
        self.console.change(|state| {
            state.is_kept |= state.controller == Some(self.seat);
            state.part(self.seat, Parting::Detached, true);
        });
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.console.change(|state| {
            state.seats.remove(&self.seat);
            if state.controller.take_if(|controller| *controller == self.seat).is_some() && !state.is_kept {
                self.console.hang_up(state);
            }
        });
    }
}
