//! What `run` tells the user by itself, before and after a session.

mod changes;
mod first_run;
mod host_run;

pub use self::changes::Changes;
pub use self::first_run::name_hidden_files;
pub use self::host_run::Survey;
