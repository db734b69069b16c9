//! The note that names what a session has left for the host to run. The daemon makes it, as the launcher may be long gone.

use airlock_base::AbsPath;
use airlock_sandbox::Access;
use serde::{Deserialize, Serialize};

use super::Survey;
use crate::blueprint::Blueprint;
use crate::setting::name_from;

/// The most changed files that are named.
const MOST_NAMED: usize = 50;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Changes {
    pub survey: Survey,
    /// A file that was write-protected all along was changed by the user, as by `session allow --save`.
    protected: Vec<AbsPath>,
    cwd: AbsPath,
}

impl Changes {
    pub fn of(blueprint: &Blueprint<'_>) -> Self {
        let with = |access| {
            blueprint.policy.fs.iter().filter(move |rule| rule.access == access).map(|rule| &rule.path)
        };
        let protected =
            with(Access::DenyWrite).filter(|path| with(Access::ReadWrite).all(|other| other != *path));
        Self {
            survey: blueprint.survey(),
            protected: protected.cloned().collect(),
            cwd: blueprint.setting.cwd.clone(),
        }
    }

    /// The same for a workspace that is at `workspace` now.
    pub fn moved_to(mut self, workspace: &AbsPath) -> Self {
        let moved = self.survey.follow(workspace);
        self.protected.iter_mut().chain([&mut self.cwd]).for_each(|path| *path = moved(path));
        self
    }

    /// The `earlier` notes name the protected paths that appeared.
    pub fn note(&self, earlier: &[String]) -> Option<String> {
        let mut changed = self.survey.changed();
        changed.retain(|path| !earlier.iter().any(|note| note.starts_with(&format!("{path} "))));
        changed.retain(|path| !self.protected.contains(path) || !path.is_file());
        // The shallowest first, so that a crowd of decoys cannot push those out.
        changed.sort_by_key(|path| path.iter().count());
        let mut names: Vec<String> =
            changed.iter().take(MOST_NAMED).map(|path| name_from(&self.cwd, path)).collect();
        names
            .extend((changed.len() > MOST_NAMED).then(|| format!("and {} more", changed.len() - MOST_NAMED)));
        (!names.is_empty()).then(|| {
            format!(
                "created or changed during the session, and run or obeyed by programs outside the sandbox: {}; read them before you work here",
                names.join(", ")
            )
        })
    }
}
