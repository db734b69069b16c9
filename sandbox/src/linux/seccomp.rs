//! The system calls that a sandbox may not make, as data, and the filter compiled from it.

use std::collections::BTreeMap;
use std::io;

use libc::c_long;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    TargetArch, sock_filter,
};

use crate::launch::SetupError;

// Numbers that `libc` does not name yet. New calls have one number on every architecture.
const SYS_OPEN_TREE_ATTR: c_long = 467;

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

/// A test of the low 32 bits of one argument; the kernel ignores the rest for all of these.
enum When {
    Is(u64),
    Has(i32),
}

/// Refused with EPERM when the argument at this position passes any of the tests.
const REFUSED_WHEN: &[(c_long, u8, &[When])] = {
    use When::{Has, Is};
    use libc::*;
    &[
        (
            SYS_clone,
            0,
            &[
                Has(CLONE_NEWUSER),
                Has(CLONE_NEWNS),
                Has(CLONE_NEWPID),
                Has(CLONE_NEWNET),
                Has(CLONE_NEWIPC),
                Has(CLONE_NEWUTS),
                Has(CLONE_NEWCGROUP),
            ],
        ),
        // Typing into a terminal.
        (SYS_ioctl, 1, &[Is(TIOCSTI as _), Is(TIOCLINUX as _)]),
        // A network namespace does not contain vsock.
        (SYS_socket, 0, &[Is(AF_VSOCK as _), Is(AF_PACKET as _)]),
    ]
};

/// On x86-64, the bit that selects the x32 numbering, under which every rule would miss.
const X32_BIT: u32 = 0x4000_0000;

pub struct Filter(BpfProgram);

impl Filter {
    pub fn compile() -> io::Result<Self> {
        let mut program = absent_calls();
        program.extend(refusals().map_err(io::Error::other)?);
        Ok(Self(program))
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

/// The tables above. A call through a foreign ABI, such as 32-bit x86, kills the process.
fn refusals() -> Result<BpfProgram, seccompiler::BackendError> {
    let mut rules: BTreeMap<i64, Vec<SeccompRule>> = REFUSED.iter().map(|call| (*call, Vec::new())).collect();
    for (call, position, tests) in REFUSED_WHEN {
        for test in *tests {
            let (operator, value) = match *test {
                When::Is(value) => (SeccompCmpOp::Eq, value),
                When::Has(flag) => (SeccompCmpOp::MaskedEq(flag as u64), flag as u64),
            };
            let condition = SeccompCondition::new(*position, SeccompCmpArgLen::Dword, operator, value)?;
            rules.entry(*call).or_default().push(SeccompRule::new(vec![condition])?);
        }
    }
    let architecture = TargetArch::try_from(std::env::consts::ARCH)?;
    SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(libc::EPERM as u32), architecture)?
        .try_into()
}
