//! Generated profiles beside reviewed ones. After a deliberate change, read the new text that a failure prints, and put it there.

use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::{Access, DotEnv, FsPolicy, Host, Layer, PathRule, Source};

/// The profile for these rules on a small home folder, which is then called `/tmp/home`.
fn profile(rules: &[(Access, &str)], has_base: bool, ports: Vec<(u16, bool)>) -> String {
    let folder = tempfile::tempdir_in("/tmp").unwrap();
    let home = AbsPath::from_root(folder.path().canonicalize().unwrap());
    for file in [
        ".ssh/known_hosts",
        "Documents/app/.git/hooks/a",
        "Documents/app/.env",
        "Documents/app/a \"b\\/.env.shown",
    ] {
        fs::create_dir_all(home.join(file).parent().unwrap()).unwrap();
        fs::write(home.join(file), "x").unwrap();
    }
    let workspace = home.join("Documents/app");
    let mut policy = FsPolicy::new(
        rules
            .iter()
            .map(|(access, path)| PathRule {
                path: home.join(path),
                access: *access,
                source: Source::built_in(Layer::User),
            })
            .collect(),
        home.clone(),
    );
    policy.dotenv = has_base.then(|| DotEnv {
        workspace: workspace.clone(),
        trees: Vec::new(),
        above: Vec::new(),
        git_objects: Vec::new(),
    });
    let policy = Policy::new(&Plan::new(&policy, &workspace, &Host::default()).unwrap(), ports);
    let own = Own {
        readable: vec![AbsPath::from_root("/private/tmp/wt-501/1/airlock")],
        writable: vec![AbsPath::from_root("/private/tmp/wt-501/1/tmp")],
        tool_socket: AbsPath::from_root("/private/tmp/wt-501/1/airlock/tools.sock"),
        proxy_port: 50000,
        terminal: has_base.then(|| AbsPath::from_root("/dev/ttys004")),
    };
    policy
        .profile(&own)
        .unwrap()
        .strip_prefix(include_str!("base.sb"))
        .unwrap()
        .replace(home.to_str().unwrap(), "/tmp/home")
}

#[test]
fn a_workspace_in_a_hidden_folder_gets_the_reviewed_profile() {
    use Access::*;
    let rules = [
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
    ];
    let text = profile(&rules, true, vec![(5432, false), (3000, true)]);
    assert!(text == include_str!("reviewed/workspace.sb"), "{text}");
    assert!(text.rfind("(allow ") < text.find("(deny "));
}

#[test]
fn an_allow_list_gets_the_reviewed_profile() {
    let text = profile(
        &[(Access::Deny, "/"), (Access::ReadOnly, "/usr"), (Access::ReadOnly, "Documents/app")],
        false,
        Vec::new(),
    );
    assert!(text == include_str!("reviewed/allow_list.sb"), "{text}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_name_ends_its_string_early(name in r#"[a"\\()#; ]{1,12}"#) {
        let path = AbsPath::from_root("/").join(name);
        // For these characters a string of JSON is one of Scheme.
        prop_assert_eq!(serde_json::from_str::<String>(&quote(&path).unwrap()).unwrap(), path.to_str().unwrap());
    }
}
