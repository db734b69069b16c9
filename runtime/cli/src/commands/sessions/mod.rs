//! Commands that run agents and manage sessions: `run`, `attach`, `session` and `request`.

mod attach;
mod grant_args;
mod hidden_files_notice;
mod list;
mod live_policy;
mod login_question;
mod lookup;
mod request;
mod restart;
mod revoke;
mod run;
mod session;
mod session_launch;
mod ssh;
mod terminal;

pub use self::attach::AttachArgs;
pub use self::grant_args::absolute;
pub use self::list::ListArgs;
pub use self::lookup::{all_sessions, running_here};
pub use self::request::RequestArgs;
pub use self::run::RunArgs;
pub use self::session::SessionArgs;
pub use self::ssh::SshTarget;
