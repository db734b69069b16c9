//! The write broker, and held changes.

mod broker;
mod git_config;
mod held;
mod host_runs_nothing;
mod review;
mod transparency;
mod wildcards;

use crate::harness::World;

/// The backends that have a write broker, as flags for `airlock run`.
pub const BACKENDS: [[&str; 2]; 3] = [
    ["--sandbox=namespaces", "--accept-gaps"],
    ["--sandbox=bwrap", "--accept-gaps"],
    ["--sandbox=landlock", "--accept-gaps"],
];

impl World {
    /// The changes that wait for a review, each as `CHANGE PATH`.
    #[track_caller]
    pub fn held(&self) -> Vec<String> {
        let changes = self.json(&["review"]);
        let describe = |change: &serde_json::Value| {
            format!("{} {}", change["change"].as_str().unwrap(), change["path"].as_str().unwrap())
        };
        changes.as_array().unwrap().iter().map(describe).collect()
    }

    /// Compiles the C program `source` to `~/NAME`.
    pub fn compile(&self, name: &str, source: &str) {
        self.write(&format!("../{name}.c"), source);
        self.outside(&format!("cc -w -pthread -o ~/{name} ~/{name}.c")).ok();
    }
}
