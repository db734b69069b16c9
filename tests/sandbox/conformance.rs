//! Runs the suite in `tests/conformance/` on each backend. Tests that change only a backend's abilities pass
//! `--no-control`, because their runs with no sandbox would repeat those of the other tests.

use std::path::Path;

use crate::harness::{LONG_TIMEOUT, RunExt, User, World, read_repository_file};

/// Runs the suite with `arguments`, under the command `wrapper` if it is not empty. Returns the table of results.
fn run_suite(world: &World, wrapper: &str, arguments: &str) -> String {
    world.copy_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/conformance"), "suite");
    let script = format!("{wrapper} /usr/bin/python3 -B ../../suite/suite.py ../../bin/airlock {arguments}");
    world.command("sh").args(["-ec", &script]).run_with_timeout(LONG_TIMEOUT).ok().to_owned()
}

#[test]
fn each_conformance_case_holds_or_is_a_gap_that_the_manual_lists() {
    let table = run_suite(&World::new(User::Unprivileged), "", "namespaces bwrap landlock");
    assert!(read_repository_file("docs/platforms.md").contains(&table), "{table}");
}

#[test]
fn the_conformance_suite_passes_for_root() {
    let table = run_suite(&World::new(User::Root), "", "namespaces bwrap landlock");
    assert!(table.contains("| holds | holds | holds |"), "{table}");
}

#[test]
fn the_conformance_suite_passes_with_landlock_version_1() {
    let world = World::new(User::Unprivileged);
    world.limit_landlock_version(1);
    let table = run_suite(&world, "", "bwrap landlock --no-control");
    assert!(["gap: renames", "gap: signals"].iter().all(|gap| table.contains(gap)), "{table}");
    world.inside("true").exits_with(125, "no-landlock");
}

/// Simulates a security module that stops Airlock from joining bubblewrap's namespaces.
#[test]
fn the_conformance_suite_passes_when_bubblewraps_namespaces_cannot_be_joined() {
    let world = World::new(User::Unprivileged);
    let strace = "strace -f -qq -o /dev/null --seccomp-bpf -e trace=setns -e inject=setns:error=EPERM";
    let table = run_suite(&world, strace, "bwrap --no-control");
    assert!(["gap: proxy-only", "gap: unguarded"].iter().all(|gap| table.contains(gap)), "{table}");
}
