//! The errors of the database.

use std::io;

use airlock_base::{AbsPath, IoError, StateDirError};

pub type DbResult<T> = Result<T, DbError>;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot open {path}: {cause}; restore it from a copy, or move it away")]
    Damaged { path: AbsPath, cause: rusqlite::Error },
    #[error("{0} is from a newer Airlock; upgrade Airlock")]
    NewerSchema(AbsPath),
    #[error(transparent)]
    Io(#[from] IoError),
    #[error(transparent)]
    StateDir(#[from] StateDirError),
}

#[derive(Debug, thiserror::Error)]
pub enum DbError {
    #[error(transparent)]
    Rejected(#[from] NotAllowed),
    #[error("the token has been revoked or has expired")]
    InvalidToken,
    #[error("roost.db: {0}")]
    Sqlite(#[from] rusqlite::Error),
    #[error("cannot generate a token: {0}")]
    Random(#[from] io::Error),
    #[error("roost.db: an operation panicked or was cancelled")]
    Aborted,
}

/// An operation that the stored data does not allow. The message is for the user who requested the operation.
#[derive(Debug, thiserror::Error)]
pub enum NotAllowed {
    #[error(
        "{0} belongs to another account on this roost; the roost's operator can free it with `airlock roost forget`"
    )]
    EmailBelongsToOtherAccount(String),
    #[error("this roost has no user {0}; check the address, and AIRLOCK_DIR")]
    NoSuchUser(String),
    #[error("you have no such token; `airlock token list` shows them")]
    NoSuchToken,
    #[error("only an owner of that organisation may do this; `airlock org list` shows yours")]
    NotOrgOwner,
    #[error("you have created {max} organisations; have one deleted first")]
    TooManyOrgs { max: u32 },
    #[error("the name {0} is taken; choose another")]
    OrgNameTaken(String),
    #[error("you are not invited to that organisation; ask an owner to run `airlock org add`")]
    NotInvited,
    #[error("{0} is not in that organisation; `airlock org list` shows who is")]
    NotOrgMember(String),
    #[error("that is the last owner; have another join first, or delete the organisation")]
    LastOrgOwner,
    #[error("an organisation can have at most {max} people; remove one first")]
    TooManyMembers { max: u32 },
    #[error("the name {0} is taken; choose another or, if it is yours, run `airlock wing unenroll {0}`")]
    WingNameTaken(String),
    #[error("you have {max} wings; unenroll one first")]
    TooManyWings { max: u32 },
    #[error("you have not enrolled a wing with that name; `airlock wing list` shows them")]
    NotWingOwner,
}
