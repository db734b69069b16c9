//! The system calls that no sandbox may make, and the seccomp filter that denies them.
//!
//! This filter also applies to a broker that runs inside the sandbox. `broker::filters` denies a few more calls, which
//! only the broker may make or which depend on the policy.

use std::io;

use libc::c_long;
use seccompiler::{BpfProgram, SeccompAction, sock_filter};

use crate::error::SetupError;
use crate::sys::linux::SeccompListener;
use crate::sys::linux::seccomp_compiler::{
    Arg, CallPattern, SOCKET_TYPE_MASK, chain, compile, listener_program,
};

/// `libc` does not define this number yet. Recent system calls have the same number on every architecture.
const SYS_OPEN_TREE_ATTR: c_long = 467;
/// The obsolete socket type that turns an `AF_INET` socket into a packet socket.
const SOCK_PACKET: i32 = 10;
/// The protocol that turns an `AF_INET` or `AF_INET6` socket into an `AF_SMC` socket.
const IPPROTO_SMC: i32 = 256;
/// On x86-64, this bit selects the x32 system call numbers, which none of the rules would match.
const X32_BIT: u32 = 0x4000_0000;

/// The socket families that a sandbox may use. Every other family exposes more kernel code to attack, and some, such as
/// vsock, are not confined by a network namespace.
const ALLOWED_FAMILIES: [i32; 4] = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
/// The netlink families that a sandbox may use: one for `getifaddrs` and `ip`, one for `ss`, and one for libudev.
const ALLOWED_NETLINK_FAMILIES: [i32; 3] =
    [libc::NETLINK_ROUTE, libc::NETLINK_SOCK_DIAG, libc::NETLINK_KOBJECT_UEVENT];

/// The calls for mounts and namespaces, which only a container engine may make.
#[rustfmt::skip]
const MOUNT_CALLS: &[c_long] = {
    use libc::*;
    &[
        SYS_mount, SYS_umount2, SYS_pivot_root, SYS_fsopen, SYS_fsconfig, SYS_fsmount, SYS_fspick,
        SYS_move_mount, SYS_open_tree, SYS_OPEN_TREE_ATTR, SYS_mount_setattr, SYS_setns,
    ]
};

/// These calls fail in every sandbox, whatever their arguments.
#[rustfmt::skip]
const ALWAYS_DENIED: &[c_long] = {
    use libc::*;
    &[
        // Opening a file without its path.
        SYS_open_by_handle_at,
        // Administration of the machine.
        SYS_init_module, SYS_finit_module, SYS_delete_module, SYS_reboot, SYS_swapon, SYS_swapoff,
        SYS_kexec_load, SYS_kexec_file_load, SYS_acct, SYS_clock_settime, SYS_settimeofday, SYS_syslog,
        // Comparing the kernel objects of two processes.
        SYS_kcmp,
        // The user's keyrings, which no namespace isolates.
        SYS_keyctl, SYS_add_key, SYS_request_key,
        // Large parts of the kernel that ordinary work does not need.
        SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_lookup_dcookie,
        SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register,
        #[cfg(target_arch = "x86_64")] SYS_iopl,
        #[cfg(target_arch = "x86_64")] SYS_ioperm,
        #[cfg(target_arch = "x86_64")] SYS_modify_ldt,
    ]
};

/// The calls that fail in a container engine too.
fn always_denied_calls() -> Vec<CallPattern> {
    use libc::*;
    let mut patterns: Vec<CallPattern> = ALWAYS_DENIED.iter().map(|call| (*call, Vec::new())).collect();
    // These ioctls inject input into a terminal.
    patterns.extend([TIOCSTI, TIOCLINUX].map(|request| (SYS_ioctl, vec![Arg::Is(1, request as i32)])));
    patterns
}

