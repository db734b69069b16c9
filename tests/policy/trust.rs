//! Approval of a project's policy.

use crate::harness::{CANARY, DENIED, NOT_FOUND, READ_ONLY, RunExt, Tmux, User, World};

const GRANTS_AWS: &str = "fs: [ro:~/.aws]\n";
const READ_KEY: &str = "cat ~/.aws/credentials";

#[track_caller]
fn needs_approval(world: &World, folder: &str, reason: &str) {
    let outcome = world.outside(&format!("cd {folder}; airlock run touch ran"));
    outcome.exits_with(125, reason);
    outcome.exits_with(125, "airlock trust");
    world.outside(&format!("test ! -e {folder}/ran")).ok();
}

#[test]
fn a_policy_that_grants_access_runs_only_while_its_exact_bytes_are_approved() {
    for world in World::each() {
        world.write("airlock.yaml", GRANTS_AWS);
        needs_approval(&world, ".", "read ~/.aws");
        world.outside("airlock trust").exits_with(1, "not approved");
        world.outside("airlock trust --yes").ok();
        assert_eq!(world.inside(READ_KEY).ok(), CANARY);
        world.outside("echo '# a note' >>airlock.yaml").ok();
        needs_approval(&world, ".", "has changed since you approved it");
        world
            .outside("airlock trust --expect-sha256 $(sha256sum ~/.netrc | head -c 64)")
            .exits_with(1, "expected SHA-256");
        needs_approval(&world, ".", "has changed since you approved it");
        world.outside("airlock trust --expect-sha256 $(sha256sum airlock.yaml | head -c 64)").ok();
        world.inside(READ_KEY).ok();
        assert_eq!(world.outside("stat -c %a ~/.airlock/trust ~/.airlock/trust/*").ok(), "700\n600");
        world.outside("airlock trust --revoke").ok();
        needs_approval(&world, ".", "read ~/.aws");
        world.sandbox(&["--policy", "airlock.yaml"], READ_KEY).run().ok();
    }
}

#[test]
fn every_kind_of_grant_needs_approval_and_is_listed() {
    let world = World::new(User::Unprivileged);
    world.write(".env", CANARY);
    world.outside("ln -s ~/.ssh ~/link").ok();
    world.user_policy("network: {agent_domains: none, ports: 443}\nfs: [deny:kept]");
    for (policy, listed) in [
        ("fs: [../other]", "read and write ~/other"),
        ("fs: [ro:.env]", "read ./.env"),
        ("fs: [ro:.env.later]", "read ./.env.later"),
        ("fs: [ro:kept]", "read ./kept"),
        ("fs: [ro:~/link]", "read ~/.ssh"),
        ("fs: [ro:/tmp]", "read /tmp"),
        ("base: none", "base: none"),
        ("base: {fs: none}", "base: none"),
        ("network: '*'", "every public host"),
        ("network: {local_ports: 22}", "port 22 of this machine"),
        ("network: {hosts: {a.test: 10.0.0.1}}", "10.0.0.1 under the name a.test"),
        ("network: {agent_domains: merge}", "the agent's own domains"),
        ("network: {ports: [22, 443]}", "on port 22 too"),
        ("network: {mode: observe}", "on every port (mode: observe)"),
        ("network: {agent_key: env}", "the agent's real API key"),
        ("network: {publish: '8080:80'}", "serve port 8080"),
        ("network: {upstream_proxy: 'http://u:pw@p.test:1'}", "through the proxy http://p.test:1"),
        ("network: {upstream_proxy: none}", "around your upstream proxy"),
        ("network: {extra_ca: ~/ca.pem}", "root certificates in ~/ca.pem"),
        (
            "secrets: {A: {env: TOKEN}}\nnetwork: {routes: {a.test: {secret: A}}}",
            "the secret A to a.test, with any request",
        ),
        ("env: 'AWS_*'", "your variable AWS_*"),
        ("ssh_agent: true", "your ssh-agent"),
        ("dangerously_skip_permissions: true", "without its approval prompts"),
        ("shell: claude", "start \"claude\""),
        ("agent_settings: {claude: ~/.docker/config.json}", "settings in ~/.docker/config.json"),
        ("secrets: {A: {env: TOKEN}}", "from your variable TOKEN"),
        (
            "tools: {t: {command: [sh, \"-c\\e[2J\"], fs: [~/x], network: a.test}}",
            "run in a separate sandbox, as the tool t",
        ),
    ] {
        world.write("airlock.yaml", policy);
        needs_approval(&world, ".", listed);
        assert!(!world.inside("true").stderr.contains('\u{1b}'));
    }
    world.write("airlock.yaml", "sandbox: none\nsecrets: {A: {command: [vault, read]}}");
    let outcome = world.outside("airlock trust");
    outcome.exits_with(1, "run outside the sandbox, for the secret A: [\"vault\", \"read\"]");
    outcome.exits_with(1, "run with no sandbox");
}

