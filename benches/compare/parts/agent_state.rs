//! Measures two costs of an agent's state: the memory for a large settings file, and the delay that shared locks add to
//! creating and removing directories.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::{Map, Value, json};

use crate::harness::fixture::Fixture;
use crate::harness::idle_sandboxes::IdleSandboxes;
use crate::harness::process::{run_checked, time_ms};
use crate::harness::sampling::{Figures, alternating_medians};
use crate::harness::table::{Row, Table};

const SESSIONS: usize = 30;
const MEMORY_GOAL_MIB: f64 = 3.0;

/// Adds two keys to the settings and then waits for input. Airlock writes the key in `tipsHistory` back to the host's
/// file, and remembers the top-level key for later sessions.
const EDIT_SETTINGS_SCRIPT: &str = r#"
    sed -i "s/\"seen\": *1/&,\"$AIRLOCK_SESSION\":1/; 1s/^{/{\"$AIRLOCK_SESSION\":1,/" ~/.claude/.claude.json
    exec cat"#;

pub fn run(fixture: &Fixture, table: &mut Table) {
    let times = compare_lock_overhead(fixture);
    let memory = Figures { airlock: mib_per_session_with_large_settings(fixture), baseline: MEMORY_GOAL_MIB };

    let label = "Memory per session, agent with 4 MB of settings";
    table.print(Row::new(label, "A fixed goal", memory, "MiB").ratio_at_most(1.0));
    let label = "Time to create and remove 5,000 directories, with Claude Code's shared locks";
    table.print(Row::new(label, "A session with no profile", times, "ms"));
}

fn compare_lock_overhead(fixture: &Fixture) -> Figures {
    let script = "mkdir $(seq -f d%g 5000); rmdir d*";
    let mut with_locks = session_with_profile(fixture, "claude", script);
    let mut without_locks = session_with_profile(fixture, "none", script);
    alternating_medians(21, || time_ms(&mut with_locks), || time_ms(&mut without_locks))
}

fn mib_per_session_with_large_settings(fixture: &Fixture) -> f64 {
    let settings_path = fixture.home().join(".claude.json");
    write_large_settings(&settings_path);
    let mut sessions = IdleSandboxes::new(Some(fixture.restart_daemon()));
    sessions.grow_to(SESSIONS, &mut session_with_profile(fixture, "claude", EDIT_SETTINGS_SCRIPT));

    while count_saved_edits(&settings_path) < SESSIONS {
        std::thread::sleep(Duration::from_millis(100));
    }
    // Airlock has finished saving the last edit once it releases its lock on this directory.
    run_checked(fixture.command("flock").arg(fixture.home().join(".claude")).args(["sleep", "1"]));
    sessions.mib_per_sandbox()
}

fn session_with_profile(fixture: &Fixture, profile: &str, script: &str) -> Command {
    let mut launcher = fixture.airlock();
    launcher.args(["run", "--profile", profile, "--", "sh", "-ec", script]);
    launcher
}

/// Writes a 4 MB settings file that consists of many small values.
fn write_large_settings(path: &Path) {
    let prompts = vec![json!({"display": "x".repeat(64), "pastedContents": {}}); 40];
    let mut projects = Map::new();
    for index in 0..1000 {
        projects.insert(format!("/p/{index}"), json!({"history": prompts}));
    }
    fs::write(path, json!({"tipsHistory": {"seen": 1}, "projects": projects}).to_string()).unwrap();
    assert!(path.metadata().unwrap().len() > 3_900_000);
}

/// Counts the sessions whose edit has reached the host's settings file.
fn count_saved_edits(settings_path: &Path) -> usize {
    let settings: Value = serde_json::from_slice(&fs::read(settings_path).unwrap()).unwrap();
    // One key, `seen`, was in the file from the start.
    settings["tipsHistory"].as_object().unwrap().len() - 1
}
