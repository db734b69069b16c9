use std::time::Duration;

use airlock_base::AbsPath;
use airlock_sandbox::Layer;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::syntax::values;
use super::*;
use crate::context::LaunchContext;

fn parse(text: impl AsRef<[u8]>) -> Result<Policy, PolicyError> {
    parse_as(Layer::Project, text)
}

fn parse_as(layer: Layer, text: impl AsRef<[u8]>) -> Result<Policy, PolicyError> {
    let context = LaunchContext::example();
    let policy =
        LoadedPolicy::parse(&context.cwd.join("p.yaml"), text.as_ref().into(), layer, &context)?.policy;
    policy.validate().map(|()| policy)
}

const VALID: &str = "fs:\n  - deny:~/x\n  - deny-write:./y\n  - out\n\
                     network:\n  domains: [a.test]\n  local_ports: [80]\nenv: [CI]\n";

#[test]
fn path_rules_start_at_the_home_folder_or_the_workspace() {
    let rules: Vec<_> = parse(VALID)
        .unwrap()
        .fs
        .iter()
        .map(|rule| format!("{:?} {} {}", rule.access, rule.path, rule.source))
        .collect();
    assert_eq!(
        rules,
        [
            "Deny /home/u/x p.yaml:2",
            "DenyWrite /home/u/work/y p.yaml:3",
            "ReadWrite /home/u/work/out p.yaml:4"
        ]
    );
    assert_eq!(parse("fs:\n- deny: ~").unwrap().fs[0].path, AbsPath::from_root("/home/u"));
}

#[test]
fn ordinary_variations_give_the_same_policy() {
    for (from, to) in [
        ("\n", "\r\n"),
        ("\n", "  # note\n"),
        ("fs:", "\u{feff}fs:"),
        ("fs:", "FS:"),
        ("deny:~/x", "deny: ~/x/"),
        ("deny:~/x", "\" DENY : ~/x \""),
        ("deny:~/x", "deny: [~/x]"),
        ("deny-write", "deny_write"),
        ("- out", "- rw:./out/"),
        ("[a.test]", "A.Test."),
        ("local_ports: [80]", "local-ports: '80'"),
        ("[CI]", "CI"),
    ] {
        assert_eq!(parse(VALID.replace(from, to)), parse(VALID), "{to:?}");
    }
}

#[test]
fn an_empty_value_allows_nothing() {
    for text in [
        "",
        "\n# only a note\n",
        "---\n",
        "network: none",
        "network: \"\"",
        "network:",
        "network: {domains: []}",
        "env: ''",
        "fs: []",
    ] {
        assert_eq!(parse(text), Ok(Policy::default()), "{text:?}");
    }
}

