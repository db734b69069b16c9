//! What `airlock init` finds, and the keys that it writes.

use crate::harness::{RunExt, User, World, isolated};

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
    isolated("10.9.0.1 corp.test npm.test\n169.254.7.7 pip.test", || {
        let world = World::new(User::Unprivileged);
        world
            .outside(
                "git init -q; git remote add a git@forge.test:me/x.git; \
             git remote add b https://me:hunter2@mirror.test/x; git remote add c ../x",
            )
            .ok();
        world.write(
            "Cargo.lock",
            "source = \"registry+https://github.com/rust-lang/crates.io-index\"\n\
         source = \"git+https://git.test/x#1\"\n",
        );
        let npm_lock = serde_json::json!({
            "a": {"resolved": "https://NPM.test/a.tgz", "funding": {"url": "https://donate.test"}},
            "c": {"resolved": "git+ssh://git@github.com/me/dep.git#1"},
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
         extra-index-url =\n  https://x1.test\n  https://x2.test/hunter2Hunter2hunter2/simple\n",
        );
        world.write("go.mod", "");
        world.write("../.m2/settings.xml", "<url>https://unused.test</url>");
        world.outside("UV_INDEX=https://uv.test PIP_INDEX_URL=https://me:hunter2@env.test airlock init").ok();

        assert_eq!(
            column(&world, "routes", "grant"),
            [
                "download from http://localhost:3141/simple",
                "download from https://codeload.github.com",
                "download from https://corp.test/npm, with your stored credential",
                "download from https://env.test, with your stored credential",
                "download from https://files.pythonhosted.org",
                "fetch from https://git.test/x",
                "fetch from https://github.com/me/dep.git",
                "download from https://index.crates.io",
                "fetch from https://mirror.test/x",
                "download from https://npm.test",
                "download from https://pip.test/simple, with your stored credential",
                "download from https://proxy.golang.org",
                "download from https://pypi.org/simple",
                "download from https://registry.npmjs.org",
                "download from https://static.crates.io",
                "download from https://sum.golang.org",
                "download from https://uv.test",
                "download from https://x1.test",
                "download from https://x2.test",
                "fetch from and push to ssh://forge.test/me/x.git, with your SSH key (no force, no delete)",
            ]
        );
        assert_eq!(column(&world, "local_ports", "port"), ["3141"]);
        let policy = world.read("airlock.yaml");
        assert!(!policy.contains("hunter2") && !policy.contains("169.254"), "{policy}");
        // A host that only a package names gets no private address.
        assert_eq!(
            Vec::from_iter(policy.lines().filter(|line| line.contains("10.9.0.1"))),
            [r#"    "corp.test": "10.9.0.1""#]
        );
        world.inside("true").exits_with(125, "not approved");
        world.outside("airlock trust --yes; airlock run true").ok();
    });
}

#[test]
fn a_deno_packages_egg_yaml_is_not_a_policy_but_a_misspelled_policy_is_an_error() {
    for world in World::each() {
        let manifest = "name: my-module\nentry: ./mod.ts\nversion: 0.1.0\n";
        world.write("egg.yaml", manifest);
        world.outside("airlock run true; airlock init; airlock run true; rm airlock.yaml").ok();
        for policy in ["netwrok: [a.test]", "name: mine\nfs: [deny:./data]"] {
            world.write("egg.yaml", policy);
            world.inside("true").exits_with(125, "egg.yaml:1: unknown key");
        }
        world.write("egg.yaml", "fs: [deny:./data]");
        world.outside("airlock trust --yes").ok();
        world.write("egg.yaml", manifest);
        world.inside("true").exits_with(125, "the policy that you approved here is gone");
    }
}

#[test]
fn keys_of_a_route_that_do_not_fit_together_are_errors() {
    let world = World::new(User::Unprivileged);
    let explain = |route: &str| {
        let policy = world.policy(&format!("network: {{routes: {{{route}}}}}"));
        world.airlock(&["explain", "--policy", &policy]).run()
    };
    assert!(explain("'https://a.test/x': {git: [push, force]}").ok().contains("(may also force)"));
    for (route, cause) in [
        ("'https://me:hunter2@a.test': {registry: npm}", "cannot have a user, a password"),
        ("'https://a.test/*': {registry: npm}", "no wildcard"),
        ("'https://a.test': {credential: stored}", "needs either `registry` or `git`"),
        ("'https://a.test': {registry: npm, credential: hunter2}", "write `credential: stored`"),
        ("'https://a.test': {registry: npm, secret: ABSENT}", "unknown secret"),
        ("'https://a.test': {registry: npm, allow: []}", "has no `allow` or `deny`"),
        ("'https://a.test/x': {git: force}", "a list with push"),
        ("'http://a.test': {registry: npm, credential: stored}", "is not sent over http://"),
        (
            "'http://a.test:443': {registry: npm}, 'https://a.test': {registry: npm}",
            "both an http:// and an https://",
        ),
        ("'ssh://a.test/x': {registry: npm}", "an ssh:// route is to a repository"),
        ("a.test: {git: push}", "need a URL"),
    ] {
        let outcome = explain(route);
        outcome.exits_with(1, cause);
        assert!(!outcome.stderr.contains("hunter2"), "{outcome:#?}");
    }
}

#[test]
fn a_token_in_a_registrys_path_is_left_out_but_a_name_or_an_id_is_not() {
    isolated("", || {
        let world = World::new(User::Unprivileged);
        let id = "3f2504e0-4f89-11d3-9a0c-0305e82c3301";
        world.write("package.json", "{}");
        world.write(".npmrc", "registry=https://a.test/ContosoEngineering/npm/\n@x:registry=${REGISTRY}\n");
        let settings = format!(
            "@b:registry=https://b.test/{id}/npm/\n//b.test/{id}/npm/:_authToken=hunter2hunter2\n\
             @c:registry=https://c.test/{id}/npm/\n"
        );
        world.write("../.npmrc", &settings);
        world.write("pyproject.toml", "[project]\ndependencies = ['lib @ git+https://d.test/lib.git@v1']\n");
        let outcome = world.outside("airlock init");
        outcome.exits_with(0, "may hold a token, so the policy has only https://c.test");
        outcome.exits_with(0, ".npmrc has a URL that cannot be a route");
        let policy = world.read("airlock.yaml");
        for url in ["a.test/ContosoEngineering/npm", &format!("b.test/{id}/npm"), "c.test", "d.test/lib.git"]
        {
            assert!(policy.contains(&format!("\"https://{url}\":")), "{url}: {policy}");
        }
    });
}