#[test]
fn a_policy_that_only_restricts_needs_no_approval() {
    let world = World::new(User::Unprivileged);
    world.write("vendor/file", "");
    for policy in [
        "",
        "base: strict",
        "base: default",
        "fs: [deny:x, deny-write:y, deny-rename:z]",
        "network: {agent_domains: none}",
        "ssh_agent: false",
        "network: {ports: 443}",
        "fs: [ro:vendor]",
    ] {
        world.write("airlock.yaml", policy);
        assert_eq!(world.inside("true").stderr, "", "{policy}");
    }
    world.inside("touch vendor/file").fails_with(READ_ONLY);
    world.user_policy("base: strict");
    world.write("airlock.yaml", "base: default");
    needs_approval(&world, ".", "in place of your strict");
}

#[test]
fn a_changed_base_needs_approval_again() {
    let world = World::new(User::Unprivileged);
    for (base, file) in [("./base.yaml", "base.yaml"), ("team", "../.airlock/bases/team.yaml")] {
        world.write(file, "network: a.test");
        world.trusted_policy(&format!("base: {base}"));
        world.inside("true").ok();
        world.write(file, GRANTS_AWS);
        needs_approval(&world, ".", "read ~/.aws");
    }
}

#[test]
fn an_approved_restriction_cannot_be_dropped_without_approval() {
    let world = World::new(User::Unprivileged);
    world.write("private", CANARY);
    world.trusted_policy("fs: [deny:private]");
    world.write("airlock.yaml", "fs: [deny:other, deny:./private]");
    world.inside("cat private").fails_with(DENIED);
    world.write("airlock.yaml", "fs: [deny:other]");
    needs_approval(&world, ".", "drop a restriction that you approved: deny:./private");
    world.outside("rm airlock.yaml; mkdir sub").ok();
    needs_approval(&world, "sub", "is gone, and with it deny:./private");
    world.outside("airlock trust --revoke").ok();
    assert_eq!(world.inside("cat private").ok(), CANARY);
}

#[test]
fn a_session_cannot_escape_a_policy_by_writing_or_changing_a_nested_one() {
    let world = World::new(User::Unprivileged);
    world.write("sub/private", CANARY);
    world.write("airlock.yaml", "fs: [deny:sub/private]");
    world.inside("touch sub/egg.yaml").exits_with(0, "sub/egg.yaml");
    world.outside("airlock review --accept-all").ok();
    needs_approval(&world, "sub", "take the place of");
    world.outside("rm airlock.yaml; echo 'fs: [deny:private]' >sub/egg.yaml").ok();
    for attempt in [": >sub/egg.yaml", "rm sub/egg.yaml"] {
        world.inside(attempt).exits_with(0, "held for you to review: sub/egg.yaml;");
        world.outside("cd sub; airlock run cat private").fails_with(DENIED);
    }
    world.outside("airlock review --reject-all").ok();
    world.inside("mv sub other").ok();
    world.outside("cd other; airlock run cat private").fails_with(DENIED);
}

#[test]
fn worktrees_share_an_approval_and_other_clones_do_not() {
    let world = World::new(User::Unprivileged);
    world.write("private", CANARY);
    world.outside("git init -q").ok();
    world.trusted_policy("fs: [ro:~/.aws, deny:private]");
    world
        .outside(
            "git add airlock.yaml; git commit -qm m; git worktree add -q ~/linked; git clone -q . ~/clone",
        )
        .ok();
    assert_eq!(world.outside(&format!("cd ~/linked; airlock run {READ_KEY}")).ok(), CANARY);
    needs_approval(&world, "~/clone", "read ~/.aws");
    world.inside("git worktree add -q inner").ok();
    world.outside(&format!("cd inner; airlock run {READ_KEY}")).ok();
    world.outside("cd inner; airlock run cat ../private").fails_with(NOT_FOUND);
    world.outside("cd ~/linked; airlock trust --revoke").ok();
    needs_approval(&world, ".", "read ~/.aws");
}

#[test]
fn a_worktree_in_which_a_rule_resolves_elsewhere_needs_its_own_approval() {
    let world = World::new(User::Unprivileged);
    world.outside("git init -q; mkdir ~/data").ok();
    world.trusted_policy("fs: [rw:../data]");
    world
        .outside(
            "git add .; git commit -qm m; git worktree add -q ~/linked; cd ~/linked; \
             airlock run touch ../data/new",
        )
        .ok();
    world.inside("git worktree add -q inner; ln -s ~/.ssh data").ok();
    needs_approval(&world, "inner", "read and write ~/.ssh");
}

