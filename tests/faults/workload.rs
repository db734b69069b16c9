//! The sessions that faults meet. Between them they have every kind of actor.

use std::io::Read;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

use super::testbed::Ground;
use crate::harness::{RunExt, SECRET, wait_until};

static STARTED: AtomicUsize = AtomicUsize::new(0);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Brief,
    Tools,
    Network,
    /// Nobody reads what its tool writes.
    Stalled,
    Kept,
    Limited,
    Agent,
    Bubblewrap,
    Landlock,
}

impl Kind {
    pub const ALL: [Self; 9] = {
        use Kind::*;
        [Brief, Tools, Network, Stalled, Kept, Limited, Agent, Bubblewrap, Landlock]
    };
}

pub struct Job {
    kind: Kind,
    name: String,
    pub launcher: Child,
}

impl Job {
    pub fn start(ground: &Ground, kind: Kind) -> Self {
        let (world, port) = (&ground.world, &ground.server.port);
        let name = format!("job{}", STARTED.fetch_add(1, Ordering::Relaxed));
        let fetch = format!("curl -sS localhost:{port}; curl -sS https://refused.test 2>&1 | grep 403; cat");
        let (flags, script): (&[&str], _) = match kind {
            Kind::Brief => (&[], "true"),
            Kind::Tools => {
                (&["--policy", "../tools.yaml"], "tool 'echo $T; echo $T >&2; touch $S/file'; cat")
            }
            Kind::Network => (&["--local-port", port], &*fetch),
            Kind::Stalled => (&["--policy", "../tools.yaml"], "tool 'yes $T'"),
            Kind::Kept => (&["--policy", "../tools.yaml", "-d"], "tool 'echo $T'; sleep 100"),
            Kind::Limited => (&["--policy", "../limits.yaml"], "cat"),
            Kind::Agent => (&["--profile", "claude"], "echo work >~/.claude/notes; cat"),
            Kind::Bubblewrap => (&["--sandbox", "bwrap"], "cat"),
            Kind::Landlock => (&["--sandbox", "landlock"], "sleep 100 & cat"),
        };
        let mut command = world.sandbox(&[&["--name", &name], flags].concat(), script);
        let launcher = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        Self { kind, name, launcher: launcher.unwrap() }
    }

    /// Lets it end. One that `is_unharmed` must have done its work.
    pub fn finish(mut self, ground: &Ground, is_unharmed: bool) {
        let (kind, mut said) = (self.kind, Vec::new());
        drop(self.launcher.stdin.take());
        let stdout = self.launcher.stdout.take().unwrap();
        let reader = std::thread::spawn(move || {
            stdout.take(10_000).read_to_end(&mut said).unwrap();
            said
        });
        wait_until(&format!("the launcher of {kind:?} ends"), || self.launcher.try_wait().unwrap().is_some());
        if kind == Kind::Kept {
            let killed = ground.world.airlock(&["session", "kill", &self.name]).run();
            assert!(killed.status == 0 || !is_unharmed, "{killed:?}");
        }
        let ended = std::thread::spawn(move || self.launcher.wait_with_output().unwrap());
        wait_until("the launcher's output is closed", || reader.is_finished() && ended.is_finished());
        let (said, ended) = (reader.join().unwrap(), ended.join().unwrap());
        let said = String::from_utf8_lossy(&[said, ended.stderr].concat()).into_owned();
        assert!(!said.contains(SECRET) && !said.contains("panicked at"), "{kind:?}: {said}");
        ground.hear(&said);
        let (status, wanted) = match kind {
            Kind::Tools => (0, "[REDACTED:TOKEN]"),
            Kind::Stalled => (141, "[REDACTED:TOKEN]"),
            Kind::Network => (0, "hello"),
            _ => (0, ""),
        };
        let has_worked = ended.status.code() == Some(status) && said.contains(wanted);
        if has_worked {
            ground.worked.lock().unwrap().push(self.name);
        }
        assert!(has_worked || !is_unharmed, "{kind:?}: {}: {said}", ended.status);
    }
}
