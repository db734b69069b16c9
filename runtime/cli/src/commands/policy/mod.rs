//! Commands that write and check a policy: `init`, `trust`, `explain`, `learn` and `schema`.

mod explain;
mod init;
mod learn;
mod schema;
mod suggestions;
mod trust;

pub use self::explain::ExplainArgs;
pub use self::init::InitArgs;
pub use self::learn::LearnArgs;
pub use self::schema::print_schema;
pub use self::trust::TrustArgs;
