//! A private network for one test, in which it can use any address, port and host name.

use std::process::Command;

use nix::sched::{CloneFlags, unshare};

use super::RunExt;

const SETUP: &str = r#"
    ip link set lo up; ip address add 10.9.0.1 dev lo; ip address add fd09::1 dev lo
    printf '127.0.0.1 localhost\n%s\n' "$0" >hosts; echo nameserver 127.0.0.1 >resolv.conf; chmod 644 *
    mount --make-rprivate /; mount --bind hosts /etc/hosts; mount --bind resolv.conf /etc/resolv.conf"#;

/// Runs `test`, and every process that it starts, in new network and mount namespaces that have no route to any other
/// network.
///
/// The addresses are loopback, 10.9.0.1 and fd09::1. `hosts` is added to `/etc/hosts`, and `/etc/resolv.conf` names
/// 127.0.0.1 as the name server.
pub fn isolated(hosts: &str, test: impl FnOnce() + Send) {
    let folder = tempfile::tempdir().unwrap();
    // Namespaces belong to a thread, so a new thread keeps them from other tests.
    let run = || {
        unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS).unwrap();
        Command::new("sh").args(["-ec", SETUP, hosts]).current_dir(&folder).run().ok();
        test();
    };
    std::thread::scope(|scope| scope.spawn(run).join().unwrap());
}
