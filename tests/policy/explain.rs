//! `airlock explain` describes the policy that a session would get.

use std::cell::Cell;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::harness::{RunExt, SECRET, User, World};

fn find<'a>(list: &'a Value, field: &str, expected: &str) -> &'a Value {
    let found =
        list.as_array().unwrap().iter().find(|entry| entry[field].as_str().unwrap().ends_with(expected));
    found.unwrap_or_else(|| panic!("no {expected} in {list}"))
}

#[test]
fn explain_shows_every_rule_with_its_source() {
    let world = World::new(User::Unprivileged);
    world.write(".env", "A=1");
    world.user_policy("env: CI");
    let policy = "fs: [deny:x]\nnetwork: [a.test]\nresources: {memory: 2 GiB}\nsecrets: {S: {env: TOKEN}}\n\
        tools: {gh: {env: {T: {secret: S}}}}\naudit: true";
    world.write("airlock.yaml", policy);
    let explain = |json: &[&str]| {
        let mut command =
            world.airlock(&["explain", "claude", "--allow-write", "../y", "--env", "V=hunter2"]);
        command.args(json).env("WT_PROVIDER_BASE_URL", "https://model.test/v1").run()
    };
    let outcome = explain(&["--json"]);
    let text = explain(&[]);
    let summary: Value = serde_json::from_str(outcome.ok()).unwrap();
    assert_eq!(
        [&summary["backend"], &summary["gaps"], &summary["trust"], &summary["resources"]["memory"]],
        [&json!("namespaces"), &json!([]), &json!("pending"), &json!(2u64 << 30)]
    );
    for (path, access, source) in [
        ("/project/x", "deny", "airlock.yaml:1"),
        ("/home/y", "rw", "--allow-write"),
        ("/.ssh", "deny", "built-in"),
        ("/.env", "deny", "built-in"),
    ] {
        let rule = find(&summary["fs"], "path", path);
        assert_eq!([&rule["access"], &rule["source"]], [access, source]);
    }
    for (host, origin, source) in [
        ("a.test", "declared", "airlock.yaml:2"),
        ("claude.ai", "automatic", "built-in"),
        ("model.test", "derived", "$WT_PROVIDER_BASE_URL"),
    ] {
        let domain = find(&summary["domains"], "host", host);
        assert_eq!([&domain["origin"], &domain["source"]], [origin, source]);
        assert!(
            text.ok().lines().any(|line| [host, origin, source].iter().all(|part| line.contains(part))),
            "{}",
            text.stdout
        );
    }
    assert!(
        find(&summary["env"], "name", "CI")["source"].as_str().unwrap().ends_with(".airlock/airlock.yaml:1")
    );
    assert_eq!(find(&summary["tools"], "name", "gh")["source"], "airlock.yaml:5");
    text.exits_with(0, "not approved yet");
    assert_eq!(find(&summary["options"], "name", "audit")["value"], true);
    assert!(
        [&outcome.stdout, &text.stdout].iter().all(|out| !out.contains(SECRET) && !out.contains("hunter2"))
    );
    assert_eq!(
        world.outside("ls -A ~/.airlock; ls -d ~/.claude ~/.cache 2>/dev/null || :").ok(),
        "airlock.yaml"
    );
}

#[test]
fn explain_host_names_the_deciding_rule() {
    let world = World::new(User::Unprivileged);
    world.write(
        "airlock.yaml",
        "network:\n  domains: ['*.a.test', localhost]\n  local_ports: 80\n  agent_domains: none",
    );
    for (host, allowed, source) in [
        ("X.Y.a.test.", true, "airlock.yaml:2"),
        ("https://x.a.test/path", true, "airlock.yaml:2"),
        ("a.test", false, "built-in"),
        ("localhost:80", true, "airlock.yaml:3"),
        ("localhost:81", false, "built-in"),
        ("api.anthropic.com", false, "airlock.yaml:4"),
    ] {
        let explanation = world.json(&["explain", "claude", "--host", host]);
        assert_eq!(
            [&explanation["allowed"], &explanation["source"]],
            [&json!(allowed), &json!(source)],
            "{host}"
        );
    }
    assert_eq!(
        find(&world.json(&["explain", "claude"])["domains"], "host", "claude.ai")["origin"],
        "suppressed"
    );
    assert!(world.outside("airlock explain --host b.test").ok().starts_with("b.test: refused"));
    world.outside("airlock explain cluade").exits_with(1, "did you mean \"claude\"");
}

#[test]
fn explain_path_covers_private_folders_and_the_agents_state() {
    let world = World::new(User::Unprivileged);
    for (path, access) in [
        ("/tmp/x", "private"),
        ("~/.cache/x", "layer"),
        ("~/.codex/auth.json", "deny"),
        ("~/.claude.json", "copy"),
        ("~/.claude/settings.json", "copy"),
        ("~/.claude/projects/x", "rw"),
        ("~/.claude/skills/x", "ro"),
        ("~/.claude/unknown", "copy"),
        ("~/.claude/shell-snapshots/x", "private"),
        ("~/.claude/CLAUDE.md", "private"),
    ] {
        assert_eq!(world.json(&["explain", "claude", "--path", path])["access"], access, "{path}");
    }
    let text = world.outside("airlock explain --deny . --path x --allow-read . --allow-read /");
    text.exits_with(1, "is hidden from the sandbox (--deny)");
    assert!(world.outside("airlock explain --path ~/.ssh/id").ok().contains("/.ssh (built-in)"));
}

