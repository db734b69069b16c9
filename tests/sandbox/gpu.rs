//! `gpu: true`, with stand-ins for the devices. Each is a node for `/dev/zero` in the test's own `/dev`.

use std::process::Command;

use crate::harness::{DENIED, NOT_FOUND, RunExt, User, World, isolated};

const COMPUTE: &str =
    "dri/renderD128 dxg kfd nvidia-caps/nvidia-cap21 nvidia-uvm nvidia-uvm-tools nvidia0 nvidia11 nvidiactl";
const OTHER: &str = "dri/card0 fb0 input/event0 nvidia-caps/nvidia-cap1 nvidia-modeset uinput";

/// Replaces `/dev` in this thread's mount namespace.
fn create_devices(names: &str) {
    let script = r#"new=$(mktemp -d); mount -t tmpfs -o mode=755 none $new; cd $new
        cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty /dev/ptmx /dev/fd /dev/std* .
        mkdir pts shm; mount --bind /dev/pts pts; mount --bind /dev/shm shm
        for name in $0; do mkdir -p "$(dirname $name)"; mknod -m 666 $name c 1 5; done
        cd /; mount --move $new /dev; rmdir $new"#;
    Command::new("sh").args(["-ec", script, names]).run().ok();
}

/// A script that prints those of `names` that it can open for reading and writing, and control as a driver does.
fn usable(names: &str) -> String {
    let program = "import errno, fcntl, os, sys
for name in sys.argv[1:]:
    try: fcntl.ioctl(os.open('/dev/' + name, os.O_RDWR), 0x4600)
    except OSError as error: error.errno == errno.ENOTTY and print(name, end=' ')";
    format!("/usr/bin/python3 -S -c \"{program}\" {names}")
}

#[test]
fn the_gpu_switch_opens_the_devices_for_computing_and_no_others() {
    isolated("", || {
        create_devices(&format!("{COMPUTE} {OTHER}"));
        let all = usable(&format!("{COMPUTE} {OTHER}"));
        for world in World::each() {
            world.user_policy("accept_gaps: true");
            assert_eq!(world.outside(&all).ok(), format!("{COMPUTE} {OTHER}"));
            for backend in ["namespaces", "bwrap", "landlock"] {
                assert_eq!(world.sandbox(&["--sandbox", backend], &all).run().ok(), "", "{backend}");
                assert_eq!(
                    world.sandbox(&["--sandbox", backend, "--gpu"], &all).run().ok(),
                    COMPUTE,
                    "{backend}"
                );
            }
            world.user_policy("gpu: true\nfs: ['deny:/dev/nvidia0']\ntools: {t: {command: [sh, -c]}}");
            assert_eq!(world.inside(&usable("nvidia0 nvidia11")).ok(), "nvidia11");
            world.inside("t 'head -c1 /dev/nvidia11'").fails_with(NOT_FOUND);
            let explained = world.outside("airlock explain");
            assert!(
                explained
                    .ok()
                    .lines()
                    .any(|line| line.contains("rw ") && line.contains("/dev/dri/renderD128"))
            );
            let devices = COMPUTE.split(' ').map(|name| format!("/dev/{name}")).collect::<Vec<_>>().join(" ");
            assert_eq!(world.json(&["doctor"])["gpu"]["reason"], devices);
        }
    });
}

#[test]
fn a_driver_can_name_its_threads_and_read_its_part_of_sys() {
    for world in World::each() {
        let allow_list = "fs: ['deny:/', 'ro:/usr', 'ro:/bin', 'ro:/lib', 'ro:/lib64']";
        world.user_policy(allow_list);
        world.inside("cat /sys/devices/system/cpu/online").fails_with(NOT_FOUND);
        world.user_policy(&format!("gpu: true\n{allow_list}"));
        let script = "printf cuda >/proc/self/task/$$/comm; cat /sys/devices/system/cpu/online >/dev/null";
        world.inside(script).ok();
        world.inside("ls /sys/kernel").fails_with(NOT_FOUND);
        let cause = if world.user == User::Root { crate::harness::READ_ONLY } else { DENIED };
        world.inside("echo 0 >/proc/self/oom_score_adj").fails_with(cause);
    }
}

#[test]
fn doctor_and_explain_say_why_a_gpu_will_not_work() {
    isolated("", || {
        let world = World::new(User::Unprivileged);
        let assert_problem = |problem: &str| {
            let report = &world.json(&["doctor"])["gpu"];
            assert!(
                report["available"] == false && report["reason"].as_str().unwrap().contains(problem),
                "{report}"
            );
            assert!(world.outside("airlock explain --gpu").ok().contains(problem));
        };
        create_devices("dri/card0");
        assert_problem("has no NVIDIA, AMD, render or WSL device");
        create_devices("nvidia0 nvidiactl");
        assert_problem("nvidia-modprobe -u");
        Command::new("chmod").args(["600", "/dev/nvidia0", "/dev/nvidiactl"]).run().ok();
        assert_problem("you may not open /dev/nvidia0");
    });
}
