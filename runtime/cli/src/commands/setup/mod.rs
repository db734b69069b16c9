//! Commands that set up a machine: `doctor`, `completions` and `assets`.

mod assets;
mod doctor;

pub use self::assets::{AssetsArgs, CompletionsArgs};
pub use self::doctor::DoctorArgs;
