//! The sessions that run while faults are injected. Together they use every kind of actor.

use std::io::Read;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::JoinHandle;

use super::testbed::Testbed;
use crate::harness::{RunExt, SECRET, wait_until};

pub const ORIGINAL_FILES: &str = "mkdir folder; seq 30000 >folder/large; echo text >small; ln -s small link";
const EDITS: &str = "exec 3>>small; mv folder moved; rm moved/large link
    for number in $(seq 20); do echo $number | tee new$number >&3; done; airlock checkpoint; echo last >&3; cat";

static STARTED: AtomicUsize = AtomicUsize::new(0);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum WorkloadKind {
    Brief,
    Tools,
    Network,
    /// Runs a tool whose output is not read until the end.
    Stalled,
    Kept,
    Limited,
    Agent,
    Bubblewrap,
    Landlock,
    /// Keeps changing the files in a workspace of its own, which an undo must restore after any fault.
    Edits,
    /// Has a container engine that no client has started.
    Containers,
}

impl WorkloadKind {
    pub const ALL: [Self; 11] = {
        use WorkloadKind::*;
        [Brief, Tools, Network, Stalled, Kept, Limited, Agent, Bubblewrap, Landlock, Edits, Containers]
    };
}

pub struct Workload {
    kind: WorkloadKind,
    name: String,
    pub launcher: Child,
}

impl Workload {
    pub fn start(testbed: &Testbed, kind: WorkloadKind) -> Self {
        let world = &testbed.world;
        let port = &testbed.server.port;
        let name = format!("job{}", STARTED.fetch_add(1, Ordering::Relaxed));
        let fetch = format!("curl -sS localhost:{port}; curl -sS https://refused.test 2>&1 | grep 403; cat");
        let folder = format!("../edits/{name}");
        let (flags, script): (&[&str], _) = match kind {
            WorkloadKind::Brief => (&[], "true"),
            WorkloadKind::Tools => {
                (&["--policy", "../tools.yaml"], "tool 'echo $T; echo $T >&2; touch $S/file'; cat")
            }
            WorkloadKind::Network => (&["--local-port", port], &*fetch),
            WorkloadKind::Stalled => (&["--policy", "../tools.yaml"], "tool 'yes $T'"),
            WorkloadKind::Kept => (&["--policy", "../tools.yaml", "-d"], "tool 'echo $T'; sleep 100"),
            WorkloadKind::Limited => (&["--policy", "../limits.yaml"], "cat"),
            WorkloadKind::Containers => (&["--containers"], "cat"),
            WorkloadKind::Agent => (&["--profile", "claude"], "echo work >~/.claude/notes; cat"),
            WorkloadKind::Bubblewrap => (&["--sandbox", "bwrap"], "cat"),
            WorkloadKind::Landlock => (&["--sandbox", "landlock"], "sleep 100 & cat"),
            WorkloadKind::Edits => {
                world
                    .outside(&format!("mkdir -p ../edits/{name}; cd ../edits/{name}; {ORIGINAL_FILES}"))
                    .ok();
                (&["-C", &folder], EDITS)
            }
        };
        let mut command = world.sandbox(&[&["--name", &name], flags].concat(), script);
        let launcher = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        Self { kind, name, launcher: launcher.unwrap() }
    }

    /// Ends the session, which a fault may have made fail.
    pub fn finish(self, testbed: &Testbed) {
        self.end(testbed).ok();
    }

    /// Ends the session, and asserts that it has done its work.
    #[track_caller]
    pub fn finish_successfully(self, testbed: &Testbed) {
        self.end(testbed).unwrap();
    }

    /// Ends the session, and asserts what must hold under any fault. The error describes a session that failed.
    fn end(mut self, testbed: &Testbed) -> Result<(), String> {
        let kind = self.kind;
        drop(self.launcher.stdin.take());
        // Closing the pipe after these bytes ends a stalled tool.
        let stdout = read_in_background(self.launcher.stdout.take().unwrap().take(10_000));
        let stderr = read_in_background(self.launcher.stderr.take().unwrap());
        wait_until(&format!("the launcher of {kind:?} ends"), || self.launcher.try_wait().unwrap().is_some());
        let status = self.launcher.wait().unwrap();
        let killing = (kind == WorkloadKind::Kept)
            .then(|| testbed.world.airlock(&["session", "kill", &self.name]).run());
        wait_until("the launcher's output is closed", || stdout.is_finished() && stderr.is_finished());
        let output = stdout.join().unwrap() + &stderr.join().unwrap();
        assert!(!output.contains(SECRET) && !output.contains("panicked at"), "{kind:?}: {output}");
        testbed.collect_unsaved_folders(&output);

        let (expected_status, expected_output) = match kind {
            WorkloadKind::Tools => (0, "[REDACTED:TOKEN]"),
            WorkloadKind::Stalled => (141, "[REDACTED:TOKEN]"),
            WorkloadKind::Network => (0, "hello"),
            _ => (0, ""),
        };
        if status.code() != Some(expected_status) || !output.contains(expected_output) {
            return Err(format!("{kind:?}: {status}: {output}"));
        }
        testbed.completed.lock().unwrap().push(self.name);
        match killing {
            Some(outcome) if outcome.status != 0 => Err(format!("{outcome:?}")),
            _ => Ok(()),
        }
    }
}

fn read_in_background(mut pipe: impl Read + Send + 'static) -> JoinHandle<String> {
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        pipe.read_to_end(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    })
}
