//! The settings of other sandboxes.

use serde_json::json;

use crate::harness::{NOT_FOUND, User, World};

/// Runs `airlock init ARGS`. Returns the items of the policy's lists, and the settings that were not carried over.
fn import(world: &World, args: &str) -> (Vec<String>, Vec<String>) {
    let outcome = world.outside(&format!("airlock init {args}"));
    outcome.exits_with(0, "imported ");
    let policy = world.read("airlock.yaml");
    assert!(!policy.contains(world.root.to_str().unwrap()), "{policy}");
    let items = policy.lines().filter_map(|line| line.trim_start().strip_prefix("- ")?.split("  ").next());
    let omitted = outcome
        .stderr
        .lines()
        .filter_map(|line| line.split("not carried over from ").nth(1)?.split(": ").nth(1));
    let unquoted = |text: &str| text.replace('"', "");
    (items.map(unquoted).collect(), omitted.map(unquoted).collect())
}

#[test]
fn sandbox_runtimes_settings_are_imported_and_enforced() {
    let world = World::new(User::Unprivileged);
    let settings = json!({
        "network": {
            "allowedDomains": ["a.test", "*.b.test", "*.c.test", "d.test:443", "localhost:9000"],
            "deniedDomains": ["bad.c.test"], "allowUnixSockets": ["/run/docker.sock"], "allowAllUnixSockets": false,
        },
        "filesystem": {
            "denyRead": ["private", "**/*.key"], "denyWrite": ["config/"], "allowRead": ["~/.ssh"],
            "allowWrite": [".", "/tmp", "~", "~/.npm", world.home.join("scratch"), "file[0-9]"],
        },
        "ignoreViolations": {"*": ["/usr/bin"]},
    });
    world.write("../.srt-settings.json", &settings.to_string());
    let (items, omitted) = import(&world, "");
    assert_eq!(
        items,
        [
            "a.test",
            "*.b.test",
            "9000",
            "deny:./private",
            "deny:./**/*.key",
            "deny-write:./config",
            "rw:~/scratch"
        ]
    );
    assert_eq!(
        omitted,
        [
            "network.allowedDomains *.c.test",
            "network.allowedDomains d.test:443",
            "network.deniedDomains bad.c.test",
            "network.allowUnixSockets",
            "filesystem.allowRead ~/.ssh",
            "filesystem.allowWrite ~",
            "filesystem.allowWrite ~/.npm",
            "filesystem.allowWrite file[0-9]",
            "ignoreViolations.*",
        ]
    );
    world.outside("mkdir private ~/scratch; touch private/x; airlock trust --yes").ok();
    world.inside("touch ~/scratch/x; cat private/x").fails_with(NOT_FOUND);
    assert!(world.home.join("scratch/x").exists());
}

#[test]
fn claude_codes_sandbox_and_the_rules_that_it_obeys_are_imported() {
    let world = World::new(User::Unprivileged);
    world.write(
        "../.claude/settings.json",
        r#"{"permissions": {"allow": ["WebFetch(domain:no-sandbox.test)"]}}"#,
    );
    let settings = json!({
        "env": {"KEY": "hunter2"},
        "sandbox": {
            "enabled": true, "excludedCommands": ["docker", "git"], "network": {"allowedDomains": ["a.test"]},
            "filesystem": {"allowWrite": ["//opt/build", "/srv/out"]},
        },
        "permissions": {
            "allow": ["WebFetch(domain:b.test)", "Bash(ls)"],
            "deny": ["Read(/secrets/**)", "Read(*.pem)", "Edit(~/notes)"],
        },
    });
    world.write(".claude/settings.json", &format!("\u{feff}{settings}\r\n"));
    let (items, omitted) = import(&world, "");
    assert_eq!(
        items,
        [
            "a.test",
            "b.test",
            "rw:/opt/build",
            "rw:/srv/out",
            "deny-write:~/notes",
            "deny:./secrets",
            "deny:./**/*.pem"
        ]
    );
    assert_eq!(omitted, ["sandbox.excludedCommands"]);
}

#[test]
fn fence_and_nono_settings_are_imported() {
    let world = World::new(User::Unprivileged);
    world.write(
        "fence.jsonc",
        r#"{ // with comments
            "extends": "code", "command": {"deny": ["git push"]}, "filesystem": {"defaultDenyRead": true},
            "network": {"allowedDomains": ["a.test", "x\n\u001b[2J: y"], "allowLocalOutboundPorts": [5432],},
        }"#,
    );
    let (items, omitted) = import(&world, "");
    assert_eq!(items, ["a.test", "5432"]);
    assert_eq!(omitted, ["extends code", "command.deny", r"network.allowedDomains x\n\u{1b}[2J"]);
    assert!(world.read("airlock.yaml").contains("\nbase: strict"));

    let profile = json!({
        "meta": {"name": "work"}, "workdir": {"access": "readwrite"}, "groups": {"include": ["node_runtime"]},
        "filesystem": {"read": ["$HOME/reference"], "allow": ["$OTHER/x"], "deny": ["$WORKDIR/data"]},
        "network": {"allow_domain": ["n.test", {"domain": "part.test", "endpoints": []}], "open_port": [11434]},
    });
    world.write("../.config/nono/profiles/work.json", &profile.to_string());
    world.write("../.config/nono/profiles/broken.json", "{");
    world.outside("rm airlock.yaml; airlock init").exits_with(0, "you have several nono profiles");
    world
        .outside("rm airlock.yaml; airlock init --from ~/.config/nono/profiles/broken.json")
        .exits_with(1, "not a JSON object");
    let (items, omitted) = import(&world, "--from ~/.config/nono/profiles/work.json");
    assert_eq!(items, ["n.test", "11434", "ro:~/reference", "deny:./data"]);
    assert_eq!(omitted, ["groups.include", "filesystem.allow $OTHER/x", "network.allow_domain part.test"]);
}

#[test]
fn paths_are_judged_by_where_they_lead_and_an_exception_is_kept() {
    let world = World::new(User::Unprivileged);
    let settings = json!({"filesystem": {
        "allowWrite": ["../docs/", "~/code/../.ssh", "~/code/..", "./src"],
        "denyRead": ["./data"], "allowRead": ["./data/public"],
    }});
    world.write(".srt-settings.json", &settings.to_string());
    let (items, omitted) = import(&world, "");
    assert_eq!(items, ["rw:../docs", "deny:./data", "ro:./data/public"]);
    assert_eq!(
        omitted,
        ["~/code/../.ssh", "~/code/..", "./src"].map(|path| format!("filesystem.allowWrite {path}"))
    );
    world
        .outside("mkdir -p ../docs data/public; echo text | tee data/public/a data/b; airlock trust --yes")
        .ok();
    assert_eq!(world.inside("touch ../docs/x; cat data/public/a data/b || true").ok(), "text");
}
