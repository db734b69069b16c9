//! Names the files in which Airlock keeps parts of an agent's settings between sessions.

use airlock_base::AbsPath;
use sha2::{Digest, Sha256};

use crate::context::LaunchContext;

/// The file in the state directory for the values in `identity`, none of which contains a zero byte.
pub fn stored_file(identity: &[&[u8]], context: &LaunchContext) -> AbsPath {
    context.state.path.join(format!("agents/{}.json", hex::encode(Sha256::digest(identity.join(&0)))))
}
