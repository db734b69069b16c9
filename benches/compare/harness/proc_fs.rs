//! Reads a process's memory use, CPU time and children from `/proc`.

use std::fs;

/// Returns the proportional set size (PSS), in which each shared page is divided among the processes that map it.
pub fn pss_kib(pid: u32) -> f64 {
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))
        .expect("cannot read smaps_rollup: run the benchmark as root");
    parse_kib_field(&rollup, "Pss:")
}

/// Returns the highest resident set size that the process has reached.
pub fn peak_rss_kib(pid: u32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    parse_kib_field(&status, "VmHWM:")
}

/// Returns the total CPU time of the process's live threads.
pub fn cpu_time_ms(pid: u32) -> f64 {
    let mut total = 0.0;
    for schedstat in read_for_each_thread(pid, "schedstat") {
        let nanoseconds: f64 = schedstat.split(' ').next().unwrap().parse().unwrap();
        total += nanoseconds / 1e6;
    }
    total
}

pub fn children(pid: u32) -> Vec<u32> {
    let pids = read_for_each_thread(pid, "children").concat();
    pids.split_whitespace().map(|child| child.parse().unwrap()).collect()
}

pub fn command_name(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/comm")).unwrap().trim_end().to_owned()
}

/// Returns the number in a line such as `Pss:  1234 kB`.
fn parse_kib_field(text: &str, prefix: &str) -> f64 {
    let value = text.lines().find_map(|line| line.strip_prefix(prefix)).unwrap();
    value.trim_end_matches("kB").trim().parse().unwrap()
}

/// Reads `file_name` in each thread's directory. Skips any thread that exits in the meantime.
fn read_for_each_thread(pid: u32, file_name: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    threads.flatten().filter_map(|thread| fs::read_to_string(thread.path().join(file_name)).ok()).collect()
}
