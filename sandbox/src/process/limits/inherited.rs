//! Captures the launcher's umask, rlimits, ignored signals and scheduling, and applies them to the command.

use std::io;

use rustix::fs::Mode;
use rustix::process::{
    Resource, Rlimit, getpriority_process, getrlimit, setpriority_process, setrlimit, umask,
};

use super::resources::Resources;
use crate::backend::Backend;
use crate::launch::{Inherited, InheritedLimit};
use crate::sys;
use crate::sys::os::this_process::{self, RESOURCES};

/// The seconds of CPU time between SIGXCPU, at the soft limit, and SIGKILL, at the hard limit.
const CPU_GRACE_SECONDS: u64 = 2;
/// The highest soft limit on open files that every version of macOS accepts.
const MACOS_MAX_OPEN_FILES: u64 = 10240;

impl Inherited {
    /// Captures the state of the calling process. Reading the umask changes it briefly, so call this before starting
    /// any thread.
    pub fn capture() -> io::Result<Self> {
        let mask = umask(Mode::from_raw_mode(0o077));
        umask(mask);
        let limits =
            RESOURCES.map(getrlimit).map(|limit| InheritedLimit { soft: limit.current, hard: limit.maximum });
        Ok(Self {
            #[allow(clippy::useless_conversion, reason = "a mode has 16 bits on macOS")]
            umask: mask.as_raw_mode().into(),
            limits: limits.into(),
            ignored_signals: sys::ignored_signals(),
            niceness: getpriority_process(None)?,
            cores: this_process::cpu_affinity()?,
        })
    }

    /// Disables core dumps, for a process that holds secrets.
    pub fn without_core_dumps(mut self) -> Self {
        if let Some(limit) = self.limit_mut(Resource::Core) {
            *limit = InheritedLimit { soft: Some(0), hard: Some(0) };
        }
        self
    }

    /// Lowers the rlimits to `resources`. Without a cgroup, the closest rlimits approximate the limits on memory and
    /// on processes. The default limit on memory has no such rlimit: one on addresses breaks too many programs.
    pub fn limited_to(
        mut self,
        resources: &Resources,
        backend: Backend,
        has_cgroup: bool,
    ) -> io::Result<Self> {
        if let Some(seconds) = resources.cpu {
            self.set_limit(Resource::Cpu, seconds, seconds.saturating_add(CPU_GRACE_SECONDS));
        }
        if let Some(count) = resources.max_fds {
            self.set_limit(Resource::Nofile, count, count);
        }
        if has_cgroup || !cfg!(target_os = "linux") {
            return Ok(self);
        }
        if let Some(bytes) = resources.fallback_address_space() {
            self.set_limit(Resource::As, bytes, bytes);
        }
        if let Some(max_pids) = resources.pid_count() {
            // `RLIMIT_NPROC` also counts the first process and, without a user namespace, the user's other threads.
            let other_threads =
                if backend.has_namespaces() { 0 } else { this_process::count_user_threads()? };
            let count = max_pids.saturating_add(1 + other_threads);
            // A default never raises the launcher's soft limit.
            let inherited = self.limit_mut(Resource::Nproc).and_then(|limit| limit.soft);
            let ceiling = inherited.filter(|_| resources.max_pids.is_none()).unwrap_or(count);
            self.set_limit(Resource::Nproc, count.min(ceiling), count);
        }
        Ok(self)
    }

    /// Sets both limits, but never above the inherited hard limit.
    fn set_limit(&mut self, resource: Resource, soft: u64, hard: u64) {
        if let Some(limit) = self.limit_mut(resource) {
            let hard = hard.min(limit.hard.unwrap_or(u64::MAX));
            *limit = InheritedLimit { soft: Some(soft.min(hard)), hard: Some(hard) };
        }
    }

    fn limit_mut(&mut self, resource: Resource) -> Option<&mut InheritedLimit> {
        let index = RESOURCES.iter().position(|listed| *listed == resource)?;
        self.limits.get_mut(index)
    }

    /// Applies the launcher's CPU affinity and nice value to this process. If the daemon's nice value is higher than
    /// the launcher's and cannot be lowered, the daemon's value stays.
    pub(crate) fn apply_scheduling(&self) -> io::Result<()> {
        this_process::set_cpu_affinity(self.cores.iter().copied())?;
        match setpriority_process(None, self.niceness) {
            Ok(()) | Err(rustix::io::Errno::ACCESS) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// The rlimits to set, capped at the hard limits that this process has inherited from the daemon.
    pub(crate) fn attainable_limits(&self) -> Vec<(Resource, Rlimit)> {
        let mut limits = Vec::new();
        for (resource, limit) in RESOURCES.into_iter().zip(&self.limits) {
            let ceiling = getrlimit(resource).maximum;
            limits.push((
                resource,
                Rlimit { current: lower(limit.soft, ceiling), maximum: lower(limit.hard, ceiling) },
            ));
        }
        limits
    }
}

/// The lower of two limits, where `None` means unlimited.
fn lower(first: Option<u64>, second: Option<u64>) -> Option<u64> {
    match (first, second) {
        (Some(first), Some(second)) => Some(first.min(second)),
        _ => first.or(second),
    }
}

/// Raises this process's soft limits to its hard limits, allows every core, and disables core dumps. A long-running
/// process calls this so that it does not depend on the settings of the process that happened to start it.
pub fn raise_own_limits() -> io::Result<()> {
    for resource in
        [Resource::Cpu, Resource::Fsize, Resource::Data, Resource::As, Resource::Nproc, Resource::Nofile]
    {
        let maximum = getrlimit(resource).maximum;
        let current = if cfg!(target_os = "macos") && resource == Resource::Nofile {
            lower(maximum, Some(MACOS_MAX_OPEN_FILES))
        } else {
            maximum
        };
        setrlimit(resource, Rlimit { current, maximum })?;
    }
    // The commands that the daemon runs to fetch secrets inherit this limit. A sandboxed command gets its launcher's
    // limit.
    setrlimit(Resource::Core, Rlimit { current: Some(0), ..getrlimit(Resource::Core) })?;
    this_process::set_cpu_affinity(0..)
}
