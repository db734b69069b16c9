//! Held changes: a session's changes to files that the host would run or obey, kept until the user has reviewed them.
//!
//! For each such file the [`Store`] keeps the *base*, which is what the host had, and the session's *version*. The
//! daemon mounts the version over the file in the sandbox. Everything here is synchronous, and blocks.
//!
//! | Module    | Contents                                                                                  |
//! |-----------|-------------------------------------------------------------------------------------------|
//! | `content` | A file's bytes and mode, and reading and writing them on the host.                        |
//! | `git`     | Git's configuration, which changes of it are harmless, and what a repository contained.   |
//! | `scripts` | Finds the scripts that a held file names.                                                 |
//! | `store`   | The stored format, its lock, and the clean-up after the last session.                     |
//! | `session` | Serves a sandbox's write broker, and passes on the changes that need no review.           |
//! | `display` | Describes a change for its reviewer.                                                      |
//! | `review`  | Lists, accepts and rejects changes.                                                       |

#![forbid(unsafe_code)]

mod content;
mod display;
mod git;
mod review;
pub mod scripts;
mod session;
mod store;

pub use self::content::{Content, ContentKind, replace_file, replace_if_placeholder};
pub use self::git::config::GitConfig;
pub use self::review::{Change, Rejected, ReviewError, reminder};
pub use self::session::{HeldSession, SessionSettings, ShownVersion};
pub use self::store::{CheckedOutFile, Store};
