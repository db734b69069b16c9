use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::state_dir::StateDir;

fn parse(text: impl AsRef<[u8]>) -> Result<Policy, PolicyError> {
    let [home, cwd, state] = ["/home/u", "/home/u/work", "/home/u/.airlock"].map(AbsPath::at);
    let state = StateDir { path: state.clone(), spelled: state };
    let setting = Setting {
        spelled_home: home.clone(),
        home,
        workspace: cwd.clone(),
        cwd,
        state,
        env: Default::default(),
    };
    let policy = file::parse("p.yaml", text.as_ref(), Layer::Project, &setting)?;
    policy.check().map(|()| policy)
}

const CLEAN: &str = "fs:\n  - deny:~/x\n  - deny-write:./y\n  - out\nnetwork:\n  domains: [a.test]\n  local_ports: [80]\nenv: [CI]\n";

#[test]
fn path_rules_start_at_the_home_folder_or_the_workspace() {
    let rules: Vec<_> = parse(CLEAN)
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
    assert_eq!(parse("fs:\n- deny: ~").unwrap().fs[0].path, AbsPath::at("/home/u"));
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
        assert_eq!(parse(CLEAN.replace(from, to)), parse(CLEAN), "{to:?}");
    }
}

#[test]
fn what_says_nothing_allows_nothing() {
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
fn each_fault_names_its_line_and_a_fix() {
    for (text, expected) in [
        ("fs:\n  - deyn:~/x", "p.yaml:2: unknown rule \"deyn:\"; did you mean \"deny:\"?"),
        ("\nnetwrok: none", "p.yaml:2: unknown key \"netwrok\"; did you mean \"network\"?"),
        ("fs: [deny ~/x]", "p.yaml:1: \"deny ~/x\" lacks a colon"),
        ("fs: ['deny:']", "p.yaml:1: a path is needed"),
        ("fs:\n- deny:", "p.yaml:2: a path is needed"),
        ("fs: ['deny:*.pem']", "p.yaml:1: *.pem: a path takes no wildcard"),
        ("fs: ['deny:$HOME/x']", "p.yaml:1: $HOME/x: a path takes no wildcard, variable"),
        ("fs: ['deny:~root/x']", "p.yaml:1: ~root/x: only your own ~"),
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
        ("tools: {../x: {}}", "cannot name a tool"),
        ("tools: {t: {command: gh api}}", "a command is a list"),
        ("tools: {t: {timeout: 5 parsecs}}", "is not a length of time"),
    ] {
        let error = parse(text).unwrap_err().to_string();
        assert!(error.contains(expected), "{text:?} gave {error}");
    }
}

#[test]
fn a_value_in_place_of_a_secrets_source_is_not_repeated() {
    for text in ["secrets: {A: hunter2/hunter2}", "secrets: {A: {env: hunter2/hunter2}}"] {
        assert!(!parse(text).unwrap_err().to_string().contains("hunter2"));
    }
}

#[test]
fn oversized_deep_and_exploding_input_is_refused() {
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
fn durations_take_the_forms_people_type() {
    for text in ["90", "90s", "1m30s", "1m 30s", "1.5m", " 90S "] {
        assert_eq!(parse_duration(text), Ok(Duration::from_secs(90)), "{text}");
    }
    for text in ["", "0", "-1", "inf", "nan", "1e30", "soon"] {
        assert!(parse_duration(text).is_err(), "{text}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(2000) })]

    #[test]
    fn a_damaged_policy_is_read_or_refused_with_its_line(at in 0..CLEAN.len(), cut in 0usize..3, damage in "[-:,\\[\\]{}&*!|>'\"#%\\n\\t a~é]{0,3}") {
        let text = format!("{}{damage}{}", &CLEAN[..at], &CLEAN[CLEAN.len().min(at + cut)..]);
        if let Err(error) = parse(text) {
            prop_assert!(error.to_string().strip_prefix("p.yaml:").is_some_and(|rest| rest.starts_with(char::is_numeric)), "{}", error);
        }
    }
}
