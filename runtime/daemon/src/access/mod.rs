//! The access policy: who may operate sessions other than from the command line, and within what bounds.
//!
//! Between processes of one OS user, the access policy prevents accidents and attributes actions. It does not
//! isolate them.

mod bounds;
mod clients;
mod direct_mcp;
mod duration;
mod email;
mod error;
mod grant;
pub mod local_owner;
mod policy;
mod rights;
mod shared_paths;
mod wing_config;
mod wing_config_edit;

pub use self::bounds::Bounds;
pub use self::clients::{ClientNameError, parse_client_name};
pub use self::direct_mcp::DirectMcp;
pub use self::email::{InvalidEmail, parse_email};
pub use self::error::WriteError;
pub use self::grant::Grant;
pub use self::policy::AccessPolicy;
pub(crate) use self::rights::{ChannelUser, MEMBER_PREFIX, Rights, RightsError, name_or_local};
pub(crate) use self::shared_paths::SharedPaths;
pub use self::shared_paths::{SharedPathError, check_policy_files};
pub use self::wing_config::{PathEntry, WingConfig};
pub use self::wing_config_edit::set_wing_config;
