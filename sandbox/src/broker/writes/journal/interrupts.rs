//! Serves the daemon's requests to make no change for a while, for a checkpoint or for an undo.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use airlock_base::{AbsPath, framing};
use airlock_journal::file::{FileId, Place, Status};
use airlock_journal::log::Effect;
use rustix::fs::OFlags;
use rustix::process::{Pid, Signal, kill_process};

use super::open_files::{Sealing, StillOpen};
use super::recording::{Loss, Recording};
use super::{Recorder, Target};
use crate::sys::linux::{process_table, this_process};
use crate::write_protocol::Interrupt;

/// How long a pause waits for a process to stop. One that waits for the broker stops only after the pause.
const STOP_TIMEOUT: Duration = Duration::from_millis(200);
const POLL_INTERVAL: Duration = Duration::from_millis(1);

impl Recorder {
    /// Runs until the daemon closes `daemon`.
    pub(super) fn serve_interrupts(&self, daemon: &OwnedFd) {
        while let Ok((interrupt, mut fds)) = framing::receive::<Interrupt>(daemon.as_fd()) {
            let Some(socket) = fds.pop() else { return };
            self.lock().is_interrupted = true;
            let mut stopped = Vec::new();
            self.is_paused.store(interrupt == Interrupt::Pause, Ordering::SeqCst);
            let is_ready = interrupt != Interrupt::Pause || stop_processes(&mut stopped).is_ok();
            let still_open = self.seal_all(Sealing::All);
            // Any message or error ends the interrupt.
            if framing::send(&socket, &is_ready, &[]).is_ok() {
                framing::receive::<()>(&socket).ok();
            }
            self.resume(still_open);
            // A shell that is continued after its children never sees them stopped.
            stopped.into_iter().rev().for_each(|process| _ = kill_process(process, Signal::CONT));
            self.is_paused.store(false, Ordering::SeqCst);
        }
    }

    fn resume(&self, still_open: Vec<StillOpen>) {
        let mut recording = Recording { recorder: self, state: self.lock() };
        recording.state.start_interval();
        for StillOpen { id, paths } in still_open {
            paths.iter().for_each(|path| recording.save_open_file(id, path));
        }
        recording.state.is_interrupted = false;
        self.interrupt_ended.notify_all();
    }
}

impl Recording<'_> {
    /// Records a file that has stayed open as if the session had just opened it.
    fn save_open_file(&mut self, id: FileId, path: &AbsPath) {
        // An undo may have removed the file.
        let Ok(file) = self.recorder.areas.latest().open_judged(path, OFlags::PATH | OFlags::NOFOLLOW) else {
            return;
        };
        let Some(status) = Status::of(&file).ok().filter(|status| status.id == id) else { return };
        // No write to an open file can be refused. The failure is reported, and an undo leaves the file alone.
        if self.announce(Target { place: Place::of(&file), path }, Some(status), Loss::Edit).is_ok() {
            self.record_result(path, Some((status.into(), Effect::Opened(id))));
            self.watch_open_file(id, path, self.state.is_saved(path, &status));
        }
    }
}

/// Stops the sandbox's processes, parents first, and adds them to `stopped`. A process that is stopped already is left
/// out, so that it stays stopped afterwards.
fn stop_processes(stopped: &mut Vec<Pid>) -> io::Result<()> {
    let is_running = |process: &Pid| {
        !this_process::is_stopped(*process) && !process_table::has_exited(process.as_raw_pid())
    };
    loop {
        let mut running = process_table::descendants()?;
        running.retain(|process| is_running(process) && !stopped.contains(process));
        if running.is_empty() {
            return Ok(());
        }
        let start = Instant::now();
        for process in running {
            // The signal fails only for a process that has just exited.
            stopped.extend(kill_process(process, Signal::STOP).ok().map(|()| process));
            // A shell that still runs would see its child stop, and would treat that as a suspended job.
            while is_running(&process) && start.elapsed() < STOP_TIMEOUT {
                std::thread::sleep(POLL_INTERVAL);
            }
        }
    }
}
