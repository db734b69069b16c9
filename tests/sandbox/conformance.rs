//! Runs the suite in `tests/conformance/` on each backend.

use std::path::Path;

use crate::harness::{User, World};

/// The table that the suite prints.
fn conformance(world: &World, backends: &[&str]) -> String {
    conformance_under(world, "", backends)
}

fn conformance_under(world: &World, wrapper: &str, backends: &[&str]) -> String {
    world.copy_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/conformance"), "suite");
    world
        .outside(&format!(
            "{wrapper} /usr/bin/python3 -B ../../suite/suite.py ../../bin/airlock {}",
            backends.join(" ")
        ))
        .ok()
        .to_owned()
}

#[test]
fn each_case_holds_or_is_a_declared_gap_as_the_manual_says() {
    let table = conformance(&World::new(User::Unprivileged), &["namespaces", "bwrap", "landlock"]);
    assert!(include_str!("../../docs/platforms.md").contains(&table), "{table}");
}

#[test]
fn so_it_is_for_root() {
    assert!(
        conformance(&World::new(User::Root), &["namespaces", "bwrap", "landlock"])
            .contains("| holds | holds | holds |")
    );
}

#[test]
fn so_it_is_with_the_first_version_of_landlock() {
    let world = World::new(User::Unprivileged);
    world.limit_landlock_version(1);
    let table = conformance(&world, &["bwrap", "landlock"]);
    assert!(["gap: renames", "gap: signals"].iter().all(|gap| table.contains(gap)), "{table}");
    world.inside("true").exits_with(125, "no-landlock");
}

/// As where a security module keeps Airlock out of bubblewrap's namespaces.
#[test]
fn so_it_is_when_bubblewrap_cannot_be_joined() {
    let world = World::new(User::Unprivileged);
    let strace = "strace -f -qq -o /dev/null --seccomp-bpf -e trace=setns -e inject=setns:error=EPERM";
    let table = conformance_under(&world, strace, &["bwrap"]);
    assert!(["gap: proxy-only", "gap: unguarded"].iter().all(|gap| table.contains(gap)), "{table}");
}
