//! Commands that call tools from inside a session: `exec` and `tools`.

mod exec;
mod list;

pub use self::exec::ExecArgs;
pub use self::list::ToolsCommand;
