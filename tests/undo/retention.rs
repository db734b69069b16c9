//! The policy's `undo` key, expiry, `airlock clean`, and the stored format.

use crate::harness::{RunExt, User, World, wait_until};

#[test]
fn a_project_needs_approval_to_turn_the_journal_off_or_to_shorten_it() {
    let world = World::new(User::Unprivileged);
    for (policy, grant) in [
        ("undo: false", "nothing can be undone"),
        ("undo: {keep: 1h}", "keep its journal for only 1h"),
        ("undo: {max_size: 1k}", "older journals removed beyond 1024 bytes"),
    ] {
        world.write("airlock.yaml", policy);
        world.inside("true").exits_with(125, grant);
    }
    world.write("airlock.yaml", "undo: {keep: 30d, max_size: 10GB}");
    world.inside("touch recorded").ok();
    assert_eq!(world.changes(&[]), ["added recorded"]);
    world.trusted_policy("undo: false");
    world.inside("touch unrecorded").ok();
    world.undo("").exits_with(1, "its policy has `undo: false`");
    world.write("airlock.yaml", "undo: {kept: 1h}");
    world.inside("true").exits_with(125, "did you mean \"keep\"");
}

#[test]
fn journals_expire_by_age_and_by_size_but_the_newest_and_the_running_stay() {
    let world = World::new(User::Unprivileged);
    world.user_policy("undo: {keep: 2d, max_size: 1500k}");
    let run = |name: &str, script: &str| world.sandbox(&["--name", name], script).run().ok().to_owned();
    let has_expired =
        |name: &str| world.outside(&format!("airlock diff {name}")).stderr.contains("has expired");
    let mut running = world.shell(&["--name", "running"]);
    running.eval("touch running; airlock checkpoint");
    run("old", "touch old");
    world
        .outside("touch -d '3 days ago' ~/.airlock/journals/*/log; for n in 1 2 3; do seq 100000 >$n; done")
        .ok();
    run("first", "rm 1");
    wait_until("the old journal has expired", || has_expired("old"));
    run("second", "rm 2");
    run("third", "rm 3");
    wait_until("the first journal has expired", || has_expired("first"));
    assert!(!has_expired("second"));
    world.outside("seq 500000 >4").ok();
    run("fourth", "rm 4");
    wait_until("the third journal has expired", || has_expired("third"));
    assert_eq!(world.changes(&["fourth"]), ["deleted 4"]);
    assert_eq!(world.changes(&["running"]), ["added running"]);
}

#[test]
fn clean_says_what_it_frees_and_spares_running_sessions_and_held_changes() {
    for world in World::each() {
        world.outside("seq 200000 >large; mkdir ../other; cd ../other; airlock run touch file").ok();
        world.inside("rm large; echo {} >.mcp.json").ok();
        let mut running = world.shell(&[]);
        running.eval("touch running");
        let clean = |flags: &str| {
            world.outside(&format!("airlock clean {flags}")).ok().lines().next().unwrap().to_owned()
        };
        assert_eq!(clean(""), "freed 0 bytes in 0 journals");
        assert_eq!(clean("--history --dry-run"), "would free 1.2 MiB in 1 journal");
        assert_eq!(world.journals().len(), 3);
        assert_eq!(clean("--history"), "freed 1.2 MiB in 1 journal");
        assert!(clean("--all").ends_with("KiB in 1 journal"));
        assert_eq!(world.changes(&[]), ["added running"]);
        assert_eq!(world.held(), ["added .mcp.json"]);
    }
}

#[test]
fn a_journal_of_a_newer_version_is_refused_and_kept() {
    let world = World::new(User::Unprivileged);
    world.inside("touch file").ok();
    world.outside(r#"sed -i 's/"version":1/"version":2/' ~/.airlock/journals/*/meta.json"#).ok();
    world.undo("").exits_with(1, "was written by a newer Airlock");
    world.outside("touch -d '1 year ago' ~/.airlock/journals/*/log; airlock clean").ok();
    assert_eq!(world.journals().len(), 1);
}
