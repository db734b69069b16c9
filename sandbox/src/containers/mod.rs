//! A session's container engine: Podman, in a sandbox of its own beside the session's.
//!
//! A session controls its engine completely, because it can start a privileged container. So nothing here trusts Podman
//! or filters its API. The engine's sandbox is the boundary.
//!
//! | Module     | Contents                                                                    |
//! |------------|-----------------------------------------------------------------------------|
//! | `protocol` | The messages between the daemon and the engine's first process              |
//! | `ids`      | The user's subordinate ids, and user namespaces that map them               |
//! | `programs` | Finds Podman and what it needs, or says what is missing                     |
//! | `store`    | A workspace's images and volumes in the state directory                     |
//! | `engine`   | The processes that build and run the engine's sandbox. Linux only.          |

#[cfg(target_os = "linux")]
pub mod engine;
#[cfg(target_os = "linux")]
mod ids;
mod programs;
mod protocol;
#[cfg(target_os = "linux")]
mod store;

use crate::backend::{Backend, BackendSupport};
use crate::error::SetupError;

pub use self::programs::Installation;
pub use self::protocol::{
    ENGINE_ARGUMENT, EngineEnd, EngineLaunch, EngineReport, FromEngine, PortRequest, PortResponse,
};
#[cfg(target_os = "linux")]
pub use self::store::{Removal, Store, StoreUsage};

impl BackendSupport {
    /// The engine copies the session's mounts, and needs a seccomp listener of its own.
    pub fn check_can_run_containers(&self) -> Result<(), SetupError> {
        let cause = match self.backend {
            Backend::Namespaces if self.can_intercept_calls => return Ok(()),
            Backend::Namespaces => "Airlock cannot intercept system calls here".to_owned(),
            other => format!("they need the namespaces backend, and this session has {other}"),
        };
        Err(SetupError::new("give the session containers", cause)
            .advise("`airlock doctor` shows what works here; or turn off `containers`"))
    }
}