#[test]
fn each_error_names_its_line_and_a_fix() {
    for (text, expected) in [
        ("fs:\n  - deyn:~/x", "p.yaml:2: unknown rule \"deyn:\"; did you mean \"deny:\"?"),
        ("\nnetwrok: none", "p.yaml:2: unknown key \"netwrok\"; did you mean \"network\"?"),
        ("fs: [deny ~/x]", "p.yaml:1: \"deny ~/x\" lacks a colon"),
        ("fs: ['deny:']", "p.yaml:1: the path is empty"),
        ("fs:\n- deny:", "p.yaml:2: the path is empty"),
        ("fs: ['deny:*.{pem,key}']", "p.yaml:1: braces do not list alternatives"),
        ("fs: ['deny:$HOME/x']", "p.yaml:1: $HOME/x: a path cannot contain variables"),
        ("fs: ['deny:~root/x']", "p.yaml:1: ~root/x: ~ can only mean your own"),
        ("env: [A]\nENV: [B]", "p.yaml:2: \"ENV\" is given twice"),
        ("network: [a.test:443]", "p.yaml:1: \"a.test:443\" cannot be allowed: it has a port"),
        ("network:\n  - *.a.test", "put a value that starts with * or & in quotes"),
        ("network: {local_ports: [0]}", "p.yaml:1: \"0\" is not a port"),
        ("network: {hosts: {a.test: b.test}}", "p.yaml:1: \"b.test\" is not an IP address"),
        ("env: A\n---\nenv: B", "p.yaml:3: a second document"),
        ("env: A\n\0fs: [deny:/]", "p.yaml:2: there is a NUL"),
        (
            "tools: {t: {env: {A: {secret: TOKN}}}}\nsecrets: {TOKEN: {env: T}}",
            "p.yaml:1: unknown secret \"TOKN\"; did you mean \"TOKEN\"?",
        ),
        ("tools: {../x: {}}", "is not a valid tool name"),
        ("tools: {t: {command: gh api}}", "a command is a list"),
        ("tools: {t: {timeout: 5 parsecs}}", "is not a duration"),
        ("tools: {t: {env: {A: {workspace}}}}", "put {workspace} in quotes"),
        ("\nbase: strikt", "p.yaml:2: unknown base \"strikt\"; did you mean \"strict\"?"),
        ("fs:\n  - deny:~/a\n   - b", "p.yaml:2: \"~/a - b\" looks like several rules"),
        ("fs: [deny:~/a deny:b]", "looks like several rules"),
        ("fs:\n  - deny:~/a, ~/b", "looks like several rules"),
        ("network: false", "write none for no network"),
        ("secrets: {A: {file: a, refresh_max_backoff: 1m}}", "add `refresh`"),
        ("secrets: {A: {file: a, fields: {B: /b}}}\ntools: {t: {env: {V: {secret: A}}}}", "use one of A.B"),
        ("tools: {t: {deny: ['a \"b c\"']}}", "write the rule as a list"),
        ("tools: {t: {network: {mode: ask}}}", "a tool cannot ask"),
        ("base: {nmae: none}", "did you mean \"name\"?"),
        ("base: ./p.yaml", "p.yaml:1: the base ./p.yaml builds on itself"),
        ("base: ./absent.yaml", "p.yaml:1: /home/u/work/absent.yaml: cannot read"),
        ("network: {mode: observ}", "p.yaml:1: unknown mode \"observ\"; did you mean \"observe\"?"),
        ("network: {agent_domains: off}", "use one of merge, none"),
        ("network: {publish: ['80:x']}", "\"x\" is not a port"),
        ("network: {publish: '0.0.0.0:80:80'}", "can only be published"),
        ("network: {routes: {a.test: {secret: A, header: Host}}}", "cannot carry a secret"),
        ("network: {routes: {a.test: {secret: A, basic: 'me:pw'}}}", "only the user name"),
        ("network: {routes: {a.test: {secret: A, deny: 'GET /a?x=1'}}}", "cannot contain a query"),
        ("network: {routes: {a.test: {secret: A, deny: 'GET /a**'}}}", "a whole path segment"),
        ("tools: {t: {network: {publish: 80}}}", "not a tool's"),
        ("network: {upstream_proxy: proxy}", "not a proxy's address"),
        ("network: {routes: {a.test: {header: X}}}", "a route needs the secret"),
        ("network: {routes: {a.test: {secret: S}}}", "unknown secret \"S\""),
        ("network: {routes: {a.test: {secret: S, allow: [GTE /x]}}}", "did you mean \"GET\"?"),
        ("sandbox: docker", "unknown sandbox \"docker\""),
        ("resources:\n  memory: 2XB", "p.yaml:2: \"2XB\" is not a size"),
        ("resources: {max_pids: -1}", "is not a count"),
        ("ssh_agent: ture", "did you mean \"true\"?"),
        ("accept_gaps: true", "for your own policy only"),
        ("secrets: {A: {command: [x], expires: At}}", "write \"/At\""),
        ("secrets: {A: {env: A, file: b}}", "needs one source"),
        ("secrets: {A: {command: [x], fields: {B: b}}}", "write \"/b\""),
    ] {
        let error = parse(text).unwrap_err().to_string();
        assert!(error.contains(expected), "{text:?} gave {error}");
    }
}

#[test]
fn an_error_does_not_quote_a_secret_written_instead_of_its_source() {
    for text in ["secrets: {A: hunter2/hunter2}", "secrets: {A: {env: hunter2/hunter2}}"] {
        assert!(!parse(text).unwrap_err().to_string().contains("hunter2"));
    }
}

