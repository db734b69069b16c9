//! `airlock explain`, and that it tells the truth.

use std::cell::Cell;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::harness::{RunExt, SECRET, User, World};

fn find<'a>(list: &'a Value, field: &str, wanted: &str) -> &'a Value {
    let found =
        list.as_array().unwrap().iter().find(|entry| entry[field].as_str().unwrap().ends_with(wanted));
    found.unwrap_or_else(|| panic!("no {wanted} in {list}"))
}

#[test]
fn every_rule_is_shown_with_its_source_and_nothing_is_changed() {
    let world = World::new(User::Unprivileged);
    world.write(".env", "A=1");
    world.user_policy("env: CI");
    let policy = "fs: [deny:x]\nnetwork: [a.test]\nresources: {memory: 2 GiB}\nsecrets: {S: {env: TOKEN}}\ntools: {gh: {env: {T: {secret: S}}}}\naudit: true";
    world.write("airlock.yaml", policy);
    let explain = |json: &[&str]| {
        let mut command =
            world.airlock(&["explain", "claude", "--allow-write", "../y", "--env", "V=hunter2"]);
        command.args(json).env("WT_PROVIDER_BASE_URL", "https://model.test/v1").run()
    };
    let (outcome, text) = (explain(&["--json"]), explain(&[]));
    let all: Value = serde_json::from_str(outcome.ok()).unwrap();
    assert_eq!(
        [&all["backend"], &all["gaps"], &all["trust"], &all["resources"]["memory"]],
        [&json!("namespaces"), &json!([]), &json!("pending"), &json!(2u64 << 30)]
    );
    for (path, access, source) in [
        ("/project/x", "deny", "airlock.yaml:1"),
        ("/home/y", "rw", "--allow-write"),
        ("/.ssh", "deny", "built-in"),
        ("/.env", "deny", "built-in"),
    ] {
        let rule = find(&all["fs"], "path", path);
        assert_eq!([&rule["access"], &rule["source"]], [access, source]);
    }
    for (host, origin, source) in [
        ("a.test", "declared", "airlock.yaml:2"),
        ("claude.ai", "automatic", "built-in"),
        ("model.test", "derived", "$WT_PROVIDER_BASE_URL"),
    ] {
        let domain = find(&all["domains"], "host", host);
        assert_eq!([&domain["origin"], &domain["source"]], [origin, source]);
        assert!(
            text.ok().lines().any(|line| [host, origin, source].iter().all(|part| line.contains(part))),
            "{}",
            text.stdout
        );
    }
    assert!(find(&all["env"], "name", "CI")["source"].as_str().unwrap().ends_with(".airlock/airlock.yaml:1"));
    assert_eq!(find(&all["tools"], "name", "gh")["source"], "airlock.yaml:5");
    text.exits_with(0, "not approved yet");
    assert_eq!(find(&all["options"], "name", "audit")["value"], true);
    assert!(
        [&outcome.stdout, &text.stdout].iter().all(|out| !out.contains(SECRET) && !out.contains("hunter2"))
    );
    assert_eq!(
        world.outside("ls -A ~/.airlock; ls -d ~/.claude ~/.cache 2>/dev/null || :").ok(),
        "airlock.yaml"
    );
}

#[test]
fn a_question_about_a_host_names_the_deciding_rule() {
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
        let answer = world.json(&["explain", "claude", "--host", host]);
        assert_eq!([&answer["allowed"], &answer["source"]], [&json!(allowed), &json!(source)], "{host}");
    }
    assert_eq!(
        find(&world.json(&["explain", "claude"])["domains"], "host", "claude.ai")["origin"],
        "suppressed"
    );
    assert!(world.outside("airlock explain --host b.test").ok().starts_with("b.test: refused"));
    world.outside("airlock explain cluade").exits_with(1, "did you mean \"claude\"");
}