/// Relative to the world's root.
const TOP_FOLDERS: [&str; 4] = ["home/project", "home/data", "home/Documents", "srv"];
const ENTRIES: [&str; 12] =
    ["", "/f", "/a", "/a/f", "/a/.env", "/a/b", "/a/b/f", "/c", "/c/f", "/link", "/absent", "/absent/f"];
const PATTERNS: [&str; 8] = ["/*", "/**", "/**/f", "/?/f", "/a/**/f", "/*/b", "/**/.e*", "/l*"];

#[derive(Debug)]
struct Case {
    base: &'static str,
    /// Each rule's policy layer, kind and path.
    rules: Vec<(usize, &'static str, String)>,
    /// For each top folder: the target of its symlink, and the subfolder to remove.
    trees: [(String, &'static str); 4],
}

fn case() -> impl Strategy<Value = Case> {
    let path =
        || (select(&TOP_FOLDERS[..]), select(&ENTRIES[..])).prop_map(|(top, entry)| format!("{top}{entry}"));
    let prefix = select(&["rw", "rw", "ro", "deny", "deny-write", "deny-rename", "hold"][..]);
    let pattern =
        (select(&TOP_FOLDERS[..]), select(&PATTERNS[..])).prop_map(|(top, entry)| format!("{top}{entry}"));
    let rules = prop::collection::vec((0..3usize, prefix, prop_oneof![2 => path(), 1 => pattern]), 3..14);
    let trees = prop::array::uniform4((path(), select(&["none", "a/b", "c"][..])));
    (select(&["default", "default", "strict", "none"][..]), rules, trees)
        .prop_map(|(base, rules, trees)| Case { base, rules, trees })
}

/// Builds the case's tree and policies, and returns the files to ask about.
fn arrange(world: &World, case: &Case) -> Vec<String> {
    let root = world.root.display();
    let trees = TOP_FOLDERS.iter().zip(&case.trees).map(|(top, (target, missing))| {
        format!(
            "mkdir -p {root}/{top}; cd {root}/{top}; rm -rf ./* ~/.airlock/held; mkdir -p a/b c; \
             printf host | tee f a/f a/.env a/b/f c/f c/.envrc
             rm -rf {missing}; ln -s {root}/{target} link"
        )
    });
    world.outside(&trees.collect::<Vec<_>>().join("\n")).ok();
    let layer = |index| {
        let rules = case.rules.iter().filter(|(layer, ..)| *layer == index);
        format!(
            "fs: {:?}\n",
            rules.map(|(_, prefix, path)| format!("{prefix}:{root}/{path}")).collect::<Vec<_>>()
        )
    };
    world.user_policy(&layer(0));
    world.write("../base.yaml", &format!("base: {}\n{}", case.base, layer(1)));
    world.policy(&format!("base: ~/base.yaml\n{}", layer(2)));
    let files = ["f", "a/f", "a/.env", "a/b/f", "c/f", "c/.envrc", "link", "link/f"];
    let paths = TOP_FOLDERS.iter().flat_map(|top| files.map(|file| world.root.join(top).join(file)));
    paths.filter(|path| path.is_file()).map(|path| path.display().to_string()).collect()
}

#[test]
fn explain_path_agrees_with_what_the_kernel_enforces() {
    // Each case runs `explain` about 25 times. `PROPTEST_CASES` sets the number of cases for each user.
    let cases = std::env::var("PROPTEST_CASES").map_or(10, |count| count.parse().unwrap());
    User::both_in_parallel(|user| {
        let (world, seed) = (World::new(user), if user == User::Root { 2 } else { 1 });
        let policy = world.policy("");
        let config = ProptestConfig {
            rng_seed: RngSeed::Fixed(seed),
            failure_persistence: None,
            max_shrink_iters: 150,
            ..ProptestConfig::with_cases(cases)
        };
        let launched = Cell::new(0);
        let outcome = TestRunner::new(config).run(&case(), |case| {
            let files = arrange(&world, &case);
            let probe = [
                "run",
                "--policy",
                &policy,
                "/usr/bin/python3",
                "-c",
                include_str!("../fixtures/probe_paths.py"),
            ];
            let outcome = world.airlock(&probe).args(&files).run();
            if outcome.status != 0 {
                // A policy that cannot be enforced gets the same error from `run` and `explain`.
                prop_assert_eq!(
                    (outcome.status, &outcome.stderr),
                    (125, &world.airlock(&["explain", "--policy", &policy]).run().stderr)
                );
                return Ok(());
            }
            launched.set(launched.get() + 1);
            for (file, observed) in
                files.iter().zip(serde_json::from_str::<Vec<Value>>(&outcome.stdout).unwrap())
            {
                let explanation = world.json(&["explain", "--policy", &policy, "--path", file]);
                // The file of a symlink may have been written under its own name.
                if explanation["path"] == **file {
                    let has_reached_host = std::fs::read_to_string(file).unwrap() != "host";
                    prop_assert_eq!(has_reached_host, explanation["access"] == "rw", "{}", explanation);
                }
                prop_assert_eq!(
                    observed,
                    json!([explanation["readable"], explanation["writable"], explanation["movable"]]),
                    "{}: {}",
                    file,
                    explanation
                );
            }
            Ok(())
        });
        outcome.unwrap_or_else(|failure| panic!("{failure:?}"));
        assert!(launched.get() * 2 >= cases, "only {} cases were launched", launched.get());
    });
}
