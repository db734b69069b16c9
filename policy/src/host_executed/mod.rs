//! Host-executed files: the files in a workspace that programs outside the sandbox run or obey automatically, such as
//! git hooks and editor tasks. When a session ends, the user is told which of them it created or changed.

mod reporter;
mod scanner;
mod watch_list;

pub use self::reporter::ChangeReporter;
pub use self::scanner::Scanner;
