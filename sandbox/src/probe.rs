//! Runs a probe of this machine in a process of its own.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use airlock_base::Context;
use serde::de::DeserializeOwned;

use crate::launch::{SetupError, SetupErrorKind};
use crate::platform::this_process;

/// The argument that makes the program try one thing, and print how that went. What to try follows, and then the newest
/// version of Landlock to use.
pub const PROBE_ARGUMENT: &str = "__probe";

/// Runs a trial in a process of its own.
pub fn probe<T: DeserializeOwned>(what: &str, newest_landlock: u32) -> Result<T, SetupError> {
    let mut trial = Command::new(this_process::program().context("find this program")?);
    trial
        .arg0("airlock")
        .args([PROBE_ARGUMENT, what, &newest_landlock.to_string()])
        .env_clear()
        .stdin(Stdio::null());
    let trial = trial.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().context("start a trial")?;
    let (process, ran) = (trial.id(), trial.wait_with_output().context("wait for a trial")?);
    if !ran.status.success() {
        remove_folders_of(process);
    }
    let cause = format!("{} {}", ran.status, String::from_utf8_lossy(&ran.stderr).trim());
    let failed = |_| SetupError { kind: SetupErrorKind::Busy, ..SetupError::new("finish a trial", cause) };
    serde_json::from_slice(&ran.stdout).map_err(failed)?
}

/// A trial that is killed cannot do that itself.
fn remove_folders_of(trial: u32) {
    let (prefix, user) = (crate::process::probe::folder_prefix(trial), rustix::process::geteuid().as_raw());
    let entries = std::fs::read_dir("/tmp").into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix))
        .filter(|entry| entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == user))
        .for_each(|entry| airlock_base::folder::remove(&entry.path()));
}
