//! The user's approval of a project's policy. The file comes with the repository, and a session may have written it,
//! so it is not used until the user has seen what it grants.

mod check;
mod effects;
mod history;
mod network_grants;
mod prompt;
mod review;
mod store;

pub use self::check::{TrustStatus, check, is_approved_but_absent, require, revoke};
pub use self::prompt::{ask, has_terminal, prompt, show, warn_if_long};
pub use self::review::Review;