#[test]
fn a_question_about_a_path_knows_private_folders_and_the_agents_state() {
    let world = World::new(User::Unprivileged);
    for (path, access) in [
        ("/tmp/x", "private"),
        ("~/.cache/x", "rw"),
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
    assert!(world.outside("airlock explain --path ~/.ssh/id").ok().ends_with("/.ssh (built-in)"));
}

/// Counted from the folder that holds the home folder.
const TOPS: [&str; 4] = ["home/project", "home/data", "home/Documents", "srv"];
const ENTRIES: [&str; 12] =
    ["", "/f", "/a", "/a/f", "/a/.env", "/a/b", "/a/b/f", "/c", "/c/f", "/link", "/absent", "/absent/f"];

#[derive(Debug)]
struct Case {
    base: &'static str,
    /// The layer, the prefix and the path.
    rules: Vec<(usize, &'static str, String)>,
    /// For each top folder: where its link leads, and which of its folders is missing.
    trees: [(String, &'static str); 4],
}

fn case() -> impl Strategy<Value = Case> {
    let path = || (select(&TOPS[..]), select(&ENTRIES[..])).prop_map(|(top, entry)| format!("{top}{entry}"));
    let prefix = select(&["rw", "rw", "ro", "deny", "deny-write", "deny-rename"][..]);
    let rules = prop::collection::vec((0..3usize, prefix, path()), 3..14);
    let trees = prop::array::uniform4((path(), select(&["none", "a/b", "c"][..])));
    (select(&["default", "default", "strict", "none"][..]), rules, trees)
        .prop_map(|(base, rules, trees)| Case { base, rules, trees })
}

/// Builds the case's tree and policies, and returns the files to ask about.
fn arrange(world: &World, case: &Case) -> Vec<String> {
    let root = world.root.display();
    let trees = TOPS.iter().zip(&case.trees).map(|(top, (target, missing))| {
        format!(
            "mkdir -p {root}/{top}; cd {root}/{top}; rm -rf ./*; mkdir -p a/b c; printf host | tee f a/f a/.env a/b/f c/f
             rm -rf {missing}; ln -s {root}/{target} link"
        )
    });
    world.outside(&trees.collect::<Vec<_>>().join("\n")).ok();
    let layer = |wanted| {
        let rules = case.rules.iter().filter(|(layer, ..)| *layer == wanted);
        format!(
            "fs: {:?}\n",
            rules.map(|(_, prefix, path)| format!("{prefix}:{root}/{path}")).collect::<Vec<_>>()
        )
    };
    world.user_policy(&layer(0));
    world.write("../base.yaml", &format!("base: {}\n{}", case.base, layer(1)));
    world.policy(&format!("base: ~/base.yaml\n{}", layer(2)));
    let files = ["f", "a/f", "a/.env", "a/b/f", "c/f", "link", "link/f"];
    let paths = TOPS.iter().flat_map(|top| files.map(|file| world.root.join(top).join(file)));
    paths.filter(|path| path.is_file()).map(|path| path.display().to_string()).collect()
}

#[test]
fn what_explain_says_of_a_path_is_what_the_kernel_does() {
    // Each case runs `explain` about 25 times. `PROPTEST_CASES` sets the number of cases for each user.
    let cases = std::env::var("PROPTEST_CASES").map_or(10, |count| count.parse().unwrap());
    for (world, seed) in World::each().zip(1..) {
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
                // A policy that cannot be enforced is refused by both, in the same words.
                prop_assert_eq!(
                    (outcome.status, &outcome.stderr),
                    (125, &world.airlock(&["explain", "--policy", &policy]).run().stderr)
                );
                return Ok(());
            }
            launched.set(launched.get() + 1);
            for (file, done) in files.iter().zip(serde_json::from_str::<Vec<Value>>(&outcome.stdout).unwrap())
            {
                let said = world.json(&["explain", "--policy", &policy, "--path", file]);
                prop_assert_eq!(
                    done,
                    json!([said["readable"], said["writable"], said["movable"]]),
                    "{}: {}",
                    file,
                    said
                );
            }
            Ok(())
        });
        outcome.unwrap_or_else(|failure| panic!("{failure:?}"));
        assert!(launched.get() * 2 >= cases, "only {} cases were launched", launched.get());
    }
}
