//! The journal: `diff`, `undo`, `redo`, `checkpoint` and `clean`.

mod commands;
mod coverage;
mod held_files;
mod live_sessions;
mod other_writers;
mod random;
mod retention;
mod safety;

use std::fs;
use std::path::PathBuf;

use crate::harness::{Outcome, RunExt, World};

/// Makes a repository with two commits, an untracked file and an ignored one.
const REPOSITORY: &str = "git init -q; mkdir src; echo one >src/main.c; echo '*.log' >.gitignore
    git add .; git commit -qm one; echo two >>src/main.c; git commit -qam two
    echo draft >notes; echo old >build.log";

impl World {
    /// Every path in the workspace but git's objects, with its type, mode, number of names and contents.
    #[track_caller]
    pub fn tree(&self) -> String {
        let script = r"find . -path '*/.git/objects' -prune -o -type d -printf '%p %m\n' -o -printf '%p %y %m %n %l\n' \
            -type f -readable -exec cksum {} \; | sort";
        self.outside(script).ok().to_owned()
    }

    /// What `airlock diff` lists, each as `CHANGE PATH`.
    #[track_caller]
    pub fn changes(&self, args: &[&str]) -> Vec<String> {
        let describe = |change: &serde_json::Value| {
            format!("{} {}", change["change"].as_str().unwrap(), change["path"].as_str().unwrap())
        };
        self.json(&[&["diff"], args].concat()).as_array().unwrap().iter().map(describe).collect()
    }

    #[track_caller]
    fn undo(&self, args: &str) -> Outcome {
        self.outside(&format!("airlock undo --yes {args}"))
    }

    /// Runs `script` in a session, and checks that undo and redo go back and forth exactly.
    #[track_caller]
    fn assert_reversible(&self, flags: &[&str], script: &str) {
        let before = self.tree();
        self.sandbox(flags, script).run().ok();
        let after = self.tree();
        assert_ne!(before, after);
        self.undo("").ok();
        assert_eq!(self.tree(), before);
        self.outside("airlock redo --yes").ok();
        assert_eq!(self.tree(), after);
        self.undo("").ok();
        assert_eq!(self.tree(), before);
    }

    /// The folders of the journals.
    fn journals(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.state.join("journals")).into_iter().flatten();
        entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect()
    }
}
