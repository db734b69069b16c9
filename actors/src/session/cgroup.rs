//! The actor that owns a session's control group.

use std::sync::Arc;

use airlock_sandbox::Resources;
use airlock_sandbox::platform::cgroup::{Group, LimitEvents};

use crate::async_io::{BlockingDrop, unblock};
use crate::audit::{Audit, Event, ReachedLimit};
use crate::outcome::{Note, Notes};
use crate::sandbox::isolation::Isolation;
use crate::supervision;
use crate::supervision::{Node, Reason, Role, Worker};

pub struct Cgroup {
    group: BlockingDrop<Group>,
    resources: Resources,
    audit: Audit,
    notes: Notes,
}

impl Cgroup {
    /// Creates a cgroup for `isolation` if memory or processes are limited. Returns a warning for the user if the
    /// cgroup cannot be created and a policy has set one of those limits.
    pub async fn start(
        session: &Arc<Node>,
        isolation: &mut Isolation,
        audit: &Audit,
        notes: &Notes,
    ) -> Result<Option<String>, Reason> {
        let resources = isolation.spec.resources;
        if resources.memory_bytes().is_none() && resources.pid_count().is_none() {
            return Ok(None);
        }
        let create =
            move || Group::new(&resources).map(|group| (group.open_procs_files(), BlockingDrop::new(group)));
        let (fds, group) = match unblock(create).await {
            Ok(created) => created,
            // `airlock doctor` shows the cause.
            Err(_) if !resources.needs_cgroup() => return Ok(None),
            Err(error) => {
                let fallbacks = resources.describe_fallbacks().join(", and ");
                return Ok(Some(format!("the session has no cgroup, so {fallbacks}: {error}")));
            }
        };
        isolation.cgroup_fds = fds.map_err(Reason::refused)?;
        let actor = Self { group, resources, audit: audit.clone(), notes: notes.clone() };
        supervision::start(session, "", |_| Ok(actor)).await.map_err(Reason::refused)?;
        Ok(None)
    }
}

impl Worker for Cgroup {
    type Message = ();
    const ROLE: Role = Role::Cgroup;

    async fn finish(self, _: &Node, _: &Reason) {
        let LimitEvents { oom_kills, was_memory_full, denied_forks } =
            match self.group.finish(Group::limit_events).await {
                Ok(events) => events,
                Err(error) => return self.notes.add(Note::LimitsUnknown(error)),
            };
        if let Some(bytes) = self.resources.memory_bytes()
            && was_memory_full
        {
            self.notes.add(Note::MemoryLimit { bytes, is_default: self.resources.memory.is_none() });
            self.audit
                .record_or_log(Event::SessionLimit { limit: ReachedLimit::Memory, times: oom_kills })
                .await;
        } else if oom_kills > 0 {
            self.notes.add(Note::OutOfMemory);
        }
        if let Some(max) = self.resources.pid_count()
            && denied_forks > 0
        {
            self.notes.add(Note::ProcessLimit { max, is_default: self.resources.max_pids.is_none() });
            self.audit
                .record_or_log(Event::SessionLimit { limit: ReachedLimit::MaxPids, times: denied_forks })
                .await;
        }
    }
}
