//! Compares generated profiles with the expected profiles in `expected/`. After a deliberate change, review the text
//! that the failing test prints, and save that text as the new expected profile.

use std::fs;

use airlock_base::AbsPath;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::profile::quote;
use super::{KeeperResources, LoopbackPort, SeatbeltRules};
use crate::secrets::WorkspaceSearch;
use crate::{Access, FsPolicy, HostFacts, Layer, PathRule, Plan, Source};

const HOME_FILES: [&str; 4] = [
    ".ssh/known_hosts",
    "Documents/app/.git/hooks/a",
    "Documents/app/.env",
    "Documents/app/a \"b\\/.env.shown",
];

#[derive(Default)]
struct Scenario<'a> {
    /// The paths are relative to the home folder.
    rules: &'a [(Access, &'a str)],
    hides_dotenv: bool,
    terminal: Option<&'a str>,
    ports: Vec<LoopbackPort>,
}

/// Generates a profile for a small temporary home folder. The result omits `base.sb`, and calls the home `/tmp/home`.
fn generate_profile(scenario: Scenario<'_>) -> String {
    let dir = tempfile::tempdir_in("/tmp").unwrap();
    let home = AbsPath::from_root(dir.path().canonicalize().unwrap());
    for file in HOME_FILES {
        fs::create_dir_all(home.join(file).parent().unwrap()).unwrap();
        fs::write(home.join(file), "x").unwrap();
    }
    let workspace = home.join("Documents/app");
    let rules = scenario
        .rules
        .iter()
        .map(|(access, path)| PathRule::new(*access, home.join(path), Source::built_in(Layer::User)));
    let mut fs_policy = FsPolicy::new(rules.collect(), home.clone());
    fs_policy.workspace_search = scenario.hides_dotenv.then(|| WorkspaceSearch {
        workspace: workspace.clone(),
        trees: Vec::new(),
        git_dirs: Vec::new(),
    });
    let plan = Plan::new(&fs_policy, &workspace, &HostFacts::default()).unwrap();
    let resources = KeeperResources {
        readable: vec![AbsPath::from_root("/private/tmp/wt-501/1/airlock")],
        writable: vec![AbsPath::from_root("/private/tmp/wt-501/1/tmp")],
        tool_socket: AbsPath::from_root("/private/tmp/wt-501/1/airlock/tools.sock"),
        proxy_port: 50000,
        terminal: scenario.terminal.map(AbsPath::from_root),
    };
    let profile = SeatbeltRules::new(&plan, scenario.ports).profile(&resources).unwrap();
    profile.strip_prefix(include_str!("base.sb")).unwrap().replace(home.to_str().unwrap(), "/tmp/home")
}

#[test]
fn a_workspace_in_a_hidden_folder_gets_the_expected_profile() {
    use Access::*;
    let profile = generate_profile(Scenario {
        rules: &[
            (ReadOnly, "/"),
            (Deny, "/private/tmp/wt-501"),
            (Deny, ".ssh"),
            (Reveal, ".ssh/known_hosts"),
            (Deny, ".aws"),
            (Deny, "Documents"),
            (ReadWrite, "Documents/app"),
            (DenyWrite, "Documents/app/.git/hooks"),
            (DenyWrite, "Documents/app/airlock.yaml"),
            (ReadWrite, "Documents/app/a \"b\\/.env.shown"),
        ],
        hides_dotenv: true,
        terminal: Some("/dev/ttys004"),
        ports: vec![LoopbackPort::Local(5432), LoopbackPort::Published(3000)],
    });
    assert!(profile == include_str!("expected/workspace.sb"), "{profile}");
    assert!(profile.rfind("(allow ") < profile.find("(deny "));
}

#[test]
fn an_allow_list_gets_the_expected_profile() {
    let rules = &[(Access::Deny, "/"), (Access::ReadOnly, "/usr"), (Access::ReadOnly, "Documents/app")];
    let profile = generate_profile(Scenario { rules, ..Scenario::default() });
    assert!(profile == include_str!("expected/allow_list.sb"), "{profile}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_file_name_can_escape_its_string_literal(name in r#"[a"\\()#; ]{1,12}"#) {
        let path = AbsPath::from_root("/").join(name);
        // For these characters, JSON and Scheme write strings in the same way.
        let parsed: String = serde_json::from_str(&quote(&path).unwrap()).unwrap();
        prop_assert_eq!(parsed, path.to_str().unwrap());
    }
}
