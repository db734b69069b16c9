//! The seccomp filter that separates a sandbox's processes from its broker. It passes calls to the broker, and denies
//! the calls that only the broker may make or that would bypass the broker.

use airlock_base::Context;
use seccompiler::{BpfProgram, SeccompAction};

use super::caller::CallingProcess;
use super::locks::LockHandler;
use super::sockets::SocketHandler;
use super::writes;
use crate::error::SetupError;
use crate::plan::host::LANDLOCK_TRUNCATES;
use crate::sys::linux::SeccompListener;
use crate::sys::linux::seccomp_compiler::{
    Arg, CallPattern, SOCKET_TYPE_MASK, chain, compile, listener_program,
};

const OPERATION: &str = "install the broker's seccomp filter";
/// The calls that debuggers and sanitizers need.
///
/// The kernel allows them only for a dumpable process in the caller's Landlock domain and PID namespace, which excludes
/// the first process and every other sandbox. It runs the filters after a tracer has changed a call.
///
/// `pidfd_getfd` is not among them, because no debugger needs it to work.
const TRACING_CALLS: [libc::c_long; 3] =
    [libc::SYS_ptrace, libc::SYS_process_vm_readv, libc::SYS_process_vm_writev];

/// Which kinds of call the broker serves.
#[derive(Clone, Copy)]
pub struct InterceptedCalls {
    pub sockets: bool,
    pub locks: bool,
    pub writes: bool,
}

/// The filter that a sandbox has in addition to the filter that it shares with its broker.
pub struct SandboxFilter {
    program: BpfProgram,
    has_listener: bool,
}

impl SandboxFilter {
    /// The filter for a broker that serves `calls`, on a kernel with this Landlock version.
    pub fn compile(
        calls: InterceptedCalls,
        landlock: u32,
        allows_debugging: bool,
    ) -> Result<Self, SetupError> {
        use libc::*;
        let mut denied = Vec::from([SYS_pidfd_getfd, SYS_unshare].map(|call| (call, Vec::new())));
        if !allows_debugging {
            denied.extend(TRACING_CALLS.map(|call| (call, Vec::new())));
        }
        let (mut unimplemented, mut ignored, mut intercepted) = (Vec::new(), Vec::new(), Vec::new());
        if calls.sockets {
            denied.extend(calls_that_bypass_the_proxy());
            intercepted.extend(SocketHandler::intercepted_calls());
        }
        if calls.writes {
            unimplemented.extend(writes::unimplemented_calls());
            intercepted.extend(writes::intercepted_calls());
        } else if calls.locks {
            intercepted.extend(LockHandler::intercepted_calls());
        }
        if calls.sockets || calls.writes {
            // The broker could not read the memory of a process that is not dumpable, so this call succeeds with no
            // effect.
            ignored.push((SYS_prctl, vec![Arg::Is(0, PR_SET_DUMPABLE), Arg::Is(1, 0)]));
            if landlock < LANDLOCK_TRUNCATES {
                denied.extend(unchecked_truncations(calls.writes));
                // A filter cannot read the flags of `openat2` to look for `O_TRUNC`. Programs fall back to `openat`.
                unimplemented.push((SYS_openat2, Vec::new()));
            }
        }
        let has_listener = !intercepted.is_empty();
        let mut program = listener_program(intercepted).context(OPERATION)?;
        for (patterns, errno) in [(ignored, 0), (unimplemented, ENOSYS), (denied, EPERM)] {
            if !patterns.is_empty() {
                let first = compile(patterns, SeccompAction::Errno(errno as u32));
                program = chain(first.map_err(|cause| SetupError::new(OPERATION, cause))?, program);
            }
        }
        Ok(Self { program, has_listener })
    }

    /// Whether the filter passes any call to the broker.
    pub fn has_listener(&self) -> bool {
        self.has_listener
    }

    /// Installs the filter in this thread. Returns its listener, if the broker has any handler.
    pub fn install(&self) -> Result<Option<SeccompListener>, SetupError> {
        if !self.has_listener {
            return seccompiler::apply_filter(&self.program)
                .map(|()| None)
                .map_err(|cause| SetupError::new(OPERATION, cause));
        }
        SeccompListener::install(&self.program).map(Some).context(OPERATION).map_err(|error| {
            SetupError::from(error).advise(
                "seccomp allows only one listener, and a sandbox or container around Airlock may already have it",
            )
        })
    }
}

/// Whether a broker can work here. It cannot if a parent process already has the one seccomp listener, as under WSL
/// and in some containers. This starts a thread.
pub fn can_intercept_calls() -> bool {
    let install = || {
        rustix::thread::set_no_new_privs(true)?;
        SeccompListener::install(&listener_program(vec![(libc::SYS_acct, Vec::new())])?).map(drop)
    };
    let tried = std::thread::Builder::new().spawn(install);
    CallingProcess::can_be_inspected() && tried.is_ok_and(|thread| matches!(thread.join(), Ok(Ok(()))))
}

/// The calls that could reach a peer without `connect`, or could disable the broker or the keeper. The filter that
/// every sandbox installs has already limited the socket families.
fn calls_that_bypass_the_proxy() -> Vec<CallPattern> {
    use Arg::*;
    use libc::*;
    let mut patterns = vec![
        (SYS_socket, vec![Is(0, AF_NETLINK), IsNot(2, NETLINK_ROUTE)]),
        // With TCP Fast Open, sending also connects.
        (SYS_sendto, vec![Arg::has_flag(3, MSG_FASTOPEN)]),
        (SYS_sendmsg, vec![Arg::has_flag(2, MSG_FASTOPEN)]),
        (SYS_sendmmsg, vec![Arg::has_flag(3, MSG_FASTOPEN)]),
        // If the broker has died, a listener that the sandbox installs could answer the calls instead.
        (
            SYS_seccomp,
            vec![
                Is(0, SECCOMP_SET_MODE_FILTER as i32),
                Arg::has_flag(1, SECCOMP_FILTER_FLAG_NEW_LISTENER as i32),
            ],
        ),
        // This sets the resource limits of another process, such as the keeper.
        (SYS_prlimit64, vec![IsNot(0, 0), NotNull(2)]),
    ];
    for family in [AF_INET, AF_INET6] {
        patterns.push((SYS_socket, vec![Is(0, family), IsNot(2, 0), IsNot(2, IPPROTO_TCP)]));
        // `SOCK_STREAM` is 1, so every other socket type has one of these bits.
        patterns.extend([2, 4, 8].map(|bit| (SYS_socket, vec![Is(0, family), Arg::has_flag(1, bit)])));
    }
    for call in [SYS_socket, SYS_socketpair] {
        for socket_type in [SOCK_DGRAM, SOCK_RAW] {
            patterns.push((call, vec![Is(0, AF_UNIX), Masked(1, SOCKET_TYPE_MASK, socket_type)]));
        }
    }
    patterns
}

/// The calls that truncate a file without a check by an old Landlock. The write broker makes `truncate` calls itself.
fn unchecked_truncations(has_write_broker: bool) -> Vec<CallPattern> {
    use libc::*;
    let mut patterns = if has_write_broker { Vec::new() } else { vec![(SYS_truncate, Vec::new())] };
    // With either of these access modes, `O_TRUNC` truncates a file without requesting write access.
    for mode in [O_RDONLY, O_ACCMODE] {
        let truncates = |position| vec![Arg::Masked(position, O_TRUNC | O_ACCMODE, O_TRUNC | mode)];
        patterns.push((SYS_openat, truncates(2)));
        #[cfg(target_arch = "x86_64")]
        patterns.push((SYS_open, truncates(1)));
    }
    patterns
}
