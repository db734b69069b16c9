//! What an agent's state costs: memory with a large settings file, and the calls that its locks make wait.

use std::path::Path;

use serde_json::{Map, json};

use crate::idle::{Crowd, afresh};
use crate::timer::milliseconds;
use crate::{Bench, Target, medians, report, succeed};

const SESSIONS: usize = 30;
/// Changes a key that reaches the host and one that is remembered, and waits.
const SESSION: &str = r#"sed -i "s/\"seen\": *1/&,\"$AIRLOCK_SESSION\":1/; 1s/^{/{\"$AIRLOCK_SESSION\":1,/" ~/.claude/.claude.json; exec cat"#;

/// Of 4 MB, in many small values.
fn write_settings(path: &Path) {
    let prompts = Vec::from_iter((0..40).map(|_| json!({"display": "x".repeat(64), "pastedContents": {}})));
    let projects =
        Map::from_iter((0..1000).map(|index| (format!("/p/{index}"), json!({"history": prompts}))));
    std::fs::write(path, json!({"tipsHistory": {"seen": 1}, "projects": projects}).to_string()).unwrap();
    assert!(path.metadata().unwrap().len() > 3_900_000);
}

pub fn compare(bench: &Bench) -> bool {
    let in_session = |profile: &str, script: &str| {
        let mut launcher = bench.airlock();
        launcher.args(["run", "--profile", profile, "--", "sh", "-ec", script]);
        launcher
    };
    let folders = "mkdir $(seq -f d%g 5000); rmdir d*";
    let [mut with_locks, mut without] = ["claude", "none"].map(|profile| in_session(profile, folders));
    let calls = medians(21, || milliseconds(&mut with_locks), || milliseconds(&mut without));

    let settings = bench.home.path().join(".claude.json");
    write_settings(&settings);
    let (daemon, mut crowd) = (afresh(bench).0, Crowd::default());
    crowd.grow_to(SESSIONS, &mut in_session("claude", SESSION));
    let saved = || {
        let settings: serde_json::Value = serde_json::from_slice(&std::fs::read(&settings).unwrap()).unwrap();
        settings["tipsHistory"].as_object().unwrap().len() - 1
    };
    while saved() < SESSIONS {
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    // It has saved the last of them once it lets go of the folder.
    succeed(bench.command("flock").arg(bench.home.path().join(".claude")).args(["sleep", "1"]));
    let memory = [crowd.mebibytes_each(daemon), 3.0];
    let met = [
        report(
            "memory an agent's session with 4 MB of settings, beside the amount asked for",
            "MiB",
            memory,
            Target::AtMost(1.0),
        ),
        report(
            "a session that makes and removes 5,000 folders, with Claude Code's locks beside none",
            "ms",
            calls,
            Target::None,
        ),
    ];
    !met.contains(&false)
}
