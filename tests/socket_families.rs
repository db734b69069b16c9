//! Socket families are an allow-list on every Linux backend.

use crate::harness::{RunExt, World};

#[test]
fn only_listed_socket_families_pass_on_any_backend() {
    let below = |count| String::from_iter((0..count).map(|number| format!(" {number}")));
    let (families, netlink) = (below(64), below(32));
    for world in World::each() {
        world.write("probe.c", include_str!("fixtures/socket_families.c"));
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