#[test]
fn oversized_input_deep_nesting_and_alias_bombs_are_rejected() {
    let mut bomb = "a0: &a0 [x, x, x, x, x, x, x, x]\n".to_owned();
    bomb.extend(
        (1..30).map(|level| format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(8))),
    );
    for (text, expected) in
        [("#".repeat(2 << 20), "over 1 MiB"), ("- ".repeat(100_000), "nested more than"), (bomb, "aliases")]
    {
        assert!(parse(text).unwrap_err().to_string().contains(expected), "{expected}");
    }
    assert_eq!(parse("env: &names [A]\ntools: {t: {command: *names}}").unwrap().tools["t"].command, ["A"]);
}

#[test]
fn durations_accept_common_notations() {
    for text in ["90", "90s", "1m30s", "1m 30s", "1.5m", " 90S "] {
        assert_eq!(parse_duration(text).ok(), Some(Duration::from_secs(90)), "{text}");
    }
    for text in ["", "0", "-1", "inf", "nan", "1e30", "soon"] {
        assert!(parse_duration(text).is_err(), "{text}");
    }
}

#[test]
fn sizes_accept_common_notations() {
    for text in ["2G", "2GB", "2 GiB", "2gi", "2048m", "2147483648", "2147483648 B", "2.0gb"] {
        assert_eq!(values::parse_size(text).ok(), Some(2 << 30), "{text}");
    }
    for text in ["G", "-1G", "2 GiBs", "1e3", "0.1", "99999999999T", "2,5G"] {
        assert!(values::parse_size(text).is_err(), "{text}");
    }
}

#[test]
fn a_stronger_layer_replaces_only_the_limits_and_booleans_that_it_sets() {
    let mut policy = parse("resources: {memory: 1G, cpu: 1m30s}\naudit: true").unwrap();
    policy.merge(parse("resources: {memory: 1k, max_pids: '', max_fds: 0}\naudit: no").unwrap());
    let limits = policy.resources();
    assert_eq!(
        [limits.memory, limits.cpu, limits.max_pids, limits.max_fds],
        [Some(1024), Some(90), None, None]
    );
    assert!(!value_or_default(&policy.audit));
}

#[test]
fn a_default_limit_applies_until_a_policy_sets_it_or_turns_it_off() {
    let limits = |text| parse(text).unwrap().resources();
    assert_eq!(limits("resources: {layer: 0}").layer_bytes(), Some(20 << 30));
    assert_eq!(limits("resources: {layer: 1GB, tmp: 1MB}").layer_bytes(), Some(1 << 30));
    assert_eq!(limits("resources: {layer: 1GB, tmp: 1MB}").tmp_bytes(), Some(1 << 20));
    let off = limits("resources: {memory: unlimited, max_pids: unlimited, tmp: unlimited, layer: Unlimited}");
    assert_eq!(off, airlock_sandbox::Resources::default());
}

#[test]
fn an_empty_allow_list_allows_nothing() {
    let text =
        "secrets: {A: {env: A}}\ntools: {t: {allow: }}\nnetwork: {routes: {a.test: {secret: A, allow: }}}";
    let policy = parse(text).unwrap();
    assert_eq!(policy.tools["t"].arguments.allow, Some(Vec::new()));
    assert_eq!(policy.network.routes["a.test"].value.requests.allow, Some(Vec::new()));
}

#[test]
fn the_schema_describes_each_top_level_key_that_the_reader_accepts() {
    let schema = json_schema();
    let properties = schema["properties"].as_object().unwrap();
    let names: Vec<&str> = properties.keys().map(String::as_str).collect();
    let error = parse("no_such_key_exists: 1").unwrap_err().to_string();
    assert!(error.ends_with(&names.join(", ")), "{error}");
    assert!(properties.values().all(|property| property["description"].is_string()));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(2000) })]

    #[test]
    fn a_damaged_policy_is_parsed_or_rejected_with_its_line(
        at in 0..VALID.len(),
        cut in 0usize..3,
        damage in "[-:,\\[\\]{}&*!|>'\"#%\\n\\t a~é]{0,3}",
    ) {
        let text = format!("{}{damage}{}", &VALID[..at], &VALID[VALID.len().min(at + cut)..]);
        if let Err(error) = parse(text) {
            let message = error.to_string();
            let after_file = message.strip_prefix("p.yaml:");
            prop_assert!(after_file.is_some_and(|rest| rest.starts_with(char::is_numeric)), "{}", message);
        }
    }
}
