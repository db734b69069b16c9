//! What a session would be allowed to do, and the source of each rule. `explain` prints this, from the same resolved
//! policy and plan that `run` enforces. The serialized fields are the output of `explain --json`.

mod backend;
mod network;
mod options;
mod paths;
mod policy;
mod routes;
mod source;
mod tools;

pub use self::backend::BackendReport;
pub use self::network::{DomainSummary, PinnedHostSummary, PortSummary, PublishedPortSummary};
pub use self::options::NamedValue;
pub use self::paths::{FsRule, PathSummary};
pub use self::policy::{Summary, VariableSummary};
pub use self::routes::RouteSummary;
pub use self::source::RuleSource;
pub use self::tools::ToolSummary;
