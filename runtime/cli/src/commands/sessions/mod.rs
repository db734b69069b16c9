//! Commands that run agents and manage sessions: `run`, `attach`, `session` and `review`.

mod attach;
mod change_diff;
mod hidden_files_notice;
mod list;
mod live_policy;
mod lookup;
mod review;
mod revoke;
mod run;
mod session;
mod ssh;
mod terminal;

pub use self::attach::AttachArgs;
pub use self::lookup::all_sessions;
pub use self::review::ReviewArgs;
pub use self::run::RunArgs;
pub use self::session::SessionArgs;
pub use self::ssh::SshTarget;
