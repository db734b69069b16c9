//! The seccomp filters that send calls to the broker, and the filters that substitute for a network namespace.

use std::io;

use airlock_base::Context;
use seccompiler::SeccompAction;

use crate::error::SetupError;
use crate::plan::host::LANDLOCK_TRUNCATES;
use crate::sys::linux::SeccompListener;
use crate::sys::linux::seccomp_compiler::{Arg, CallPattern, SOCKET_TYPE_MASK, compile};

const OPERATION: &str = "install the network's seccomp filters";

/// Installs a filter that intercepts the calls in `patterns`, and returns the filter's listener.
pub fn install_listener(patterns: Vec<CallPattern>) -> io::Result<SeccompListener> {
    use libc::{BPF_K, BPF_RET, SECCOMP_RET_TRACE, SECCOMP_RET_USER_NOTIF};
    // seccompiler has no action for user notifications, so the program is compiled with `Trace` and then patched.
    let mut program = compile(patterns, SeccompAction::Trace(0)).map_err(io::Error::other)?;
    for instruction in &mut program {
        if u32::from(instruction.code) == BPF_RET | BPF_K && instruction.k == SECCOMP_RET_TRACE {
            instruction.k = SECCOMP_RET_USER_NOTIF;
        }
    }
    SeccompListener::install(&program)
}

/// Installs all the filters for a sandbox that shares the host's network. Returns the listener, which receives the
/// socket calls and the calls in `also_intercepted`.
pub fn install_network_filters(
    landlock: u32,
    also_intercepted: Vec<CallPattern>,
) -> Result<SeccompListener, SetupError> {
    use libc::*;
    let socket_calls = vec![
        (SYS_connect, Vec::new()),
        (SYS_listen, Vec::new()),
        (SYS_ioctl, vec![Arg::Is(1, TIOCGPTPEER as i32)]),
    ];
    let listener =
        install_listener([socket_calls, also_intercepted].concat()).context(OPERATION).map_err(|error| {
            SetupError::from(error)
                .advise("seccomp allows only one listener, and a sandbox or container around Airlock may already have it")
        })?;
    install_errno_filter(denied_calls(landlock), EPERM)?;

    let mut unimplemented = Vec::new();
    if landlock < LANDLOCK_TRUNCATES {
        // A filter cannot read the flags of `openat2` to look for `O_TRUNC`. libc falls back to `openat`.
        unimplemented.push((SYS_openat2, Vec::new()));
    }
    install_errno_filter(unimplemented, ENOSYS)?;

    // The broker could not read the memory of a process that is not dumpable, so this call succeeds with no effect.
    // No sandboxed process can trace another process anyway.
    install_errno_filter(vec![(SYS_prctl, vec![Arg::Is(0, PR_SET_DUMPABLE), Arg::Is(1, 0)])], 0)?;
    Ok(listener)
}

fn install_errno_filter(patterns: Vec<CallPattern>, errno: i32) -> Result<(), SetupError> {
    let program = compile(patterns, SeccompAction::Errno(errno as u32))
        .map_err(|cause| SetupError::new(OPERATION, cause))?;
    seccompiler::apply_filter(&program).map_err(|cause| SetupError::new(OPERATION, cause))
}

/// The calls that could reach a peer without `connect`, or could disable the broker or the keeper. The filter that
/// every sandbox installs has already limited the socket families.
fn denied_calls(landlock: u32) -> Vec<CallPattern> {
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
    if landlock < LANDLOCK_TRUNCATES {
        patterns.push((SYS_truncate, Vec::new()));
        // With either of these access modes, `O_TRUNC` truncates a file without requesting write access.
        for mode in [O_RDONLY, O_ACCMODE] {
            let truncates = |position| vec![Masked(position, O_TRUNC | O_ACCMODE, O_TRUNC | mode)];
            patterns.push((SYS_openat, truncates(2)));
            #[cfg(target_arch = "x86_64")]
            patterns.push((SYS_open, truncates(1)));
        }
    }
    patterns
}
