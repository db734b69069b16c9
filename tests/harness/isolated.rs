//! A network of a test's own, in which it can have any address and any name.

use std::process::Command;

use nix::sched::{CloneFlags, unshare};

use super::RunExt;

/// Runs `test`, and all that it starts, with no way out. The machine has 10.9.0.1 and fd09::1 besides loopback,
/// `hosts` is its `/etc/hosts`, and its name server is on 127.0.0.1.
pub fn isolated(hosts: &str, test: impl FnOnce() + Send) {
    let folder = tempfile::tempdir().unwrap();
    let setup = r#"ip link set lo up; ip address add 10.9.0.1 dev lo; ip address add fd09::1 dev lo
        mount --make-rprivate /; printf '127.0.0.1 localhost\n%s\n' "$0" >hosts; echo nameserver 127.0.0.1 >resolv.conf
        chmod 644 *; mount --bind hosts /etc/hosts; mount --bind resolv.conf /etc/resolv.conf"#;
    // Namespaces belong to a thread.
    let run = || {
        unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS).unwrap();
        Command::new("sh").args(["-ec", setup, hosts]).current_dir(&folder).run().ok();
        test();
    };
    std::thread::scope(|scope| scope.spawn(run).join().unwrap());
}
