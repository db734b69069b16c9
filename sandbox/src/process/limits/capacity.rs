//! How much memory and how many processes the machine has for this process and everything beside it.

/// `None` means unknown.
#[derive(Debug, Clone, Copy, Default)]
pub struct Capacity {
    /// Bytes of memory: the machine's, or an enclosing cgroup's limit if that is lower.
    pub memory: Option<u64>,
    /// Bytes of swap.
    pub swap: Option<u64>,
    /// The lowest limit on processes and threads: the kernel's, the user's or an enclosing cgroup's.
    pub pids: Option<u64>,
}

impl Capacity {
    #[cfg(target_os = "linux")]
    pub fn measure() -> Self {
        use rustix::process::{Resource, getrlimit};

        use super::cgroup::{enclosing_memory_limit, enclosing_pid_limit, read_number};

        let machine = rustix::system::sysinfo();
        #[allow(clippy::useless_conversion, reason = "the amounts have 32 bits on some targets")]
        let bytes = |units| u64::from(units).saturating_mul(machine.mem_unit.into());
        let memory = bytes(machine.totalram);
        let pid_limits = [
            read_number("/proc/sys/kernel/pid_max".as_ref()),
            read_number("/proc/sys/kernel/threads-max".as_ref()),
            getrlimit(Resource::Nproc).current,
            enclosing_pid_limit(),
        ];
        Self {
            memory: Some(enclosing_memory_limit().map_or(memory, |limit| limit.min(memory))),
            swap: Some(bytes(machine.totalswap)),
            pids: pid_limits.into_iter().flatten().min(),
        }
    }

    /// macOS can enforce none of the limits that derive from the capacity.
    #[cfg(target_os = "macos")]
    pub fn measure() -> Self {
        Self::default()
    }
}