/// All the calls that fail with `EPERM` in a session's or a tool's sandbox.
fn denied_calls() -> Vec<CallPattern> {
    use libc::*;
    let namespace_flags =
        [CLONE_NEWUSER, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWNET, CLONE_NEWIPC, CLONE_NEWUTS, CLONE_NEWCGROUP];
    let mut patterns = always_denied_calls();
    patterns.extend(MOUNT_CALLS.iter().map(|call| (*call, Vec::new())));
    patterns.extend(namespace_flags.map(|flag| (SYS_clone, vec![Arg::has_flag(0, flag)])));
    patterns
}

/// These sockets fail with `EAFNOSUPPORT`, as on a kernel that lacks them, so that programs use their fallbacks.
/// `more_netlink_families` are allowed too.
fn unsupported_sockets(more_netlink_families: &[i32]) -> Vec<CallPattern> {
    use Arg::{Is, IsNot, Masked};
    use libc::*;
    let netlink_families = ALLOWED_NETLINK_FAMILIES.iter().chain(more_netlink_families);
    let is_other_netlink_family = netlink_families.map(|family| IsNot(2, *family));
    vec![
        (SYS_socket, ALLOWED_FAMILIES.map(|family| IsNot(0, family)).into()),
        (SYS_socket, [Is(0, AF_NETLINK)].into_iter().chain(is_other_netlink_family).collect()),
        (SYS_socket, vec![Masked(1, SOCKET_TYPE_MASK, self::SOCK_PACKET)]),
        (SYS_socket, vec![Is(2, self::IPPROTO_SMC)]),
        (SYS_socketpair, vec![IsNot(0, AF_UNIX)]),
    ]
}

/// Instructions that fail x32 calls and `clone3` with `ENOSYS`. A filter cannot read the flags of `clone3`, and libc
/// falls back to `clone`.
///
/// They are written by hand because seccompiler supports one action per filter, and a second filter slows the launch.
fn unimplemented_calls() -> BpfProgram {
    let instruction = |code: u32, k: u32, jt: u8, jf: u8| sock_filter { code: code as u16, jt, jf, k };
    vec![
        // Load the system call number.
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0, 0),
        // For an x32 call, jump to the return.
        instruction(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, X32_BIT, 1, 0),
        // For any call but `clone3`, jump past the return.
        instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, libc::SYS_clone3 as u32, 0, 1),
        instruction(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0, 0),
    ]
}

/// The part of a filter that fails the `denied` calls with `errno`, and those that no sandbox has.
fn failing_calls(
    denied: Vec<CallPattern>,
    errno: i32,
    more_netlink_families: &[i32],
) -> io::Result<BpfProgram> {
    let fail_with = |errno: i32, patterns| {
        compile(patterns, SeccompAction::Errno(errno as u32)).map_err(io::Error::other)
    };
    let unsupported = fail_with(libc::EAFNOSUPPORT, unsupported_sockets(more_netlink_families))?;
    Ok([unimplemented_calls(), chain(fail_with(errno, denied)?, unsupported)].concat())
}

/// Installs the filter of a container engine, which may mount, create namespaces and set NAT rules. The returned
/// listener gets the engine's `listen` calls.
pub fn install_engine_filter() -> io::Result<SeccompListener> {
    // A runtime does without keyrings only if the kernel seems to lack them.
    let failing = failing_calls(always_denied_calls(), libc::ENOSYS, &[libc::NETLINK_NETFILTER])?;
    SeccompListener::install(&chain(failing, listener_program(vec![(libc::SYS_listen, Vec::new())])?))
}

/// The compiled filter that every Linux sandbox of a session or a tool installs.
pub struct SeccompFilter(BpfProgram);

impl SeccompFilter {
    pub fn compile() -> io::Result<Self> {
        failing_calls(denied_calls(), libc::EPERM, &[]).map(Self)
    }

    pub fn install(&self) -> Result<(), SetupError> {
        seccompiler::apply_filter(&self.0)
            .map_err(|cause| SetupError::new("install the seccomp filter", cause))
    }
}
