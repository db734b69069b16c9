//! The seccomp filters that stand in for a network namespace, as data.

use airlock_base::Context;
use seccompiler::SeccompAction;

use crate::host::LANDLOCK_TRUNCATES;
use crate::launch::SetupError;
use crate::linux::seccomp_table::{Arg, Case, SOCKET_KIND, compile, has};
use crate::sys::Listener;

/// Every way to name a peer other than `connect`, and to undo the broker or the keeper. The filter of
/// every sandbox has already limited the socket families.
fn refused(landlock: u32) -> Vec<Case> {
    use Arg::*;
    use libc::*;
    let mut cases = vec![
        (SYS_socket, vec![Is(0, AF_NETLINK), IsNot(2, NETLINK_ROUTE)]),
        (SYS_sendto, vec![has(3, MSG_FASTOPEN)]),
        (SYS_sendmsg, vec![has(2, MSG_FASTOPEN)]),
        (SYS_sendmmsg, vec![has(3, MSG_FASTOPEN)]),
        // Once the broker is gone, a listener of the sandbox's own could answer in its place.
        (
            SYS_seccomp,
            vec![Is(0, SECCOMP_SET_MODE_FILTER as i32), has(1, SECCOMP_FILTER_FLAG_NEW_LISTENER as i32)],
        ),
        (SYS_prlimit64, vec![IsNot(0, 0), NotNull(2)]),
    ];
    for family in [AF_INET, AF_INET6] {
        cases.push((SYS_socket, vec![Is(0, family), IsNot(2, 0), IsNot(2, IPPROTO_TCP)]));
        // A stream is 1, so any other kind has one of these bits.
        cases.extend([2, 4, 8].map(|bit| (SYS_socket, vec![Is(0, family), has(1, bit)])));
    }
    for call in [SYS_socket, SYS_socketpair] {
        cases.extend(
            [SOCK_DGRAM, SOCK_RAW].map(|kind| (call, vec![Is(0, AF_UNIX), Masked(1, SOCKET_KIND, kind)])),
        );
    }
    if landlock < LANDLOCK_TRUNCATES {
        cases.push((SYS_truncate, Vec::new()));
        // Each of these modes truncates without asking to write.
        for mode in [O_RDONLY, O_ACCMODE] {
            let truncates = |position| vec![Masked(position, O_TRUNC | O_ACCMODE, O_TRUNC | mode)];
            cases.push((SYS_openat, truncates(2)));
            #[cfg(target_arch = "x86_64")]
            cases.push((SYS_open, truncates(1)));
        }
    }
    cases
}

/// Installs the filter that passes these calls on, and returns the end at which the broker answers.
pub fn install_listener(brokered: Vec<Case>) -> std::io::Result<Listener> {
    use libc::*;
    // seccompiler has no action for this, so another holds its place.
    let mut program = compile(brokered, SeccompAction::Trace(0)).map_err(std::io::Error::other)?;
    let returns = program
        .iter_mut()
        .filter(|step| u32::from(step.code) == BPF_RET | BPF_K && step.k == SECCOMP_RET_TRACE);
    returns.for_each(|step| step.k = SECCOMP_RET_USER_NOTIF);
    Listener::install(&program)
}

/// Installs them all, and returns the end at which the broker answers. It is `also` passed these calls.
pub fn install_filters(landlock: u32, also: Vec<Case>) -> Result<Listener, SetupError> {
    use libc::*;
    let operation = "install the network's seccomp filters";
    let failed = |cause: &dyn std::fmt::Display| SetupError::new(operation, cause);
    let brokered = vec![
        (SYS_connect, Vec::new()),
        (SYS_listen, Vec::new()),
        (SYS_ioctl, vec![Arg::Is(1, TIOCGPTPEER as i32)]),
    ];
    let listener = install_listener([brokered, also].concat()).context(operation).map_err(|error| {
        SetupError::from(error)
            .advise("seccomp takes one listener, and something around Airlock may have that")
    })?;
    // A filter cannot read its flags; libc then falls back to `openat`.
    let absent = Vec::from_iter((landlock < LANDLOCK_TRUNCATES).then(|| (SYS_openat2, Vec::new())));
    // The broker could not read an untraceable process. Nothing inside can trace anyway.
    let ignored = vec![(SYS_prctl, vec![Arg::Is(0, PR_SET_DUMPABLE), Arg::Is(1, 0)])];
    for (cases, error) in [(refused(landlock), EPERM), (absent, ENOSYS), (ignored, 0)] {
        let program = compile(cases, SeccompAction::Errno(error as u32)).map_err(|cause| failed(&cause))?;
        seccompiler::apply_filter(&program).map_err(|cause| failed(&cause))?;
    }
    Ok(listener)
}
