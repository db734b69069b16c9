//! The error of an operation that both reads a policy and uses the file system.

use airlock_base::{AbsPath, IoError, StateDirError};
use airlock_sandbox::PlanError;

use crate::language::PolicyError;

/// A policy could not be read, approved or resolved.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file operation failed.
    #[error(transparent)]
    Io(#[from] IoError),
    /// The state directory cannot be used.
    #[error(transparent)]
    StateDir(#[from] StateDirError),
    /// A policy, profile, flag or variable is invalid.
    #[error(transparent)]
    Policy(#[from] PolicyError),
    /// The path rules cannot be turned into a plan.
    #[error(transparent)]
    Plan(#[from] PlanError),
    /// The policy file with this name needs the user's approval.
    #[error(
        "{0} is not approved; read it, then run `airlock trust` (without a terminal, `airlock trust --yes`)"
    )]
    Unapproved(String),
    /// The approval at this path cannot be parsed.
    #[error("the approval {0} is damaged or from a newer Airlock; remove it, and approve the policy again")]
    DamagedApproval(AbsPath),
    /// The list of accepted gaps at this path cannot be parsed.
    #[error("cannot read {0}: it is damaged, or from a later version; remove it to be asked again")]
    DamagedAcceptedGaps(AbsPath),
}
