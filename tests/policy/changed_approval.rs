//! What happens to an approval when the policy changes, or another commit is checked out.

use crate::harness::{User, World};

#[test]
fn a_new_approval_shows_only_what_has_changed() {
    let world = World::new(User::Unprivileged);
    world.trusted_policy("network: [kept.test, old.test]\ntools: {a: {network: [moved.test]}, b: {}}");
    world.write("airlock.yaml", "network: [kept.test, new.test]\ntools: {a: {}, b: {network: [moved.test]}}");
    let prompt = world.outside("airlock trust").stderr;
    let (added, removed) = prompt.split_once("It no longer lets a session:").unwrap();
    assert!(
        added.contains("has changed since you approved it") && added.contains("reach new.test"),
        "{prompt}"
    );
    assert!(added.contains("as the tool b") && added.contains("reach moved.test"), "{prompt}");
    assert!(removed.contains("reach old.test") && !prompt.contains("kept.test"), "{prompt}");
    world.inside("true").exits_with(125, "not approved");
}

#[test]
fn saving_a_grant_keeps_other_worktrees_approved_until_a_grant_is_withdrawn() {
    for world in World::each() {
        world.outside("git init -q").ok();
        world.trusted_policy("network: [a.test]\n");
        world.outside("git add .; git commit -qm policy; git worktree add -q ../second").ok();
        let in_second = || world.outside("cd ../second; airlock run true");
        let mut shell = world.shell(&[]);
        world.outside("airlock session allow b.test --save; airlock session allow c.test --save").ok();
        assert_eq!(shell.finish().stderr, "");
        in_second().ok();
        world.trusted_policy("network: [b.test]\n");
        in_second().exits_with(125, "not approved");
    }
}

#[test]
fn a_commit_from_before_the_policy_runs_under_the_approved_one() {
    for world in World::each() {
        world.outside("git init -q; echo text >private; git commit -q --allow-empty -m first").ok();
        world.trusted_policy("fs: [deny:private]\n");
        world.outside("git add airlock.yaml; git commit -qm policy; rm airlock.yaml").ok();
        world.inside("true").exits_with(125, "restore the file");
        world
            .outside(
                "echo 'fs: [ro:~/.aws]' >airlock.yaml; git commit -qam unapproved; git checkout -q HEAD~2",
            )
            .ok();
        let outcome = world.inside("cat private ~/.aws/credentials");
        outcome.fails_with("the version that you approved applies");
        assert_eq!(outcome.stdout, "");
        let mut shell = world.shell(&[]);
        world
            .outside("airlock session allow a.test --save")
            .exits_with(1, "this commit does not have the policy");
        shell.finish();
        world.outside("airlock trust --revoke").ok();
        assert_eq!(world.inside("cat private").ok(), "text");
    }
}

#[test]
fn a_new_restriction_is_shown_and_ends_the_approval_of_the_earlier_version() {
    let world = World::new(User::Unprivileged);
    world.outside("mkdir -p ~/other/sub").ok();
    for (old, new, shown) in [
        ("tools: {a: {allow: ['x *']}}", "tools: {a: {allow: ['x *'], deny: [x y]}}", "but not [\"x y\"]"),
        ("tools: {a: {}}", "tools: {a: {fs: [deny:~/other]}}", "deny:~/other"),
        ("fs: [rw:~/other]", "fs: [rw:~/other, ro:~/other/sub]", "new restrictions:\n  ro:~/other/sub"),
    ] {
        world.trusted_policy(old);
        world.write("airlock.yaml", new);
        world.outside("airlock trust").exits_with(1, shown);
        world.outside("airlock trust --yes").ok();
        world.write("airlock.yaml", old);
        world.inside("true").exits_with(125, "not approved");
    }
}
