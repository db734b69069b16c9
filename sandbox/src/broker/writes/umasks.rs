//! Remembers the callers' umasks, because reading one from `/proc` takes longer than creating a file.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::fs::Mode;
use rustix::io::Errno;

use crate::broker::caller::CallingProcess;

/// How long a umask is remembered. The kernel reuses a thread's id only after it has used all other ids, which takes
/// much longer.
const MAX_AGE: Duration = Duration::from_millis(20);
/// The most threads that are kept in either list.
const MAX_THREADS: usize = 64;

#[derive(Default)]
pub struct Umasks(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each thread's umask, and when it was read.
    known: BTreeMap<u32, (Mode, Instant)>,
    /// The threads whose `umask` calls the kernel may not have run yet, each with the new value.
    changing: BTreeMap<u32, Mode>,
}

impl Umasks {
    /// Call this before a `umask` call continues in the kernel. It can change the umask of other threads too.
    pub fn expect_change(&self, caller: CallingProcess, umask: Mode) {
        let mut state = self.lock();
        state.known.clear();
        if state.changing.len() >= MAX_THREADS {
            state.forget_finished_changes();
        }
        state.changing.insert(caller.thread_id, umask);
    }

    pub fn of(&self, caller: CallingProcess) -> Result<Mode, Errno> {
        let mut state = self.lock();
        if let Some((umask, read_at)) = state.known.get(&caller.thread_id)
            && read_at.elapsed() < MAX_AGE
        {
            return Ok(*umask);
        }
        state.changing.remove(&caller.thread_id);
        state.forget_finished_changes();
        let umask = caller.umask()?;
        if state.known.len() >= MAX_THREADS {
            state.known.clear();
        }
        if state.changing.is_empty() {
            state.known.insert(caller.thread_id, (umask, Instant::now()));
        }
        Ok(umask)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    /// A thread that has ended has no umask.
    fn forget_finished_changes(&mut self) {
        self.changing
            .retain(|&thread_id, new| CallingProcess { thread_id }.umask().is_ok_and(|umask| umask != *new));
    }
}
