//! A table of system calls and their arguments, and the seccomp program that is compiled from it.

use std::collections::BTreeMap;

use libc::c_long;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    TargetArch,
};

/// The bits of a socket's type that are not flags.
pub const SOCKET_KIND: i32 = 0xf;

/// A test of the argument at a position. Those of a number read its low 32 bits; the kernel ignores the rest.
#[derive(Clone, Copy)]
pub enum Arg {
    Is(u8, i32),
    IsNot(u8, i32),
    /// The bits of the mask have this value.
    Masked(u8, i32, i32),
    NotNull(u8),
}

pub fn has(position: u8, flag: i32) -> Arg {
    Arg::Masked(position, flag, flag)
}

/// A call, and the tests that must all hold.
pub type Case = (c_long, Vec<Arg>);

/// Takes `action` in each of the cases. A call through a foreign ABI, such as 32-bit x86, kills the process.
pub fn compile(cases: Vec<Case>, action: SeccompAction) -> Result<BpfProgram, seccompiler::BackendError> {
    use SeccompCmpArgLen::{Dword, Qword};
    use SeccompCmpOp::{Eq, MaskedEq, Ne};
    let wide = |value: i32| u64::from(value as u32);
    let condition = |test: Arg| match test {
        Arg::Is(position, value) => SeccompCondition::new(position, Dword, Eq, wide(value)),
        Arg::IsNot(position, value) => SeccompCondition::new(position, Dword, Ne, wide(value)),
        Arg::Masked(position, mask, value) => {
            SeccompCondition::new(position, Dword, MaskedEq(wide(mask)), wide(value))
        }
        Arg::NotNull(position) => SeccompCondition::new(position, Qword, Ne, 0),
    };
    let mut rules: BTreeMap<i64, Vec<SeccompRule>> = BTreeMap::new();
    for (call, tests) in cases {
        let conditions = tests.into_iter().map(condition).collect::<Result<Vec<_>, _>>()?;
        rules
            .entry(call)
            .or_default()
            .extend((!conditions.is_empty()).then(|| SeccompRule::new(conditions)).transpose()?);
    }
    SeccompFilter::new(rules, SeccompAction::Allow, action, TargetArch::try_from(std::env::consts::ARCH)?)?
        .try_into()
}

/// A program that runs `first`, and then `second` for each call that `first` allows. One filter is quicker
/// to install than two.
pub fn chain(mut first: BpfProgram, second: BpfProgram) -> BpfProgram {
    use libc::{BPF_JA, BPF_JMP, BPF_K, BPF_RET, SECCOMP_RET_ALLOW};
    for (distance_to_end, step) in (0..).zip(first.iter_mut().rev()) {
        if u32::from(step.code) == BPF_RET | BPF_K && step.k == SECCOMP_RET_ALLOW {
            (step.code, step.k) = ((BPF_JMP | BPF_JA) as u16, distance_to_end);
        }
    }
    first.extend(second);
    first
}
