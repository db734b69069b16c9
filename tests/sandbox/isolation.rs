//! Ways around the sandbox that must stay closed. Each has a control that shows the way is real.

use crate::harness::{CANARY, RunExt, User, World};

#[test]
fn a_denied_file_cannot_be_reached_by_another_name() {
    for world in World::each() {
        world.write("sub/key", CANARY);
        for (index, key) in ["$HOME/.netrc", "$PWD/sub/key"].into_iter().enumerate() {
            for way in [
                format!("ln -sf {key} soft; cat soft"),
                format!("ln {key} hard{index}; cat hard{index}; rm hard{index}"),
                format!("cat /dev/shm/../..{key}"),
                format!("cat /proc/self/root{key} || cat /proc/1/root{key}"),
                format!("exec 7</; cat /proc/self/fd/7{key}"),
            ] {
                world.sandbox(&["--deny", "sub/key"], &way).run().refused();
                assert_eq!(world.outside(&way).ok(), CANARY, "{way}");
            }
        }
    }
}

#[test]
fn no_descriptor_leaks_in_but_the_standard_three() {
    for world in World::each() {
        let list = "sh -c 'ls /proc/$$/fd; :' 7<~/.netrc 8<~";
        assert!(world.outside(list).ok().contains("\n7\n8"));
        assert_eq!(world.outside(&format!("airlock run {list}")).ok(), "0\n1\n2");
        world.inside("ls /proc/1/fd/0/ || readlink /proc/1/fd/3 || cat /proc/1/environ").refused();
        world.outside("airlock run cat /dev/stdin/.netrc <~").exits(125, "it is a folder");
    }
}

#[test]
fn a_stream_cannot_be_reopened_with_more_rights() {
    for world in World::each() {
        world.outside("git init -q; echo text >~/notes").ok();
        for (attempt, redirect) in [
            ("echo >>/dev/stdin", "<~/notes"),
            ("echo >>/proc/self/fd/0", "<.git/config"),
            ("chmod 600 /proc/self/fd/0", "<~/notes"),
            ("head -c 1 /proc/self/fd/2", "2>>~/.netrc"),
        ] {
            world.outside(&format!("airlock run sh -c '{attempt}' {redirect}")).refused();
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
fn root_cannot_touch_the_kernel_or_the_disks() {
    let world = World::new(User::Root);
    for test in [
        "-w /proc/sys/kernel/core_pattern",
        "-w /sys/kernel",
        "-w /etc/passwd",
        "-n \"$(find /dev -type b)\"",
    ] {
        world.inside(&format!("test {test}")).refused();
        world.outside(&format!("test {test}")).ok();
    }
    world.outside("mknod null c 1 3; echo >null").ok();
    world.inside("echo >null").refused();
    world.inside("chmod 666 /dev/null").refused();
}

const LISTEN: &str = "import socket, sys
held = [socket.socket(socket.AF_UNIX) for _ in sys.argv[1:]]
for each, name in zip(held, sys.argv[1:]): each.bind(name.replace('@', '\\0')); each.listen()
print('ready', flush=True); sys.stdin.read()";
const DIAL: &str =
    "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1].replace('@', '\\0'))";

#[test]
fn host_sockets_are_out_of_reach_unless_a_rule_names_them() {
    for world in World::each() {
        let root = world.root.display();
        let paths = [&world.root, &world.home, &world.workspace]
            .map(|folder| format!("{}/agent.sock", folder.display()));
        let names: Vec<String> = paths.iter().cloned().chain([format!("@{root}")]).collect();
        let mut host = world.command("python3").args(["-c", LISTEN]).args(&names).background();
        assert_eq!(host.line(), "ready");
        let dial = |flags: &[&str], name: &str| {
            world.airlock(&["run"]).args(flags).args(["python3", "-c", DIAL, name]).run()
        };
        // The second is a kernel whose Landlock knows nothing of sockets.
        for landlock in [u32::MAX, 2] {
            world.pretend_landlock(landlock);
            for name in &names {
                world.command("python3").args(["-c", DIAL, name]).run().ok();
                dial(&[], name).refused();
            }
            paths.iter().for_each(|path| _ = dial(&["--allow-write", path], path).ok());
            dial(&["--allow-write", "~"], world.state.join("control.sock").to_str().unwrap()).refused();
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
        let pid = host.line();
        for reach in
            [format!("kill -0 {pid}"), format!("cat /proc/{pid}/environ"), "echo >../../fifo".to_owned()]
        {
            world.inside(&reach).refused();
            world.outside(&reach).ok();
        }
        assert_eq!(world.inside("kill -KILL 1 || :; kill -STOP 1 || :; echo alive").ok(), "alive");
    }
}

#[test]
fn a_device_or_named_pipe_given_as_a_stream_cannot_be_changed() {
    let world = World::new(User::Root);
    world.outside("mknod -m 666 ~/null c 1 3; mkfifo -m 666 ~/fifo").ok();
    for (name, open) in [("null", "true"), ("fifo", "exec 7<>~/fifo")] {
        // Were the stream the machine's own /dev/null, this mode would change nothing there.
        let before = world.outside(&format!("chmod 600 ~/{name}; stat -c %a ~/{name}"));
        world.outside(&format!("{open}; airlock run chmod 666 /dev/stdin <~/{name}")).refused();
        assert_eq!(world.outside(&format!("stat -c %a ~/{name}")).ok(), before.ok());
        assert_eq!(
            world.outside(&format!("{open}; chmod 666 /dev/stdin <~/{name}; stat -c %a ~/{name}")).ok(),
            "666"
        );
    }
}
