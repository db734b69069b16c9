//! A home folder that is in use: the private layer, secrets that are hidden by their kind, and root's files.

mod layer;
mod new_secrets;
mod root_files;
mod secrets;
mod settings;

use crate::harness::{Background, CANARY, RunExt, World, wait_until};

const KEY: &str =
    r#""-----BEGIN OPENSSH PRIVATE KEY-----\n$C $(seq -s '' 60)\n-----END OPENSSH PRIVATE KEY-----""#;

/// Runs `script` on the host, in the home folder. `$C` is the canary, and `put FILE TEXT` writes a file.
fn on_host(world: &World, script: &str) {
    let put = r#"put() { mkdir -p "$(dirname "$1")"; printf '%b\n' "$2" >"$1"; }"#;
    world.outside(&format!("C={CANARY}; {put}; cd; {script}")).ok();
}

/// Waits until `script` prints `expected` in a running session.
#[track_caller]
fn wait_for(shell: &mut Background, script: &str, expected: &str) {
    let mut last = None;
    wait_until(&format!("`{script}` prints {expected:?}"), || {
        let printed = shell.eval(script);
        if last.replace(printed.clone()).as_ref() != Some(&printed) {
            eprintln!("`{script}` printed {printed:?}");
        }
        printed == expected
    });
}

/// Every file that a session can read in the home folder and that contains the canary.
fn leaks(world: &World, flags: &[&str]) -> String {
    world.sandbox(flags, &format!("cd; grep -rsl {CANARY} . | sort")).run().ok().to_owned()
}
