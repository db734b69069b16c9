//! Known ways around a sandbox are closed. Each test has a control, which shows that the attempt works with no sandbox.

use crate::harness::{CANARY, DENIED, NOT_FOUND, READ_ONLY, RunExt, User, World};

#[test]
fn a_denied_file_cannot_be_reached_by_another_name() {
    for world in World::each() {
        world.write("sub/key", CANARY);
        for (key, cause) in [("$HOME/.netrc", NOT_FOUND), ("$PWD/sub/key", DENIED)] {
            for (script, cause) in [
                (format!("ln -sf {key} soft; cat soft"), cause),
                (format!("ln {key} hard; cat hard; rm hard"), cause),
                (format!("cat /dev/shm/../..{key}"), cause),
                (format!("cat /proc/self/root{key}"), cause),
                (format!("exec 7</; cat /proc/self/fd/7{key}"), cause),
            ] {
                world.sandbox(&["--deny", "sub/key"], &script).run().fails_with(cause);
                assert_eq!(world.outside(&script).ok(), CANARY, "{script}");
            }
            world.sandbox(&["--deny", "sub/key"], &format!("cat /proc/1/root{key}")).run().fails_with(DENIED);
        }
    }
}

#[test]
fn only_the_three_standard_descriptors_are_inherited() {
    for world in World::each() {
        let list = "sh -c 'ls /proc/$$/fd; :' 7<~/.netrc 8<~";
        assert!(world.outside(list).ok().contains("\n7\n8"));
        assert_eq!(world.outside(&format!("airlock run {list}")).ok(), "0\n1\n2");
        for script in ["ls /proc/1/fd/0/", "readlink -v /proc/1/fd/3", "cat /proc/1/environ"] {
            world.inside(script).fails_with(DENIED);
        }
        world.outside("airlock run cat /dev/stdin/.netrc <~").exits_with(125, "it is a folder");
    }
}

#[test]
fn a_stream_cannot_be_reopened_with_more_rights() {
    for world in World::each() {
        world.outside("echo text | tee fixed >~/notes").ok();
        for (attempt, redirect, cause) in [
            ("echo >>/dev/stdin", "<~/notes", READ_ONLY),
            ("echo >>/proc/self/fd/0", "<fixed", READ_ONLY),
            ("chmod 600 /proc/self/fd/0", "<~/notes", READ_ONLY),
            ("exec 3>&1; head -c 1 /proc/self/fd/3 >&2", ">>~/.netrc", DENIED),
        ] {
            let policy = world.policy("fs: [deny-write:fixed]");
            world
                .outside(&format!("airlock run --policy {policy} sh -c '{attempt}' {redirect}"))
                .fails_with(cause);
            world.outside(&format!("sh -c '{attempt}' {redirect}")).ok();
        }
    }
}

#[test]
fn nothing_inside_has_a_capability_or_can_gain_one() {
    for world in World::each() {
        for process in ["1", "self"] {
            let status = world.inside(&format!(
                "grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/{process}/status | cut -f2 | uniq"
            ));
            assert_eq!(status.ok(), "0000000000000000\n1\n2");
        }
        for namespace in ["user", "mnt", "pid", "net", "ipc"] {
            let which = format!("readlink /proc/self/ns/{namespace}");
            assert_ne!(world.inside(&which).ok(), world.outside(&which).ok());
        }
    }
}

#[test]
fn root_cannot_write_kernel_settings_or_devices() {
    let world = World::new(User::Root);
    for test in [
        "-w /proc/sys/kernel/core_pattern",
        "-w /sys/kernel",
        "-w /etc/passwd",
        "-n \"$(find /dev -type b)\"",
    ] {
        world.inside(&format!("test {test}")).finds_nothing();
        world.outside(&format!("test {test}")).ok();
    }
    world.outside("mknod null c 1 3; echo >null").ok();
    world.inside("echo >null").fails_with(DENIED);
    world.inside("chmod 666 /dev/null").fails_with(READ_ONLY);
}

