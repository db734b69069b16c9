//! The commands that a user runs against a roost. Each prints its own output.
//!
//! Names, ids and email addresses become part of a request's path, so the caller must have validated them.

mod error;
mod known_wings;
mod login;
mod machine_name;
mod mcp;
mod orgs;
mod output;
mod stored_login;
mod tokens;
mod wings;

pub use self::error::Error;
pub use self::login::{log_in, log_out};
pub use self::mcp::serve_mcp;
pub use self::orgs::{
    OrgRole, add_org_member, create_org, delete_org, join_org, list_orgs, remove_org_member,
};
pub use self::output::ListFormat;
pub use self::tokens::{list_tokens, revoke_token};
pub use self::wings::{enroll_this_machine, list_wings, pin_wing, unenroll_this_machine, unenroll_wing};
