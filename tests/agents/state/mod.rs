//! An agent's state (its login, settings and history) is as safe with a sandbox as it would be without.

mod allow_list;
mod conflicts;
mod locks;
mod protection;
mod random_writes;
mod recovery;
mod saving;
mod settings_secrets;

use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::time::{ClockId, clock_gettime};
use serde_json::Value;

use crate::harness::{Outcome, RunExt, World, wait_until};

pub const CLAUDE: [&str; 2] = ["--profile", "claude"];
const LOGIN: &str = "../.claude/.credentials.json";
const SETTINGS: &str = "../.claude/settings.json";
/// A file that Claude Code's profile lists under `shared`.
const SHARED_FILE: &str = "../.claude/stats-cache.json";
const HISTORY: &str = "../.claude/history.jsonl";

pub fn as_claude(world: &World, script: &str) -> Outcome {
    world.sandbox(&CLAUDE, script).run()
}

pub fn json_at(world: &World, path: &str) -> Value {
    serde_json::from_str(&world.read(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
}

/// A script that saves a file as the agents do: it follows any symlink, writes a temporary file and renames it.
fn save(path: &str, content: &Value) -> String {
    format!("f=$(cd ~/project && readlink -f {path}) && echo '{content}' >$f.tmp && mv $f.tmp $f")
}

/// Waits until a file that is written gets a later modification time than every file written so far. File times come
/// from the kernel's coarse clock, which advances in steps of up to 10 ms.
fn wait_for_next_file_time() {
    let now = clock_gettime(ClockId::Realtime);
    wait_until("the coarse clock has advanced", || clock_gettime(ClockId::RealtimeCoarse) > now);
}

/// Reads the file whose path follows `prefix` in one of Airlock's messages.
fn read_file_named_after(outcome: &Outcome, prefix: &str) -> String {
    let path = outcome.stderr.lines().find_map(|line| Some(line.split_once(prefix)?.1));
    std::fs::read_to_string(path.unwrap_or_else(|| panic!("expected {prefix:?}: {outcome:#?}"))).unwrap()
}

/// A 4 MiB file system, mounted on a folder. Use it inside `isolated`, which keeps the mount private.
struct SmallDisk(PathBuf);

impl SmallDisk {
    fn at(world: &World, folder: &Path) -> Self {
        world.command("mkdir").args(["-p", "-m", "700"]).arg(&world.state).arg(folder).run().ok();
        let options = format!("size=4m,mode=700,uid={0},gid={0}", world.user.id());
        Command::new("mount").args(["-t", "tmpfs", "-o", &options, "tmpfs"]).arg(folder).run().ok();
        Self(folder.to_owned())
    }

    /// Fills the file system with an unnamed file. Dropping the file frees the space.
    fn fill(&self) -> std::fs::File {
        let mut filler = tempfile::tempfile_in(&self.0).unwrap();
        let error = std::io::copy(&mut std::io::repeat(0), &mut filler).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
        filler
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(&self.0).run().ok();
    }
}
