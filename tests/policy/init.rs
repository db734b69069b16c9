//! `airlock init`.

use crate::harness::{User, World};

fn column(world: &World, list: &str, field: &str) -> Vec<String> {
    let explained = world.json(&["explain"]);
    explained[list]
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| entry[field].to_string().replace('"', ""))
        .collect()
}

#[test]
fn init_writes_a_policy_that_grants_nothing_and_overwrites_none() {
    let world = World::new(User::Unprivileged);
    assert_eq!(world.outside("airlock init; airlock run echo ran").ok(), "wrote airlock.yaml\nran");
    world.outside("echo '# mine' >airlock.yaml; airlock init").exits_with(1, "a policy here already");
    assert_eq!(world.read("airlock.yaml"), "# mine\n");
    world.outside("cd; airlock init").exits_with(1, "a project's folder");
}

#[test]
fn init_takes_hosts_but_no_passwords_from_lockfiles_settings_and_remotes() {
    let world = World::new(User::Unprivileged);
    world
        .outside(
            "git init -q; git remote add a git@forge.test:me/x.git; \
             git remote add b https://me:hunter2@mirror.test/x; git remote add c ../x",
        )
        .ok();
    world.write(
        "Cargo.lock",
        "source = \"registry+https://github.com/rust-lang/crates.test-index\"\n\
         source = \"git+https://git.test/x#1\"\n",
    );
    let npm_lock = serde_json::json!({
        "a": {"resolved": "https://NPM.test/a.tgz", "funding": {"url": "https://donate.test"}},
        "b": {"resolved": "file:x", "url": "https://no.test"},
    });
    world.write("web/package-lock.json", &npm_lock.to_string());
    world.write(
        "../.npmrc",
        "@corp:registry=https://corp.test/npm/\n//corp.test/:_authToken=hunter2\n\
         # registry=https://old.test\n",
    );
    world.write(
        "requirements.txt",
        "--extra-index-url http://localhost:3141/simple\n-f http://169.254.169.254/\n\
         six # see https://docs.test\n",
    );
    world.write(
        "../.config/pip/pip.conf",
        "[global]\nindex-url = https://me:hunter2@pip.test/simple\n\
         extra-index-url =\n  https://x1.test\n  https://x2.test\n",
    );
    world.write("go.mod", "");
    world.write("../.m2/settings.xml", "<url>https://unused.test</url>");
    world.outside("UV_INDEX=https://uv.test PIP_INDEX_URL=https://me:hunter2@env.test airlock init").ok();

    let named = column(&world, "domains", "host");
    assert_eq!(
        named,
        [
            "index.crates.test",
            "static.crates.test",
            "git.test",
            "npm.test",
            "corp.test",
            "pip.test",
            "x1.test",
            "x2.test",
            "env.test",
            "uv.test",
            "forge.test",
            "mirror.test"
        ]
    );
    assert_eq!(column(&world, "local_ports", "port"), ["3141"]);
    let policy = world.read("airlock.yaml");
    assert!(
        policy.contains("env: [UV_INDEX]") && !policy.contains("hunter2") && policy.lines().count() < 40,
        "{policy}"
    );
    assert!(policy.contains("No file names a registry for Go") && !policy.contains("for npm"), "{policy}");
    world.inside("true").exits_with(125, "not approved");
    world.outside("airlock trust --yes; airlock run true").ok();
}
