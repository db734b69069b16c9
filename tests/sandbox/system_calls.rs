//! The seccomp filter: which system calls and socket families a sandbox may use.

use crate::harness::{RunExt, User, World};

#[test]
fn only_listed_socket_families_pass_on_any_backend() {
    let below = |count| String::from_iter((0..count).map(|number| format!(" {number}")));
    let families = below(64);
    let netlink = below(32);
    for world in World::each() {
        world.write("probe.c", include_str!("../fixtures/socket_families.c"));
        assert_eq!(
            world.outside("cc -o probe probe.c; ./probe").ok(),
            format!(
                "socket:{families}\nhigh bits:{families}\nsocketpair:{families}\nnetlink:{netlink}\n\
                 packet by inet: 1\nsmc by inet: 1\nalg unsupported: 0\ngetifaddrs: 1"
            )
        );
        for (backend, netlink) in [("namespaces", "0 4 15"), ("bwrap", "0 4 15"), ("landlock", "0")] {
            assert_eq!(
                world.sandbox(&["--sandbox", backend, "--accept-gaps"], "./probe").run().ok(),
                format!(
                    "socket: 1 2 10 16\nhigh bits: 1 2 10 16\nsocketpair: 1\nnetlink: {netlink}\n\
                     packet by inet: 0\nsmc by inet: 0\nalg unsupported: 1\ngetifaddrs: 1"
                ),
                "{backend}"
            );
        }
    }
}

#[test]
fn dangerous_system_calls_are_refused() {
    let mut outside = String::new();
    for user in [User::Root, User::Unprivileged] {
        let world = World::new(user);
        world.write("probe.c", include_str!("../fixtures/syscalls.c"));
        world.outside("cc -o probe probe.c").ok();
        // With no sandbox, root gets the kernel's own errors for these arguments, and never EPERM.
        if user == User::Root {
            outside = world.outside("./probe").stdout;
        }
        world.user_policy("debugging: false");
        let inside = world.inside("./probe");
        assert_eq!((inside.ok().lines().count(), outside.lines().count()), (26, 26));
        for (inside, outside) in inside.ok().lines().zip(outside.lines()) {
            assert!(inside.ends_with(" EPERM") || inside == "clone3 ENOSYS", "{inside}");
            assert_ne!(inside, outside);
        }
        world.user_policy("");
        let by_default = world.inside("./probe | grep -v EPERM | cut -d' ' -f1");
        assert_eq!(by_default.ok(), "ptrace\nprocess_vm_readv\nprocess_vm_writev\nclone3");
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_32_bit_system_call_does_not_bypass_the_filter() {
    let world = World::new(User::Unprivileged);
    world.write(
        "old.c",
        r#"int main(void) { long call = 20; __asm__ volatile("int $0x80" : "+a"(call)); return 0; }"#,
    );
    const KILLED_BY_SIGSYS: i32 = 128 + 31;
    // A kernel without 32-bit support sends SIGSEGV before the filter runs.
    let outside = world.outside("cc -o old old.c; ./old; exit").status;
    assert_eq!(world.inside("exec ./old").status, if outside == 0 { KILLED_BY_SIGSYS } else { outside });
}
