//! Finding processes and reading their state, through `/proc`.

use std::fs;
use std::path::{Path, PathBuf};

/// The `/proc` folders of the threads of a process. The list is empty if the process has ended.
fn threads(pid: u32) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(format!("/proc/{pid}/task")) else { return Vec::new() };
    entries.flatten().map(|entry| entry.path()).collect()
}

/// Reads `/proc/PID/NAME`. Returns `None` if the process has ended.
fn read_process_file(pid: u32, name: &str) -> Option<String> {
    let bytes = fs::read(format!("/proc/{pid}/{name}")).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// All descendants of a process: its children first, then their children, and so on.
pub fn descendants(ancestor: u32) -> Vec<u32> {
    let mut found = vec![ancestor];
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        for thread in threads(parent) {
            let children = fs::read_to_string(thread.join("children")).unwrap_or_default();
            found.extend(children.split_whitespace().map(|pid| pid.parse::<u32>().unwrap()));
        }
        next += 1;
    }
    found.split_off(1)
}

/// Whether a process is gone or is a zombie.
pub fn has_exited(pid: u32) -> bool {
    fs::read_link(format!("/proc/{pid}/exe")).is_err()
}

/// Whether every thread of a process is waiting in a system call.
pub fn is_blocked(pid: u32) -> bool {
    all_threads_have_state(pid, 'S')
}

/// Whether a signal has stopped every thread of a process.
pub fn is_stopped(pid: u32) -> bool {
    all_threads_have_state(pid, 'T') && !has_exited(pid)
}

fn all_threads_have_state(pid: u32, state: char) -> bool {
    let line = format!("State:\t{state}");
    let has_state = |thread: &PathBuf| {
        fs::read_to_string(thread.join("status")).is_ok_and(|status| status.contains(&line))
    };
    threads(pid).iter().all(has_state)
}

/// The processes that have `folder` as their working directory or as a mount, with their command lines.
///
/// A sandbox's PID 1 is left out if it has no children, because it is then a spare or about to exit.
pub fn processes_in(folder: &Path) -> Vec<(u32, String)> {
    let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
    let pids = names.filter_map(|name| name.to_str()?.parse().ok());
    pids.filter_map(|pid| Some((pid, command_line_if_in(folder, pid)?))).collect()
}

fn command_line_if_in(folder: &Path, pid: u32) -> Option<String> {
    let is_in_folder = fs::read_link(format!("/proc/{pid}/cwd")).ok()? == folder
        || read_process_file(pid, "mountinfo")?.contains(&format!(" {} ", folder.display()));
    if !is_in_folder {
        return None;
    }
    let is_pid_1 = matches!(read_process_file(pid, "comm")?.trim_end(), "airlock-spare" | "airlock-init");
    if is_pid_1 && descendants(pid).is_empty() {
        return None;
    }
    let command_line = read_process_file(pid, "cmdline")?.replace('\0', " ");
    // A process that has exited since the checks above has an empty command line.
    (!has_exited(pid)).then_some(command_line)
}

/// Whether a `sleep 1000` is running in `folder`. Tests start that command to see whether a session is alive.
pub fn is_sleep_running(folder: &Path) -> bool {
    processes_in(folder).iter().any(|(_, command_line)| command_line == "sleep 1000 ")
}
