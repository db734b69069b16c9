//! The tokio workers serve every session, so they never make a file system call, which could block.

use std::fs;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{HttpServer, McpClient, RunExt, User, World, wait_until};

const POLICY: &str = "audit: true
accept_gaps: true
resources: {max_pids: 200}
secrets: {TOKEN: {env: TOKEN}, KEY: {file: ~/.netrc}}
tools:
  tool:
    command: [sh, -c]
    env: {T: {secret: TOKEN}, K: {secret: KEY}, STATE: '{tool_state}'}
";
/// Calls that take a path, and calls on a descriptor that can reach its file system.
const TRACED: &str = "trace=%file,%fstat,%statfs,read,write,pread64,pwrite64,\
    readv,writev,getdents64,fsync,fdatasync,ftruncate,flock";

/// The calls in a trace that use a path outside `/proc` and `/dev`, except for calls that read only cached attributes.
fn file_calls(trace: &str) -> Vec<&str> {
    let names_file = |line: &&str| {
        // Skip the path that `readlink` returns, which is not accessed, and `/`, which is the daemon's working
        // directory.
        let arguments = if line.starts_with("readlink(") { line.split(',').next().unwrap() } else { line };
        let mut paths =
            arguments.split(['"', '<']).filter(|part| part.starts_with('/') && !part.starts_with("/>"));
        paths.any(|path| !["/proc/", "/dev/", "/ptmx>"].iter().any(|prefix| path.starts_with(prefix)))
    };
    trace.lines().filter(|line| !line.contains("AT_STATX_DONT_SYNC")).filter(names_file).collect()
}

/// Makes the daemon do each kind of work that involves files.
fn exercise(world: &World) {
    let server = HttpServer::replying("hello");
    for backend in ["namespaces", "landlock"] {
        let mut shell = world.shell(&["--name", "s", "--sandbox", backend, "--local-port", &server.port]);
        assert_eq!(shell.eval("tool 'echo $T'"), "[REDACTED:TOKEN]");
        assert_eq!(shell.eval(&format!("curl -sS localhost:{}", server.port)), "hello");
        if backend == "namespaces" {
            world.outside("mkdir new").ok();
            world.save_canary("project/new/.env");
            shell.wait_until_hidden("new/.env");
        }
        world
            .outside("airlock session reload s; airlock session deny s a.test; airlock session revoke --here")
            .ok();
        shell.wait().exits_with(125, "revoked");
    }
    world
        .outside(
            "airlock session wait $(airlock run -d echo recorded); airlock wing reload; airlock wing status",
        )
        .ok();
    let mut client = McpClient::connect(world, &[]);
    client.call("airlock_capabilities", json!({}));
    client.call("terminal_start", json!({"command": ["cat"], "name": "t"}));
    client.call("terminal_stop", json!({"session": "t"}));
    for (index, role) in ["AuditSink", "Spawner", "PathWatcher"].into_iter().enumerate() {
        world.airlock(&["daemon", "panic", role]).run().ok();
        wait_until("the restart is recorded", || world.events("actor.restart").len() > index);
    }
}

#[test]
fn no_tokio_worker_makes_a_file_system_call() {
    let world = World::new(User::Root);
    world.user_policy(POLICY);
    world.outside("airlock wing start --local-only").ok();
    let daemon = world.daemon_pid();
    let traces = world.root.join("traces");
    fs::create_dir(&traces).unwrap();
    let is_worker =
        |thread: &Path| fs::read_to_string(thread.join("comm")).is_ok_and(|name| name == "airlock-worker\n");
    let mut workers = Vec::new();
    wait_until("each worker has its name", || {
        let threads =
            fs::read_dir(format!("/proc/{daemon}/task")).unwrap().map(|thread| thread.unwrap().path());
        workers = threads.filter(|thread| is_worker(thread)).collect();
        workers.len() == std::thread::available_parallelism().unwrap().get().clamp(2, 8)
    });

    // strace follows new threads, and detaches from a process that executes another program.
    let mut strace = Command::new("strace");
    strace.args(["-ff", "-b", "execve", "-y", "-s", "0", "-e", TRACED, "-p", &daemon.to_string(), "-o"]);
    let mut strace = strace.arg(traces.join("thread")).background();
    let is_traced =
        |thread: &Path| !fs::read_to_string(thread.join("status")).unwrap().contains("TracerPid:\t0\n");
    wait_until("the workers are traced", || workers.iter().all(|worker| is_traced(worker)));
    exercise(&world);
    strace.signal(Signal::INT);
    strace.wait();

    let mut on_workers = String::new();
    let mut elsewhere = String::new();
    for file in fs::read_dir(&traces).unwrap().map(|file| file.unwrap().path()) {
        let is_from_worker = workers.iter().any(|worker| worker.file_name() == file.extension());
        *(if is_from_worker { &mut on_workers } else { &mut elsewhere }) +=
            &fs::read_to_string(file).unwrap();
    }
    assert!(on_workers.contains("ptmx>"), "{on_workers}");
    assert_eq!(file_calls(&on_workers), [""; 0]);
    let elsewhere = file_calls(&elsewhere).join("\n");
    for file in ["audit.log", "mcp-audit.log", ".cast", "tool-state", "new/.env", "wing.yaml", "daemon.log"] {
        assert!(elsewhere.contains(file), "no other thread used {file}");
    }
}
