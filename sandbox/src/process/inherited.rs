//! Carries the launcher's umask, limits and ignored signals to the command.

use std::io;

use rustix::fs::Mode;
use rustix::process::{
    Resource, Rlimit, getpriority_process, getrlimit, setpriority_process, setrlimit, umask,
};

use crate::launch::{Inherited, Limit};
use crate::platform::this_process::{self, RESOURCES};
use crate::{Backend, Resources, sys};

impl Inherited {
    /// The state of the calling process. Reading the umask changes it for a moment, so call this
    /// before starting threads.
    pub fn capture() -> io::Result<Self> {
        let mask = umask(Mode::from_raw_mode(0o077));
        umask(mask);
        let limit = |resource| {
            let Rlimit { current, maximum } = getrlimit(resource);
            Limit { soft: current, hard: maximum }
        };
        Ok(Self {
            #[allow(clippy::useless_conversion, reason = "it has 16 bits on macOS")]
            umask: mask.as_raw_mode().into(),
            limits: RESOURCES.map(limit).into(),
            ignored_signals: sys::ignored_signals(),
            niceness: getpriority_process(None)?,
            cores: this_process::cores()?,
        })
    }

    /// The same for a process that holds secrets, and so must leave no core dump.
    pub fn without_core_dumps(mut self) -> Self {
        let limits =
            RESOURCES.iter().zip(&mut self.limits).filter(|(resource, _)| **resource == Resource::Core);
        limits.for_each(|(_, limit)| *limit = Limit { soft: Some(0), hard: Some(0) });
        self
    }

    /// The same within `resources`. Without a cgroup, the nearest rlimits stand in for what that would hold.
    pub fn within(mut self, resources: &Resources, backend: Backend, has_group: bool) -> io::Result<Self> {
        let mut stand_ins =
            [resources.memory.map(|bytes| bytes.max(Resources::LEAST_ADDRESS_SPACE)), resources.max_pids]
                .map(|limit| limit.filter(|_| !has_group && cfg!(target_os = "linux")));
        if let Some(most) = &mut stand_ins[1] {
            *most += 1 + if backend.has_namespaces() { 0 } else { this_process::threads_of_this_user()? };
        }
        for (resource, limit) in RESOURCES.iter().zip(&mut self.limits) {
            let (most, grace) = match resource {
                // SIGXCPU comes at the soft limit, and SIGKILL at the hard one.
                Resource::Cpu => (resources.cpu, 2),
                Resource::Nofile => (resources.max_fds, 0),
                Resource::As => (stand_ins[0], 0),
                Resource::Nproc => (stand_ins[1], 0),
                _ => continue,
            };
            if let Some(most) = most {
                let hard = limit.hard.unwrap_or(u64::MAX).min(most.saturating_add(grace));
                *limit = Limit { soft: Some(most.min(hard)), hard: Some(hard) };
            }
        }
        Ok(self)
    }

    /// Gives this process the launcher's cores, and its niceness unless the daemon's is higher.
    pub(super) fn schedule_alike(&self) -> io::Result<()> {
        this_process::run_on(self.cores.iter().copied())?;
        match setpriority_process(None, self.niceness) {
            Err(rustix::io::Errno::ACCESS) => Ok(()),
            other => Ok(other?),
        }
    }

    /// The limits to set. No process can exceed the hard limits that the daemon was started with.
    pub(super) fn reachable_limits(&self) -> Vec<(Resource, Rlimit)> {
        let reachable = |(resource, wanted): (Resource, &Limit)| {
            let ceiling = getrlimit(resource).maximum;
            let capped = |value: Option<u64>| value.into_iter().chain(ceiling).min();
            (resource, Rlimit { current: capped(wanted.soft), maximum: capped(wanted.hard) })
        };
        RESOURCES.into_iter().zip(&self.limits).map(reachable).collect()
    }
}

/// Frees a long-lived process from the soft limits and the choice of cores of whoever happened to start it.
pub fn raise_own_limits() -> io::Result<()> {
    for resource in
        [Resource::Cpu, Resource::Fsize, Resource::Data, Resource::As, Resource::Nproc, Resource::Nofile]
    {
        let maximum = getrlimit(resource).maximum;
        // The most that every version of macOS takes.
        let current = if cfg!(target_os = "macos") && resource == Resource::Nofile {
            maximum.into_iter().chain([10240]).min()
        } else {
            maximum
        };
        setrlimit(resource, Rlimit { current, maximum })?;
    }
    // For the commands that it runs for secrets. A sandbox's command gets its launcher's limit.
    setrlimit(Resource::Core, Rlimit { current: Some(0), ..getrlimit(Resource::Core) })?;
    this_process::run_on(0..)
}
