//! The actor that owns a session's control group.

use std::sync::Arc;

use airlock_sandbox::Resources;
use airlock_sandbox::platform::cgroup::Group;

use crate::audit::{Audit, Event};
use crate::blocking::{BlockingDrop, unblock};
use crate::boundary::Boundary;
use crate::outcome::Notes;
use crate::supervision::{self, Node, Reason, Role, Worker};

pub struct Cgroup {
    group: BlockingDrop<Group>,
    resources: Resources,
    audit: Audit,
    notes: Notes,
}

impl Cgroup {
    /// Gives `boundary` a group if its limits need one. If there can be none, returns the warning that says so.
    pub async fn start(
        session: &Arc<Node>,
        boundary: &mut Boundary,
        audit: &Audit,
        notes: &Notes,
    ) -> Result<Option<String>, Reason> {
        let resources = boundary.spec.resources;
        if !resources.needs_group() {
            return Ok(None);
        }
        let create =
            move || Group::new(&resources).map(|group| (group.entrances(), BlockingDrop::new(group)));
        let (entrances, group) = match unblock(create).await {
            Ok(created) => created,
            Err(error) => {
                return Ok(Some(format!(
                    "the session has no cgroup, so {}: {error}",
                    resources.weaker().join(", and ")
                )));
            }
        };
        boundary.groups = entrances.map_err(Reason::refused)?;
        let actor = Self { group, resources, audit: audit.clone(), notes: notes.clone() };
        supervision::start(session, "", |_| Ok(actor)).await.map(|_| None).map_err(Reason::refused)
    }
}

impl Worker for Cgroup {
    type Message = ();
    const ROLE: Role = Role::Cgroup;

    async fn finish(self, _: &Node, _: &Reason) {
        let [killed, refused] = match self.group.finish(Group::hits).await {
            Ok(hits) => hits,
            Err(error) => {
                return self.notes.add(format!("cannot tell whether the session reached a limit: {error}"));
            }
        };
        let memory = self
            .resources
            .memory
            .map(|bytes| ("memory", killed, format!("killed a process at {} MiB", bytes >> 20)));
        let processes = self
            .resources
            .max_pids
            .map(|most| ("max_pids", refused, format!("refused a process or thread beyond {most}")));
        for (limit, times, what) in memory.into_iter().chain(processes).filter(|(_, times, _)| *times > 0) {
            self.notes.add(format!("the limit resources.{limit} {what}; raise it if the work needs more"));
            self.audit.note(Event::SessionLimit { limit, times }).await;
        }
    }
}
