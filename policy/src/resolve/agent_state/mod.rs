//! Decides how the agent's state folders appear in the sandbox. The daemon then creates the stand-ins, and saves
//! their changes.

mod answers;
mod entries;
mod instructions;
mod layout;
mod login;
mod policy_overlap;
mod sandbox_description;
mod settings;
mod stored_file;

pub use self::layout::StateLayout;