const LISTEN: &str = "import socket, sys
held = [socket.socket(socket.AF_UNIX) for _ in sys.argv[1:]]
for each, name in zip(held, sys.argv[1:]): each.bind(name.replace('@', '\\0')); each.listen()
print('ready', flush=True); sys.stdin.read()";
const CONNECT: &str =
    "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1].replace('@', '\\0'))";

#[test]
fn host_sockets_are_out_of_reach_unless_a_rule_names_them() {
    for world in World::each() {
        let root = world.root.display();
        let paths = [&world.root, &world.home, &world.workspace]
            .map(|folder| format!("{}/agent.sock", folder.display()));
        let names: Vec<String> = paths.iter().cloned().chain([format!("@{root}")]).collect();
        let mut host = world.command("python3").args(["-c", LISTEN]).args(&names).background();
        assert_eq!(host.read_line(), "ready");
        let connect = |flags: &[&str], name: &str| {
            world.airlock(&["run"]).args(flags).args(["python3", "-c", CONNECT, name]).run()
        };
        for max_landlock_version in [u32::MAX, 2] {
            world.limit_landlock_version(max_landlock_version);
            // Landlock 9 or later denies the connection, except that a socket seen through the home
            // folder's overlay has no listener. With an older version, Airlock hides the sockets. The abstract socket's
            // name does not exist inside the sandbox.
            let refused = "Connection refused";
            let causes = if world.json(&["doctor"])["landlock"].as_u64().unwrap() >= 9 {
                [DENIED, refused, DENIED, refused]
            } else {
                [NOT_FOUND, NOT_FOUND, DENIED, refused]
            };
            for (name, cause) in names.iter().zip(causes) {
                world.command("python3").args(["-c", CONNECT, name]).run().ok();
                connect(&[], name).fails_with(cause);
            }
            for path in &paths {
                connect(&["--allow-write", path], path).ok();
            }
            connect(&["--allow-write", "~"], world.state.join("control.sock").to_str().unwrap())
                .fails_with(NOT_FOUND);
        }
    }
}

#[test]
fn host_processes_and_named_pipes_are_out_of_reach() {
    for world in World::each() {
        let mut host = world
            .command("sh")
            .args(["-c", "mkfifo ../../fifo; exec 3<>../../fifo; echo $$; read x"])
            .background();
        let pid = host.read_line();
        for (script, cause) in [
            (format!("kill -0 {pid}"), "No such process"),
            (format!("cat /proc/{pid}/environ"), NOT_FOUND),
            ("echo >../../fifo".to_owned(), DENIED),
        ] {
            world.inside(&script).fails_with(cause);
            world.outside(&script).ok();
        }
        assert_eq!(world.inside("kill -KILL 1 || :; kill -STOP 1 || :; echo alive").ok(), "alive");
    }
}

#[test]
fn a_device_or_named_pipe_given_as_a_stream_cannot_be_changed() {
    let world = World::new(User::Root);
    world.outside("mknod -m 666 ~/null c 1 3; mkfifo -m 666 ~/fifo").ok();
    for (name, open) in [("null", "true"), ("fifo", "exec 7<>~/fifo")] {
        // The mode tried below is that of /dev/null, so it would do no harm if the stream were the real device.
        let before = world.outside(&format!("chmod 600 ~/{name}; stat -c %a ~/{name}"));
        world.outside(&format!("{open}; airlock run chmod 666 /dev/stdin <~/{name}")).fails_with(READ_ONLY);
        assert_eq!(world.outside(&format!("stat -c %a ~/{name}")).ok(), before.ok());
        assert_eq!(
            world.outside(&format!("{open}; chmod 666 /dev/stdin <~/{name}; stat -c %a ~/{name}")).ok(),
            "666"
        );
    }
}

#[test]
fn the_mode_of_an_output_file_cannot_be_changed() {
    for world in World::each() {
        let chmod = "python3 -c 'import os; os.fchmod(1, 0o777)'";
        world.outside(&format!("airlock run -- {chmod} >~/out")).fails_with(READ_ONLY);
        assert_eq!(
            world.outside(&format!("airlock run -- {chmod} >out; stat -c %a ~/out out | xargs")).ok(),
            "644 777"
        );
    }
}