#[test]
fn another_users_policy_above_the_folder_needs_approval() {
    let world = World::new(User::Unprivileged);
    world.outside("mkdir sub; touch airlock.yaml; cd sub; airlock run true").ok();
    std::os::unix::fs::chown(world.workspace.join("airlock.yaml"), Some(2), None).unwrap();
    needs_approval(&world, "sub", "another user's");
}

#[test]
fn the_approval_prompt_approves_only_the_bytes_that_it_showed() {
    let world = World::new(User::Unprivileged);
    world.write("airlock.yaml", "network: a.test\n");
    let tmux = Tmux::start(&world);
    tmux.enter("airlock run true; echo status=$?");
    tmux.expect("  reach a.test");
    tmux.expect_prompt("[y/N]");
    tmux.enter("");
    tmux.expect("status=125");
    tmux.enter(&format!("clear; airlock run {READ_KEY}; echo status=$?"));
    tmux.expect_prompt("[y/N]");
    world.write("airlock.yaml", GRANTS_AWS);
    tmux.enter("y");
    tmux.expect("status=");
    let screen = tmux.screen();
    assert!(screen.contains(NOT_FOUND) && !screen.contains(CANARY), "{screen}");
    needs_approval(&world, ".", "read ~/.aws");
    world.write("airlock.yaml", "network: a.test\n");
    world.inside("true").ok();
}

#[test]
fn an_approval_in_the_first_format_is_read_and_a_damaged_one_grants_nothing() {
    let world = World::new(User::Unprivileged);
    world.write("airlock.yaml", GRANTS_AWS);
    let script = r#"mkdir -p ~/.airlock/trust; hash() { sha256sum | head -c 64; }
        hex() { printf %s "$1" | od -An -v -tx1 | tr -d ' \n'; }
        printf '{"v": 1, "name": "", "folder": "%s", "repository": null, "sha256": "%s",
            "restrictions": [], "reaches": ["%s"]}' \
            $(hex "$PWD") $(hash <airlock.yaml) $(hex ~/.aws) \
            >~/.airlock/trust/$(printf %s "$PWD" | hash).json"#;
    world.outside(script).ok();
    assert_eq!(world.inside(READ_KEY).ok(), CANARY);
    world.outside("sed -i 's/: 1,/: 2,/' ~/.airlock/trust/*").ok();
    world.inside(READ_KEY).exits_with(125, "damaged or from a newer Airlock");
}

#[test]
fn an_unapproved_restrictive_policy_cannot_be_used_to_gain_access() {
    let world = World::new(User::Unprivileged);
    world.write("../notes/key", CANARY);
    world.user_policy("secrets: {T: {env: TOKEN}}\ntools: {planted: {env: {T: {secret: T}}}}");
    world
        .inside(
            "mkdir bin; printf '#!/bin/sh\\necho ran' >bin/planted; chmod +x bin/planted; \
             echo 'fs: [deny-write:bin]' >airlock.yaml",
        )
        .ok();
    world.outside("airlock review --accept-all").ok();
    let call = "PATH=$PWD/bin:$PATH airlock run airlock exec planted";
    world.outside(call).exits_with(125, "which the sandbox can change");
    assert_eq!(
        world
            .outside(&format!("airlock trust --yes >/dev/null; {call}; airlock trust --revoke >/dev/null"))
            .ok(),
        "ran"
    );

    world.write("airlock.yaml", "fs: [ro:~/notes/key]");
    world.inside("cat ~/notes/key").ok();
    world.sandbox(&["--deny", "~/notes"], "cat ~/notes/key").run().exits_with(125, "not approved");
    world.write("airlock.yaml", "fs: [ro:~/.cache/x]");
    needs_approval(&world, ".", "read ~/.cache/x");
    world.user_policy("audit: true");
    world.write("airlock.yaml", "audit: false");
    needs_approval(&world, ".", "undo your own audit");
}

#[test]
fn an_approved_path_that_resolves_elsewhere_needs_approval_again() {
    let world = World::new(User::Unprivileged);
    world.outside("mkdir -p ~/lib/docs").ok();
    world.trusted_policy("fs: [rw:../lib/docs]");
    world.outside("airlock run true; cd ~/lib; airlock run sh -c 'rmdir docs; ln -s ~/.ssh docs'").ok();
    needs_approval(&world, ".", "read and write ~/.ssh");
}

#[test]
fn a_worktree_made_inside_a_denied_folder_keeps_that_folder_denied() {
    let world = World::new(User::Unprivileged);
    world.write("data/private", CANARY);
    world.outside("git init -q; mkdir data/open").ok();
    world.trusted_policy("fs: [deny:data, rw:data/open]");
    world.inside("git add -f airlock.yaml; git commit -qm m; git worktree add -q data/open").ok();
    world.outside("airlock review --accept-all; cd data/open; airlock run touch new").ok();
    world.outside("cd data/open; airlock trust").exits_with(1, "take the place of");
    world.outside("cd data/open; airlock run cat ../private").fails_with(NOT_FOUND);
}
