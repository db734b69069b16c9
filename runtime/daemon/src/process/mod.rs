//! The daemon's process: how it is started apart from its launcher, and how it runs.

pub mod detach;
pub mod service;
pub mod socket;
pub mod state_watch;

use std::backtrace::{Backtrace, BacktraceStatus};
use std::sync::Arc;
use std::time::Duration;

use airlock_actors::audit::LARGEST_FILE;
use airlock_actors::supervision::Reason;
use airlock_actors::{Config, Daemon};
use airlock_base::state_dir::short_socket_folder;
use airlock_base::{Context, StateDir};
use rustix::fs::Mode;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};

pub use self::detach::serve_detached;
use self::socket::ControlSocket;
use self::state_watch::DaemonFiles;
use crate::Error;
use crate::control::server;
use crate::operations::Operations;

/// Each call on a dead mount keeps a thread, and other sessions' calls must not queue behind those.
const MOST_BLOCKING_THREADS: usize = 16 << 10;

/// Runs the daemon in this process until it stops. `on_ready` is called once it serves clients.
pub fn serve(
    state: &StateDir,
    idle_exit: Option<Duration>,
    on_ready: impl FnOnce() -> Result<(), Error>,
) -> Result<(), Error> {
    // It will hold secrets: no core dump, and no tracing by the user's other processes.
    airlock_sandbox::platform::this_process::make_untraceable().context("make the daemon untraceable")?;
    rustix::process::umask(Mode::from_raw_mode(0o077));
    std::env::set_current_dir("/").context("enter /")?;
    airlock_sandbox::process::raise_own_limits().context("raise the daemon's limits")?;
    state.prepare()?;
    let operations = Arc::new(Operations::new(state));
    // One that `run` starts for itself serves that, and refuses every caller that the access policy governs.
    if let (Err(error), None) = (operations.access(), idle_exit) {
        return Err(Error::Refused(error));
    }
    let socket = ControlSocket::bind(state)?;
    let files = socket.files.clone();
    let config = Config {
        state_dir: state.path.clone(),
        owns_state_dir: Arc::new(move || files.owns_state_dir()),
        short_folder: short_socket_folder(),
        idle_exit,
        largest_log: state.test_override("test-log-size").map_or(LARGEST_FILE, u64::from),
        newest_landlock: state.newest_landlock(),
    };
    let runtime = start_threads().context("start the daemon's threads")?;
    log_panics();
    let served = runtime.block_on(run(config, &operations, &socket, on_ready));
    // A lookup that hangs on a dead server must not keep the process alive.
    runtime.shutdown_background();
    served
}

fn start_threads() -> std::io::Result<Runtime> {
    let mut threads = tokio::runtime::Builder::new_multi_thread();
    #[cfg(feature = "faults")]
    threads.on_thread_park(name_worker);
    threads.worker_threads(worker_threads()).max_blocking_threads(MOST_BLOCKING_THREADS).enable_all().build()
}

/// Only a worker parks. A test finds the workers by this name, to check that they make no call on a file.
#[cfg(feature = "faults")]
fn name_worker() {
    thread_local! {
        static NAMED: std::io::Result<()> = airlock_sandbox::platform::this_process::set_name(c"airlock-worker");
    }
    NAMED.with(|_| ());
}

/// The usual hook would have the panicking worker write to the log's disk.
fn log_panics() {
    std::panic::set_hook(Box::new(|panic| match Backtrace::capture() {
        trace if trace.status() == BacktraceStatus::Captured => {
            tracing::error!("{panic}\n{trace}")
        }
        _ => tracing::error!("{panic}"),
    }));
}

async fn run(
    config: Config,
    operations: &Arc<Operations>,
    socket: &ControlSocket,
    on_ready: impl FnOnce() -> Result<(), Error>,
) -> Result<(), Error> {
    let [terminate, interrupt] = [SignalKind::terminate(), SignalKind::interrupt()].map(signal);
    let (mut terminate, mut interrupt) =
        (terminate.context("catch SIGTERM")?, interrupt.context("catch SIGINT")?);
    let mut hang_up = signal(SignalKind::hangup()).context("catch SIGHUP")?;
    // Caught, it makes a write past the file size limit an error rather than the daemon's end.
    let _file_too_large = signal(SignalKind::from_raw(nix::libc::SIGXFSZ)).context("catch SIGXFSZ")?;
    let daemon = Daemon::start(config)
        .await
        .map_err(|fault| airlock_control::Error::DaemonStart(fault.to_string()))?;
    let (served, files) = (operations.clone(), &socket.files);
    let serve: airlock_actors::Serve =
        Arc::new(move |daemon, client| server::serve(served.clone(), daemon, client));
    let listening = daemon.listen(socket.listener.clone(), serve).await;
    listening.map_err(|fault| airlock_control::Error::DaemonStart(fault.to_string()))?;
    on_ready()?;
    let root = daemon.root();
    let reloading = async {
        while hang_up.recv().await.is_some() {
            let reloaded = operations.reload(&daemon).await;
            reloaded.unwrap_or_else(|error| tracing::error!("{error}"));
        }
    };
    tokio::select! {
        () = root.done() => {}
        () = reloading => {}
        () = files.lost() => {
            let folder = &files.state_dir.path;
            tracing::error!("{folder} was removed or moved, so the daemon ends its sessions and stops");
            root.stop(Reason::StateDirLost);
        }
        _ = terminate.recv() => root.stop(Reason::DaemonStopped),
        _ = interrupt.recv() => root.stop(Reason::DaemonStopped),
    }
    root.done().await;
    match root.reason() {
        Some(Reason::Failed { role, cause }) => {
            Err(Error::DaemonFailed { role: *role, cause: cause.to_string() })
        }
        _ => Ok(()),
    }
}

/// The daemon only moves bytes, so a few threads keep up with many cores' worth of agents.
fn worker_threads() -> usize {
    std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 8))
}
