//! The actor that owns the stand-ins for an agent's state folders.
//!
//! An agent saves its files by renaming them within such a folder, so the folder must be writable; yet what lies there
//! decides what the agent runs next time, sandbox or not. So the sandbox gets another folder in its place. The host's
//! subfolders are mounted into it and its files are copies, of which only what the profile lists is saved to the host.

mod damage;
mod entries;
mod file_watch;
mod files;
mod layer;
mod locks;
mod log_file;
mod login;
mod plain_file;
mod record;
mod recovery;
mod report;
mod settings;
mod stand_in;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use airlock_base::{AbsPath, framing};
use airlock_policy::spec::StateSpec;
use airlock_sandbox::launch::{LockAnswer, LockCall};
use parking_lot::Mutex;
use rustix::io::Errno;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use self::file_watch::FileWatch;
use self::record::Place;
use self::stand_in::StandIn;
use crate::Channel;
use crate::outcome::Notes;
use crate::path_watcher::Subscribe;
use crate::root::Services;
use crate::supervision::{Address, Fault, Node, Reason, Role, Service, Worker};

/// The least time between two saves of a running session.
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
/// Work that takes longer than this has parsed large files, whose memory is then handed back.
const LONG_WORK: Duration = Duration::from_millis(10);
/// How long a new daemon's clients wait for it to save what the last one left.
const RECOVERY_WAIT: Duration = Duration::from_secs(1);

type StandIns = Arc<Open>;

/// The stand-ins that are not closed yet.
#[derive(Default)]
struct Open(Mutex<Vec<StandIn>>);

/// Any are left only if the launch was cut short, or the actor killed. `BlockingDrop` would not do: as the daemon exits it
/// runs a destructor on the calling thread, and a save can wait for a dead mount.
impl Drop for Open {
    fn drop(&mut self) {
        let left = std::mem::take(self.0.get_mut());
        if !left.is_empty() {
            let notes = left.into_iter().flat_map(StandIn::close);
            let close = move || notes.for_each(|note| tracing::warn!("{note}"));
            // Without a runtime the daemon is exiting, and the next one saves them.
            Handle::try_current().map(|runtime| runtime.spawn_blocking(close)).ok();
        }
    }
}

pub(crate) struct AgentState {
    stand_ins: StandIns,
    watcher: Service<Subscribe>,
    notes: Notes,
    /// Whether the agent has locks that no broker hands over.
    has_unshared_locks: bool,
}

/// The line on which the sandbox's broker hands over the agent's calls for its locks.
pub(crate) struct LockLine(pub OwnedFd);

impl AgentState {
    /// Makes and fills a stand-in for each folder. Returns with it the folders to mount, by the paths that they stand for.
    pub async fn seed(
        specs: Vec<StateSpec>,
        services: &Services,
        session: &str,
        notes: Notes,
    ) -> Result<(Self, Vec<(AbsPath, AbsPath)>), Fault> {
        let has_unshared_locks = specs.iter().any(|spec| !spec.locks.0.is_empty());
        let places: Vec<_> =
            specs.iter().map(|spec| Place::new(&services.state_dir, session, &spec.folder)).collect();
        let (stand_ins, left) = (StandIns::default(), notes.clone());
        let seed = move |stand_ins: &mut Vec<StandIn>| {
            for (spec, place) in specs.into_iter().zip(places) {
                match StandIn::seed(spec, place, &left) {
                    Ok(stand_in) => stand_ins.push(stand_in),
                    Err(error) => {
                        stand_ins.drain(..).flat_map(StandIn::close).for_each(|note| left.add(note));
                        return Err(error);
                    }
                }
            }
            Ok(stand_ins.iter().flat_map(StandIn::mounts).collect())
        };
        let mounts = with(&stand_ins, seed).await??;
        Ok((Self { stand_ins, watcher: services.watcher.clone(), notes, has_unshared_locks }, mounts))
    }
}

