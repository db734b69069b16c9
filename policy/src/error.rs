//! The errors of this crate. Each message gives the cause and, where there is one, the next step.

use airlock_base::AbsPath;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] airlock_base::IoError),
    #[error(transparent)]
    StateDir(#[from] airlock_base::StateDirError),
    #[error(transparent)]
    Policy(#[from] crate::language::PolicyError),
    #[error(transparent)]
    Plan(#[from] airlock_sandbox::PlanError),
    #[error(
        "{0} is not approved; read it, then run `airlock trust` (without a terminal, `airlock trust --yes`)"
    )]
    Unapproved(String),
    #[error("the approval {0} is damaged or from a newer Airlock; remove it, and approve the policy again")]
    DamagedApproval(AbsPath),
}
