//! What `run` tells the user by itself, before and after a session.

pub mod changes;
pub mod host_run;

pub use self::changes::Changes;
pub use self::host_run::Survey;
