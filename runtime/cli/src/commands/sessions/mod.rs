//! Commands that run agents and manage sessions: `run`, `attach` and `session`.

mod attach;
mod hidden_files_notice;
mod list;
mod live_policy;
mod login_question;
mod lookup;
mod revoke;
mod run;
mod session;
mod ssh;
mod terminal;

pub use self::attach::AttachArgs;
pub use self::lookup::{all_sessions, running_sessions};
pub use self::run::RunArgs;
pub use self::session::SessionArgs;
pub use self::ssh::SshTarget;
