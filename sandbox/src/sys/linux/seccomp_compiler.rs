//! Compiles a list of system call patterns into a seccomp program.

use std::collections::BTreeMap;
use std::io;

use libc::c_long;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch,
};

/// The bits of a socket's `type` argument that are not flags.
pub const SOCKET_TYPE_MASK: i32 = 0xf;

/// A condition on one argument of a system call. The first field is the argument's position. Conditions on a number
/// compare only its low 32 bits, because the kernel ignores the rest.
#[derive(Clone, Copy)]
pub enum Arg {
    Is(u8, i32),
    IsNot(u8, i32),
    /// The argument, masked with the second field, equals the third field.
    Masked(u8, i32, i32),
    NotNull(u8),
}

impl Arg {
    /// The argument at `position` has all the bits of `flag` set.
    pub fn has_flag(position: u8, flag: i32) -> Self {
        Self::Masked(position, flag, flag)
    }

    fn to_condition(self) -> Result<SeccompCondition, BackendError> {
        use SeccompCmpArgLen::{Dword, Qword};
        use SeccompCmpOp::{Eq, MaskedEq, Ne};
        let zero_extend = |value: i32| u64::from(value as u32);
        match self {
            Self::Is(position, value) => SeccompCondition::new(position, Dword, Eq, zero_extend(value)),
            Self::IsNot(position, value) => SeccompCondition::new(position, Dword, Ne, zero_extend(value)),
            Self::Masked(position, mask, value) => {
                SeccompCondition::new(position, Dword, MaskedEq(zero_extend(mask)), zero_extend(value))
            }
            Self::NotNull(position) => SeccompCondition::new(position, Qword, Ne, 0),
        }
    }
}

/// A system call number, and conditions that its arguments must all meet.
pub type CallPattern = (c_long, Vec<Arg>);

/// Compiles a program that takes `action` for each call that matches a pattern, and allows every other call. A call
/// through a foreign ABI, such as 32-bit x86, kills the process.
pub fn compile(patterns: Vec<CallPattern>, action: SeccompAction) -> Result<BpfProgram, BackendError> {
    let mut rules: BTreeMap<i64, Vec<SeccompRule>> = BTreeMap::new();
    for (number, arguments) in patterns {
        let conditions = arguments.into_iter().map(Arg::to_condition).collect::<Result<Vec<_>, _>>()?;
        // For seccompiler, an empty list of rules matches the call whatever its arguments are.
        let rules_for_call = rules.entry(number).or_default();
        if !conditions.is_empty() {
            rules_for_call.push(SeccompRule::new(conditions)?);
        }
    }
    let architecture = TargetArch::try_from(std::env::consts::ARCH)?;
    SeccompFilter::new(rules, SeccompAction::Allow, action, architecture)?.try_into()
}

/// Joins two programs: `second` runs for each call that `first` allows. One filter is faster to install than two.
pub fn chain(mut first: BpfProgram, second: BpfProgram) -> BpfProgram {
    use libc::{BPF_JA, BPF_JMP, BPF_K, BPF_RET, SECCOMP_RET_ALLOW};
    for (distance_to_end, instruction) in (0..).zip(first.iter_mut().rev()) {
        if u32::from(instruction.code) == BPF_RET | BPF_K && instruction.k == SECCOMP_RET_ALLOW {
            instruction.code = (BPF_JMP | BPF_JA) as u16;
            instruction.k = distance_to_end;
        }
    }
    first.extend(second);
    first
}

/// A program that passes the calls in `patterns` to its listener.
pub fn listener_program(patterns: Vec<CallPattern>) -> io::Result<BpfProgram> {
    use libc::{BPF_K, BPF_RET, SECCOMP_RET_TRACE, SECCOMP_RET_USER_NOTIF};
    // seccompiler has no action for user notifications, so the program is compiled with `Trace` and then patched.
    let mut program = compile(patterns, SeccompAction::Trace(0)).map_err(io::Error::other)?;
    for instruction in &mut program {
        if u32::from(instruction.code) == BPF_RET | BPF_K && instruction.k == SECCOMP_RET_TRACE {
            instruction.k = SECCOMP_RET_USER_NOTIF;
        }
    }
    Ok(program)
}
