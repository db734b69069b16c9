//! A session's tools: the socket on which the agent calls them, the checks of each call, and their state.

mod dispatcher;
mod journal_calls;
mod resolver;
mod socket;
mod state;

pub use self::dispatcher::{ToolDispatcher, describe_tools};
pub use self::resolver::ToolResolver;
pub use self::socket::{ToolSocket, ToolSocketRequest};
pub use self::state::{TOOL_STATE_FOLDER, ToolState, remove_leftover_tool_state};
