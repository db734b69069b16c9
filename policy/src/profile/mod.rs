//! Agent profiles: what each agent needs in order to work, as data. `docs/profiles.md` describes the format.
//!
//! The profiles in `agents/` are built in. A user adds or replaces one with `profiles/NAME.yaml` in the state
//! directory. To add a built-in profile, write `agents/NAME.yaml`, list it in `catalog.rs`, and hide its state
//! folders from other agents in `builtin/files.rs`.

mod catalog;
mod headless;
mod keys;
mod model;
mod provider;

pub use self::catalog::Profiles;
pub use self::headless::{Headless, HeadlessError, OutputLine};
pub use self::model::Profile;
pub(crate) use self::model::{SettingsFile, StateFolder};
pub(crate) use self::provider::{Endpoint, Provider};