/// Saves the stand-ins that the last daemon left. What the user must be told goes to the daemon's log and to `notes`.
///
/// Call this before any session starts. A folder on a dead mount holds up neither the daemon nor the other folders.
pub(crate) async fn save_left(state_dir: &AbsPath, notes: &Notes) -> io::Result<()> {
    let state_dir = state_dir.clone();
    let saves = spawn_blocking(move || Place::all(&state_dir)).await??.into_iter().map(|place| {
        let notes = notes.clone();
        spawn_blocking(move || {
            for note in recovery::save_left(&place) {
                tracing::warn!("{note}");
                notes.add(note);
            }
            airlock_sandbox::sys::release_free_memory();
        })
    });
    // Those that take longer go on, and a launch for the same folder waits for them.
    tokio::time::timeout(RECOVERY_WAIT, futures_util::future::try_join_all(saves)).await.ok().transpose()?;
    Ok(())
}

async fn with<T: Send + 'static>(
    stand_ins: &StandIns,
    work: impl FnOnce(&mut Vec<StandIn>) -> T + Send + 'static,
) -> io::Result<T> {
    let stand_ins = stand_ins.clone();
    let timed = move || {
        let start = Instant::now();
        let result = work(&mut stand_ins.0.lock());
        if start.elapsed() > LONG_WORK {
            airlock_sandbox::sys::release_free_memory();
        }
        result
    };
    Ok(spawn_blocking(timed).await?)
}

async fn serve_locks(mut line: Channel, stand_ins: StandIns) -> io::Result<()> {
    loop {
        let (call, _) = line.receiver.receive::<LockCall>().await?;
        let made =
            with(&stand_ins, move |all| all.iter_mut().find_map(|stand_in| stand_in.lock(&call))).await?;
        let answer = match made {
            None => LockAnswer::NotShared,
            Some(Ok(())) => LockAnswer::Done,
            Some(Err(error)) => {
                LockAnswer::Failed(Errno::from_io_error(&error).unwrap_or(Errno::IO).raw_os_error())
            }
        };
        line.sender.send(&answer, &[]).await?;
    }
}

impl Worker for AgentState {
    type Message = LockLine;
    const ROLE: Role = Role::AgentState;

    async fn begin(&mut self, me: &Address<LockLine>) -> Result<(), Fault> {
        let (stand_ins, watcher) = (self.stand_ins.clone(), self.watcher.clone());
        me.node().spawn(async move {
            let files = with(&stand_ins, |all| all.iter().flat_map(StandIn::watched).collect()).await?;
            let mut watch = FileWatch::new(watcher, files);
            loop {
                watch.changed().await;
                let start = Instant::now();
                with(&stand_ins, |all| all.iter_mut().for_each(StandIn::sync)).await?;
                // A session that keeps writing gets at most half of a thread's time.
                tokio::time::sleep(start.elapsed().max(SHORTEST_PAUSE)).await;
            }
        });
        Ok(())
    }

    async fn handle(&mut self, me: &Address<LockLine>, LockLine(line): LockLine) -> Result<(), Fault> {
        let served = serve_locks(Channel::adopt(line)?, self.stand_ins.clone());
        self.has_unshared_locks = false;
        me.node().spawn(async move {
            match served.await {
                Err(error) if !framing::is_closed(&error) => Err(error.into()),
                _ => Ok(()),
            }
        });
        Ok(())
    }

    async fn finish(self, _: &Node, _: &Reason) {
        let Self { stand_ins, notes, has_unshared_locks, .. } = self;
        let close = move |all: &mut Vec<StandIn>| {
            if has_unshared_locks && all.iter().any(|stand_in| stand_in.has_renewed) {
                notes.add("the agent renewed its login under a lock that only this session saw, as seccomp cannot pass calls to Airlock here; if the host or another session renewed it at that moment, log in again".to_owned());
            }
            all.drain(..).flat_map(StandIn::close).for_each(|note| notes.add(note));
        };
        if let Err(error) = with(&stand_ins, close).await {
            tracing::error!("an agent's state is left for its next launch to save: {error}");
        }
    }
}
