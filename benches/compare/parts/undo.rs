//! Measures what the journal costs a session, and how long an undo takes.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use super::writes::{UNPACK, write_packages};
use crate::harness::fixture::Fixture;
use crate::harness::proc_fs;
use crate::harness::process::time_ms;
use crate::harness::sampling::{Figures, after_pause, alternating_medians};
use crate::harness::table::{Row, Table};

const NO_JOURNAL: &str = "`undo: false`";
const NONO: &str = "nono with `--rollback`";
const EDIT_ALL: &str = "find source -type f | xargs sed -i s/value/changed/";

pub fn run(fixture: &Fixture, table: &mut Table) {
    write_packages(fixture);
    fixture.run_script("tar cf ~/all.tar -C ~ source");
    compare_work(fixture, table);
    compare_undo(fixture, table);
}

/// The measurements with large workspaces and with many changes.
pub fn run_at_scale(fixture: &Fixture, table: &mut Table) {
    compare_launches(table);
    compare_memory(fixture, table);
}

/// A session that runs `script`, with or without a journal.
fn session(fixture: &Fixture, has_journal: bool, script: &str) -> Command {
    let policy = fixture.home().join(format!("undo-{has_journal}.yaml"));
    std::fs::write(&policy, format!("undo: {has_journal}")).unwrap();
    let mut command = fixture.airlock();
    command.args(["run", "--policy"]).arg(policy).args(["--", "sh", "-ec", script]);
    command
}

fn nono(fixture: &Fixture, script: &str) -> Command {
    let mut command = fixture.peer("nono");
    command.args(["run", "--silent", "--allow", ".", "--block-net", "--rollback", "--no-rollback-prompt"]);
    command.args(["--", "sh", "-ec", script]);
    command
}

/// Times two commands. `prepare` runs, untimed, before each sample.
fn compare(rounds: usize, prepare: impl Fn(), mut airlock: Command, mut baseline: Command) -> Figures {
    let sample = |command: &mut Command| {
        prepare();
        after_pause(|| time_ms(command))
    };
    alternating_medians(rounds, || sample(&mut airlock), || sample(&mut baseline))
}

fn compare_work(fixture: &Fixture, table: &mut Table) {
    let unpack = format!("{UNPACK} .");
    let clear = || fixture.run_script("rm -rf source; sync");
    let times = compare(15, clear, session(fixture, true, &unpack), session(fixture, false, &unpack));
    table.print(Row::new("Time of a session that unpacks 10,000 files", NO_JOURNAL, times, "ms"));

    let reset = || fixture.run_script(&format!("rm -rf source; {unpack}; sync"));
    let label = "Time of a session that edits 10,000 files";
    let times = compare(9, reset, session(fixture, true, EDIT_ALL), session(fixture, false, EDIT_ALL));
    table.print(Row::new(label, NO_JOURNAL, times, "ms"));
    let times = compare(5, reset, session(fixture, true, EDIT_ALL), nono(fixture, EDIT_ALL));
    table.print(Row::new(label, NONO, times, "ms"));
    reset();
}

fn compare_undo(fixture: &Fixture, table: &mut Table) {
    fixture.run_script("git add .; git -c user.name=B -c user.email=b@example.test commit -qm files");
    let sample = |mut edit: Command, restore: &mut Command| {
        time_ms(&mut edit);
        fixture.run_script("sync");
        let time = time_ms(restore);
        fixture.run_script("test -z \"$(git status --porcelain)\"");
        time
    };
    let (mut undo, mut checkout) = (fixture.airlock(), fixture.command("git"));
    undo.args(["undo", "--yes"]);
    checkout.args(["checkout", "-q", "--", "."]);
    let times = alternating_medians(
        9,
        || sample(session(fixture, true, EDIT_ALL), &mut undo),
        || sample(session(fixture, false, EDIT_ALL), &mut checkout),
    );
    table.print(
        Row::new("Time to undo edits of 10,000 files", "`git checkout`", times, "ms").ratio_at_most(2.0),
    );
}

fn compare_launches(table: &mut Table) {
    let fixture = &Fixture::new();
    let script = "echo >>0/0/0/0.c";
    // nono refuses to start with more than 300,000 files and folders.
    fixture.write_files(100_000);
    fixture.run_script("sync");
    let times = compare(3, || {}, session(fixture, true, script), nono(fixture, script));
    table.print(Row::new("Time of a session that edits one of 100,000 files", NONO, times, "ms"));

    fixture.write_files(300_000);
    fixture.run_script("sync; sleep 2");
    let times = compare(101, || {}, session(fixture, true, "true"), session(fixture, false, "true"));
    table
        .print(Row::new("Launch time, 300,000 workspace files", NO_JOURNAL, times, "ms").ratio_at_most(1.05));

    let label = "Time of a session that edits one of 300,000 files";
    let times = compare(101, || {}, session(fixture, true, script), session(fixture, false, script));
    table.print(Row::new(label, NO_JOURNAL, times, "ms"));
}

/// Each round creates 5,000 files with new names, and removes them again.
fn compare_memory(fixture: &Fixture, table: &mut Table) {
    let script = "while read round; do seq -f $round-%g 5000 | xargs touch; rm $round-*; echo done; done";
    let daemon = fixture.daemon_pid();
    let mut launcher =
        session(fixture, true, script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(launcher.stdout.take().unwrap()).lines();
    let mut peak_mib_after = |rounds: std::ops::Range<usize>| {
        for round in rounds {
            writeln!(launcher.stdin.as_ref().unwrap(), "{round}").unwrap();
            assert_eq!(lines.next().unwrap().unwrap(), "done");
        }
        let mut helpers_children = proc_fs::children(daemon).into_iter().flat_map(proc_fs::children);
        let broker = helpers_children.find(|pid| proc_fs::command_name(*pid) == "airlock-init").unwrap();
        [daemon, broker].map(|pid| proc_fs::peak_rss_kib(pid) / 1024.0)
    };
    let (early, late) = (peak_mib_after(0..1), peak_mib_after(1..100));
    assert!(launcher.wait().unwrap().success());
    for (index, process) in ["daemon", "write broker"].into_iter().enumerate() {
        let (label, memory) = (
            format!("Peak {process} memory after 1,000,000 changes"),
            Figures { airlock: late[index], baseline: early[index] },
        );
        table.print(Row::new(&label, "Airlock after 10,000 changes", memory, "MiB").ratio_at_most(1.25));
    }
}
