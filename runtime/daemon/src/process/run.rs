//! Runs the daemon in this process.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use airlock_actors::audit::MAX_FILE_SIZE;
use airlock_actors::supervision::{ActorError, Reason};
use airlock_actors::{Config, ConnectionHandler, Daemon};
use airlock_base::state_dir::short_socket_folder;
use airlock_base::{Context, IoError, StateDir};
use rustix::fs::Mode;
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::socket::ControlSocket;
use crate::access::AccessPolicy;
use crate::wing_services::WingServices;
use crate::wing_services::access_policy::LoadedAccessPolicy;
use crate::{Error, control_server};

/// Each call on a dead mount blocks a thread, and the calls of other sessions must not queue behind those.
const MAX_BLOCKING_THREADS: usize = 16 << 10;

/// Runs the daemon until it stops. With `idle_exit`, it stops after that long without sessions. `on_ready` is called
/// once the daemon accepts clients.
pub fn serve(
    state: &StateDir,
    idle_exit: Option<Duration>,
    on_ready: impl FnOnce() -> Result<(), Error>,
) -> Result<(), Error> {
    prepare_process()?;
    state.prepare()?;
    let policy = match AccessPolicy::read(state) {
        Err(error) if idle_exit.is_none() => return Err(error.into()),
        // A daemon that `airlock run` starts must serve that command even if the access policy is invalid. It then
        // denies every call that the access policy governs.
        result => result.map(Arc::new),
    };
    let socket = ControlSocket::bind(state)?;
    let files = socket.files.clone();
    let config = Config {
        state_dir: state.path.clone(),
        owns_state_dir: Arc::new(move || files.owns_state_dir()),
        scratch_folder: short_socket_folder(),
        idle_exit,
        max_log_size: state.test_override("test-log-size").map_or(MAX_FILE_SIZE, u64::from),
        newest_landlock: state.newest_landlock(),
    };
    let runtime = build_runtime().context("start the daemon's threads")?;
    log_panics();
    let result = runtime.block_on(async {
        let signals = Signals::catch()?;
        let started = start_actors(config, state, policy, &socket).await;
        let services = started.map_err(|error| airlock_control::Error::DaemonStart(error.to_string()))?;
        on_ready()?;
        run_until_stopped(&services, &socket, signals).await
    });
    // A blocking call that hangs on a dead server must not keep the process alive.
    runtime.shutdown_background();
    result
}

fn prepare_process() -> Result<(), IoError> {
    // The daemon holds secrets, so it must not dump core or be traced by the user's other processes.
    airlock_sandbox::platform::this_process::make_untraceable().context("make the daemon untraceable")?;
    rustix::process::umask(Mode::from_raw_mode(0o077));
    std::env::set_current_dir("/").context("enter /")?;
    airlock_sandbox::process::raise_own_limits().context("raise the daemon's limits")
}

fn build_runtime() -> io::Result<Runtime> {
    // The daemon mostly copies bytes, so a few workers are enough even when agents keep many cores busy.
    let workers = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 8));
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    #[cfg(feature = "faults")]
    builder.on_thread_park(name_worker_thread);
    builder.worker_threads(workers).max_blocking_threads(MAX_BLOCKING_THREADS).enable_all().build()
}

/// Names the current thread when it first parks. Only tokio's workers park, so only they get this name. A test uses the
/// name to check that no worker makes a file system call.
#[cfg(feature = "faults")]
fn name_worker_thread() {
    thread_local! {
        static NAMED: io::Result<()> = airlock_sandbox::platform::this_process::set_name(c"airlock-worker");
    }
    NAMED.with(|_| ());
}

/// Replaces the default panic hook, which would block the panicking worker on a write to `daemon.log`.
fn log_panics() {
    std::panic::set_hook(Box::new(|panic| {
        let backtrace = Backtrace::capture();
        let report = match backtrace.status() {
            BacktraceStatus::Captured => format!("{panic}\n{backtrace}"),
            _ => panic.to_string(),
        };
        // The subscriber escapes line breaks, so each line is logged separately.
        for line in report.lines() {
            tracing::error!("{line}");
        }
    }));
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
    /// While SIGXFSZ is caught, a write beyond the file size limit fails instead of killing the daemon.
    _file_too_large: Signal,
}

impl Signals {
    fn catch() -> Result<Self, IoError> {
        Ok(Self {
            terminate: signal(SignalKind::terminate()).context("catch SIGTERM")?,
            interrupt: signal(SignalKind::interrupt()).context("catch SIGINT")?,
            hangup: signal(SignalKind::hangup()).context("catch SIGHUP")?,
            _file_too_large: signal(SignalKind::from_raw(nix::libc::SIGXFSZ)).context("catch SIGXFSZ")?,
        })
    }
}

/// Starts the supervisor tree. The control listener comes last, so that every client finds all the services running.
async fn start_actors(
    config: Config,
    state: &StateDir,
    policy: LoadedAccessPolicy,
    socket: &ControlSocket,
) -> Result<Arc<WingServices>, ActorError> {
    let daemon = Daemon::start(config).await?;
    let services = Arc::new(WingServices::start(&daemon, state, policy).await?);
    let serve: ConnectionHandler = Arc::new({
        let services = services.clone();
        move |_, client| Box::pin(control_server::serve(services.clone(), client))
    });
    daemon.listen(socket.listener.clone(), serve).await?;
    Ok(services)
}

async fn run_until_stopped(
    services: &WingServices,
    socket: &ControlSocket,
    mut signals: Signals,
) -> Result<(), Error> {
    let root = services.daemon.root();
    tokio::select! {
        () = root.done() => {}
        () = reload_on_hangup(services, &mut signals.hangup) => {}
        () = socket.files.state_dir_lost() => {
            let folder = &socket.files.state_dir.path;
            tracing::error!("{folder} was removed or moved, so the daemon ends its sessions and stops");
            root.stop(Reason::StateDirLost);
        }
        _ = signals.terminate.recv() => root.stop(Reason::DaemonStopped),
        _ = signals.interrupt.recv() => root.stop(Reason::DaemonStopped),
    }
    root.done().await;
    match root.reason() {
        Some(Reason::Failed { role, cause }) => {
            Err(Error::DaemonFailed { role: *role, cause: cause.to_string() })
        }
        _ => Ok(()),
    }
}

async fn reload_on_hangup(services: &WingServices, hangup: &mut Signal) {
    while hangup.recv().await.is_some() {
        if let Err(error) = services.access.reload().await {
            tracing::error!("{error}");
        }
    }
}
