//! Compares launch time and memory with other sandboxes for agents. `benches/run` installs those sandboxes.

use std::process::Command;

use crate::harness::fixture::Fixture;
use crate::harness::idle_sandboxes::IdleSandboxes;
use crate::harness::process::time_ms;
use crate::harness::sampling::{Figures, after_pause, alternating_medians};
use crate::harness::table::{Row, Table};

/// Another sandbox program.
struct Peer {
    label: &'static str,
    launcher: &'static str,
    /// The arguments that come before the sandboxed program's name.
    args: &'static [&'static str],
}

const PEERS: [Peer; 3] = [
    Peer { label: "Codex's sandbox", launcher: "codex", args: &["sandbox", "--"] },
    Peer { label: "nono", launcher: "nono", args: &["run", "--silent", "--allow-cwd", "--block-net", "--"] },
    Peer { label: "sandbox-runtime", launcher: "srt", args: &[] },
];

impl Peer {
    /// Returns a command that runs `program` in this peer's sandbox.
    fn command(&self, fixture: &Fixture, program: &str) -> Command {
        let mut command = fixture.peer(self.launcher);
        command.args(self.args).arg(program);
        command
    }
}

pub fn run(fixture: &Fixture, table: &mut Table) {
    let daemon_pid = fixture.restart_daemon();
    let airlock_mib = mib_per_sandbox_at_10(Some(daemon_pid), &mut fixture.session("cat"));
    for peer in &PEERS {
        table.print(Row::new("Launch time", peer.label, compare_launches(fixture, peer), "ms"));

        let peer_mib = mib_per_sandbox_at_10(None, &mut peer.command(fixture, "cat"));
        let memory = Figures { airlock: airlock_mib, baseline: peer_mib };
        table.print(Row::new("Memory per session, 10 sessions", peer.label, memory, "MiB"));
    }
}

fn compare_launches(fixture: &Fixture, peer: &Peer) -> Figures {
    let mut airlock_launcher = fixture.session("true");
    let mut peer_launcher = peer.command(fixture, "true");
    alternating_medians(
        41,
        || after_pause(|| time_ms(&mut airlock_launcher)),
        || after_pause(|| time_ms(&mut peer_launcher)),
    )
}

fn mib_per_sandbox_at_10(daemon_pid: Option<u32>, launcher: &mut Command) -> f64 {
    let mut sandboxes = IdleSandboxes::new(daemon_pid);
    sandboxes.grow_to(10, launcher);
    sandboxes.mib_per_sandbox()
}
