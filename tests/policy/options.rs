//! The policy keys `ssh_agent`, `shell`, `trace` and `env`, and errors in a policy.

use serde_json::Value;

use crate::harness::{NOT_FOUND, RunExt, User, World};

#[test]
fn ssh_agent_exposes_the_agent_but_not_the_key_files() {
    for world in World::each() {
        let run = |flag: &str, script: &str| {
            let inner = format!("ssh-add -q ~/.ssh/key; airlock run {flag} sh -ec '{script}'");
            world.command("ssh-agent").args(["sh", "-ec", &inner]).run()
        };
        world.outside("ssh-keygen -qt ed25519 -N '' -C planted -f ~/.ssh/key").ok();
        run("--env SSH_AUTH_SOCK", "ssh-add -l").fails_with(&format!("connecting to agent: {NOT_FOUND}"));
        assert!(run("--ssh-agent", "ssh-add -l").ok().contains("planted"));
        world.user_policy("ssh_agent: true");
        assert!(run("", "ssh-add -l").ok().contains("planted"));
        run("", "cat ~/.ssh/key").fails_with(NOT_FOUND);
        world.inside("true").exits_with(125, "airlock.yaml:1: the session is to use your ssh-agent");
    }
}

#[test]
fn shell_is_the_command_when_none_is_given_and_trace_logs_each_step() {
    let world = World::new(User::Unprivileged);
    world.inside("true").ok();
    assert_eq!(world.events("setup.step"), Vec::<Value>::new());
    world.user_policy("shell: sh\ntrace: true");
    assert_eq!(world.outside("echo 'echo ${AIRLOCK_SESSION:+inside}' | airlock run").ok(), "inside");
    let steps: Vec<Value> = world.events("setup.step").iter().map(|event| event["step"].clone()).collect();
    assert!(
        steps.contains(&"mount /tmp: the sandbox's own".into())
            && steps.last() == Some(&"start the command".into()),
        "{steps:?}"
    );
}

#[test]
fn only_allowed_variables_pass() {
    let world = World::new(User::Unprivileged);
    let names = |flags: &[&str]| {
        let env = [("AWS_REGION", "x"), ("OTHER", "x"), ("LC_TIME", "C"), ("SSH_AUTH_SOCK", "x")];
        let listed = world.sandbox(flags, "env").envs(env).run();
        env.map(|(name, _)| listed.ok().lines().any(|line| line.starts_with(name)))
    };
    assert_eq!(names(&[]), [false, false, true, false]);
    assert_eq!(names(&["--policy", &world.policy("env: [AWS_*]")]), [true, false, true, false]);
    assert_eq!(names(&["--env", "*"]), [true; 4]);
}

#[test]
fn a_policy_that_cannot_be_fully_enforced_runs_nothing() {
    let world = World::new(User::Unprivileged);
    for (yaml, problem) in [
        ("fs: [deyn:~/x]", "policy.yaml:1: unknown rule \"deyn:\"; did you mean \"deny:\"?"),
        ("\naudit: maybe", "policy.yaml:2: unknown value"),
        ("tools: {t: {network: {publish: 1}}}", "not a tool's"),
        ("fs: [deny:/proc/cpuinfo]", "cannot be restricted"),
        ("fs: [\"\\e[2J:x\"]", "unknown rule"),
    ] {
        let outcome = world.sandbox(&["--policy", &world.policy(yaml)], "touch ran").run();
        outcome.exits_with(125, problem);
        assert!(!outcome.stderr.contains('\u{1b}') && !world.workspace.join("ran").exists());
    }
    world.sandbox(&["--policy", "absent.yaml"], "true").run().exits_with(125, "absent.yaml: cannot read");
    world.sandbox(&["--policy", &world.policy("")], "touch ran").run().ok();
}
