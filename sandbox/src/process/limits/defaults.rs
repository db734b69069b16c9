//! The limits that apply where no policy sets one. They leave part of the machine to everything else.

use serde::{Deserialize, Serialize};

use super::capacity::Capacity;

/// More processes and threads than any build starts.
const MAX_DEFAULT_PIDS: u64 = 32 << 10;
const LAYER_BYTES: u64 = 20 << 30;
const MEBIBYTE: u64 = 1 << 20;

/// The default of each limit. `None` means that the default does not apply, or that this system has none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DefaultLimits {
    /// Bytes of memory, for the whole session.
    pub memory: Option<u64>,
    /// Bytes of swap that the session may use in addition to the default `memory`.
    pub swap: Option<u64>,
    /// The number of processes and threads, for the whole session.
    pub max_pids: Option<u64>,
    /// Bytes in the private `/tmp` and `/dev/shm` together.
    pub tmp: Option<u64>,
    /// Bytes in the workspace's private layer.
    pub layer: Option<u64>,
}

impl DefaultLimits {
    /// The defaults for sessions that this process launches. The first call reads files in `/proc` and `/sys`.
    pub fn of_this_machine() -> Self {
        static DEFAULTS: std::sync::OnceLock<DefaultLimits> = std::sync::OnceLock::new();
        *DEFAULTS.get_or_init(|| Self::within(Capacity::measure()))
    }

    fn within(Capacity { memory, swap, pids }: Capacity) -> Self {
        // A size of zero would mean "no limit" to tmpfs.
        let whole_mebibytes = |bytes: u64| (bytes - bytes % MEBIBYTE).max(MEBIBYTE);
        Self {
            memory: memory.map(|bytes| whole_mebibytes(bytes / 4 * 3)),
            swap: swap.map(|bytes| bytes / 2 / MEBIBYTE * MEBIBYTE),
            max_pids: pids.map(|count| (count - count / 4).min(MAX_DEFAULT_PIDS)),
            tmp: memory.map(|bytes| whole_mebibytes(bytes / 2)),
            layer: Some(LAYER_BYTES),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_defaults_leave_a_quarter_of_the_machine() {
        let laptop = Capacity { memory: Some(16 << 30), swap: Some(4 << 30), pids: Some(4000) };
        let expected = DefaultLimits {
            memory: Some(12 << 30),
            swap: Some(2 << 30),
            max_pids: Some(3000),
            tmp: Some(8 << 30),
            layer: Some(20 << 30),
        };
        assert_eq!(DefaultLimits::within(laptop), expected);
        assert_eq!(DefaultLimits::within(Capacity { pids: Some(4 << 20), ..laptop }).max_pids, Some(32768));
    }

    #[test]
    fn a_tiny_capacity_never_gives_a_limit_of_zero() {
        let limits = DefaultLimits::within(Capacity { memory: Some(4096), swap: Some(0), pids: Some(1) });
        assert_eq!([limits.memory, limits.tmp, limits.max_pids], [Some(MEBIBYTE), Some(MEBIBYTE), Some(1)]);
    }
}
