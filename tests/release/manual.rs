//! The manual is checked against the program and the tests.

use std::fs;

use crate::harness::{Authority, RunExt, User, World, read_repository_file, yaml_examples};

#[test]
fn the_manuals_examples_load_and_match_the_schema() {
    let world = World::new(User::Unprivileged);
    world.outside("airlock schema >~/schema.json; echo {} >claude-settings.json").ok();
    fs::copy(Authority::new(&world).folder.join("ca.pem"), world.home.join("corp-root.pem")).unwrap();
    let validate = |policies: &[String]| {
        let script = "import json, jsonschema, os, sys, yaml
validator = jsonschema.validators.validator_for(schema := \
            json.load(open(os.path.expanduser('~/schema.json'))))
validator.check_schema(schema)
for policy in sys.argv[1:]: validator(schema).validate(yaml.safe_load(policy))";
        world.command("/usr/bin/python3").args(["-c", script]).args(policies).run()
    };
    validate(&["network: {domain: [a.test]}".to_owned()]).fails_with("ValidationError");
    let examples = [
        "README.md",
        "docs/policy.md",
        "docs/held-changes.md",
        "docs/init.md",
        "docs/network.md",
        "docs/platforms.md",
        "docs/agents.md",
        "docs/logins.md",
        "docs/secrets.md",
    ]
    .map(yaml_examples)
    .concat();
    assert!(examples.len() >= 8);
    let mut policies = Vec::new();
    for text in examples {
        // An example that is not a project's policy starts with a comment that gives its path.
        let file = match text.lines().next().unwrap().strip_prefix("# ~/") {
            Some(path) => format!("../{path}"),
            None => "airlock.yaml".to_owned(),
        };
        world.write(&file, &text);
        world.airlock(&["explain"]).run().ok();
        if !file.contains("/profiles/") {
            policies.push(text);
        }
    }
    validate(&policies).ok();
}

#[test]
fn each_guarantee_names_tests_that_exist() {
    let page = read_repository_file("docs/guarantees.md");
    let rows: Vec<&str> = page
        .lines()
        .filter(|line| line.starts_with("| ") && line[2..].starts_with(char::is_numeric))
        .collect();
    assert!(rows.len() > 20);
    for row in rows {
        let last_column = row.rsplit('|').nth(1).unwrap();
        for test in last_column.split(',') {
            let (module, name) = test.trim_matches([' ', '`']).rsplit_once("::").unwrap();
            let source = read_repository_file(&format!("tests/{}.rs", module.replace("::", "/")));
            assert!(source.contains(&format!("#[test]\nfn {name}()")), "{test}");
        }
    }
}
