//! Agent profiles: what each agent needs in order to work, as data. `docs/profiles.md` describes the format.
//!
//! The profiles in `agents/` are built in. A user adds or replaces one with `profiles/NAME.yaml` in the state
//! directory. To add a built-in profile:
//!
//! 1. Write `agents/NAME.yaml`, and list it in `catalog.rs`.
//! 2. Hide the agent's state folders from other agents in `builtin/files.rs`. If a variable moves such a folder, add
//!    the variable to `builtin/home_paths.rs`.
//! 3. List the project files from which the agent runs commands, such as hooks, in
//!    `sandbox/src/held_names.rs`.

mod catalog;
mod headless;
mod keys;
mod login_provider;
mod model;
mod provider;
mod resume;
mod settings_keys;

pub use self::catalog::Profiles;
pub use self::headless::{Headless, HeadlessError, OutputLine};
pub(crate) use self::login_provider::LoginProvider;
pub use self::model::Profile;
pub(crate) use self::model::{SettingsFile, StateFolder};
pub(crate) use self::provider::{Endpoint, Provider};
