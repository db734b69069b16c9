//! The system calls that a sandbox may not make, as data, and the filter compiled from it.

use std::io;

use libc::c_long;
use seccompiler::{BpfProgram, SeccompAction, sock_filter};

use super::seccomp_table::{Arg, Case, SOCKET_KIND, chain, compile, has};
use crate::launch::SetupError;

// Numbers that `libc` does not name yet. New calls have one number on every architecture.
const SYS_OPEN_TREE_ATTR: c_long = 467;
/// The obsolete way to ask `AF_INET` for a packet socket.
const SOCK_PACKET: i32 = 10;
/// The way to ask `AF_INET` or `AF_INET6` for a socket of the family `AF_SMC`.
const IPPROTO_SMC: i32 = 256;

/// The socket families that a sandbox may use. Any other is more kernel code to attack, and some, such as
/// vsock, lead out of a network namespace.
const FAMILIES: [i32; 4] = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
/// The netlink families that it may use: for `getifaddrs` and `ip`, for `ss`, and for libudev.
const NETLINK_FAMILIES: [i32; 3] =
    [libc::NETLINK_ROUTE, libc::NETLINK_SOCK_DIAG, libc::NETLINK_KOBJECT_UEVENT];

/// Refused with EPERM, whatever the arguments.
#[rustfmt::skip]
const REFUSED: &[c_long] = {
    use libc::*;
    &[
        // Mounts and namespaces.
        SYS_mount, SYS_umount2, SYS_pivot_root, SYS_fsopen, SYS_fsconfig, SYS_fsmount, SYS_fspick,
        SYS_move_mount, SYS_open_tree, SYS_OPEN_TREE_ATTR, SYS_mount_setattr, SYS_setns, SYS_unshare,
        SYS_open_by_handle_at,
        // The machine.
        SYS_init_module, SYS_finit_module, SYS_delete_module, SYS_reboot, SYS_swapon, SYS_swapoff,
        SYS_kexec_load, SYS_kexec_file_load, SYS_acct, SYS_clock_settime, SYS_settimeofday, SYS_syslog,
        // Other processes.
        SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_getfd, SYS_kcmp,
        // The user's keyrings, which no namespace separates.
        SYS_keyctl, SYS_add_key, SYS_request_key,
        // Large parts of the kernel that ordinary work does without.
        SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_lookup_dcookie,
        SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register,
        #[cfg(target_arch = "x86_64")] SYS_iopl,
        #[cfg(target_arch = "x86_64")] SYS_ioperm,
        #[cfg(target_arch = "x86_64")] SYS_modify_ldt,
    ]
};

/// Those, and what is refused for its arguments.
fn refused() -> Vec<Case> {
    use libc::*;
    let namespaces =
        [CLONE_NEWUSER, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWNET, CLONE_NEWIPC, CLONE_NEWUTS, CLONE_NEWCGROUP];
    let mut cases: Vec<Case> = REFUSED.iter().map(|call| (*call, Vec::new())).collect();
    cases.extend(namespaces.map(|flag| (SYS_clone, vec![has(0, flag)])));
    // Typing into a terminal.
    cases.extend([TIOCSTI, TIOCLINUX].map(|request| (SYS_ioctl, vec![Arg::Is(1, request as i32)])));
    cases
}

/// Refused with EAFNOSUPPORT, as by a kernel that lacks them, so that programs use their fallbacks.
fn unsupported_sockets() -> Vec<Case> {
    use Arg::{Is, IsNot, Masked};
    use libc::*;
    let other_netlink = NETLINK_FAMILIES.map(|family| IsNot(2, family));
    vec![
        (SYS_socket, FAMILIES.map(|family| IsNot(0, family)).into()),
        (SYS_socket, [&[Is(0, AF_NETLINK)], &other_netlink[..]].concat()),
        (SYS_socket, vec![Masked(1, SOCKET_KIND, self::SOCK_PACKET)]),
        (SYS_socket, vec![Is(2, self::IPPROTO_SMC)]),
        (SYS_socketpair, vec![IsNot(0, AF_UNIX)]),
    ]
}

/// On x86-64, the bit that selects the x32 numbering, under which every rule would miss.
const X32_BIT: u32 = 0x4000_0000;

pub struct Filter(BpfProgram);

impl Filter {
    pub fn compile() -> io::Result<Self> {
        let failing =
            |cases, error| compile(cases, SeccompAction::Errno(error as u32)).map_err(io::Error::other);
        let refusals =
            chain(failing(refused(), libc::EPERM)?, failing(unsupported_sockets(), libc::EAFNOSUPPORT)?);
        Ok(Self([absent_calls(), refusals].concat()))
    }

    pub fn install(&self) -> Result<(), SetupError> {
        seccompiler::apply_filter(&self.0)
            .map_err(|cause| SetupError::new("install the seccomp filter", cause))
    }
}

/// Answers ENOSYS to x32 calls, and to `clone3`, whose flags a filter cannot read; libc then falls
/// back to `clone`. seccompiler has one action a filter, and a second filter costs launch time.
fn absent_calls() -> BpfProgram {
    let instruction = |code: u32, k: u32, jt: u8, jf: u8| sock_filter { code: code as u16, jt, jf, k };
    vec![
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, X32_BIT, 1, 0),
        instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, libc::SYS_clone3 as u32, 0, 1),
        instruction(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0, 0),
    ]
}
