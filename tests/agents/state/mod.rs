//! An agent's state is never worse than it would be with no sandbox. Unless a test names the agent, a shell plays it.

mod allow_list;
mod conflicts;
mod locks;
mod protection;
mod random_writes;
mod recovery;
mod saving;

use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::time::{ClockId, clock_gettime};
use serde_json::Value;

use crate::harness::{Outcome, RunExt, World, wait_until};

pub const CLAUDE: [&str; 2] = ["--profile", "claude"];
const LOGIN: &str = "../.claude/.credentials.json";
const SETTINGS: &str = "../.claude/settings.json";
/// A plain file that Claude Code's profile shares.
const PLAIN: &str = "../.claude/stats-cache.json";
const HISTORY: &str = "../.claude/history.jsonl";

pub fn as_claude(world: &World, script: &str) -> Outcome {
    world.sandbox(&CLAUDE, script).run()
}

pub fn json_at(world: &World, path: &str) -> Value {
    serde_json::from_str(&world.read(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
}

/// A script that saves as the agents do: by a rename beside the file, or beside what it links to.
fn save(path: &str, content: &Value) -> String {
    format!("f=$(cd ~/project && readlink -f {path}) && echo '{content}' >$f.tmp && mv $f.tmp $f")
}

/// Waits until a file that is written gets a later modification time than every file written so far. File times come
/// from the kernel's coarse clock, which advances in steps of up to 10 ms.
fn wait_for_next_file_time() {
    let now = clock_gettime(ClockId::Realtime);
    wait_until("the coarse clock has advanced", || clock_gettime(ClockId::RealtimeCoarse) > now);
}

/// The content of the file that a note names after `words`.
fn kept_after(outcome: &Outcome, words: &str) -> String {
    let path = outcome.stderr.lines().find_map(|line| Some(line.split_once(words)?.1));
    std::fs::read_to_string(path.unwrap_or_else(|| panic!("wanted {words:?}: {outcome:#?}"))).unwrap()
}

/// A file system of 4 MiB over a folder, in the mount namespace of `isolated`.
struct SmallDisk(PathBuf);

impl SmallDisk {
    fn at(world: &World, folder: &Path) -> Self {
        world.command("mkdir").args(["-p", "-m", "700"]).arg(&world.state).arg(folder).run().ok();
        let options = format!("size=4m,mode=700,uid={0},gid={0}", world.user.id());
        Command::new("mount").args(["-t", "tmpfs", "-o", &options, "tmpfs"]).arg(folder).run().ok();
        Self(folder.to_owned())
    }

    /// Takes all the free space, until the file is dropped. The file has no name.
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
