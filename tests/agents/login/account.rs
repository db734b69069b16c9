//! A session cannot swap the host's login for another account's, whoever holds the tokens.

use serde_json::{Value, json};

use super::{Setup, Vendor, with_provider};
use crate::harness::{Background, Outcome, RunExt};

const REFUSED: &str = "not known to be for the account that you were logged in to";

impl Setup {
    /// Has a session exchange a code for `account`, and store the result as if it were for `claimed`.
    fn log_in_by_hand(&self, account: &str, claimed: &str) -> Outcome {
        let mut shell = self.shell();
        let request = json!({"grant_type": "authorization_code", "code": self.provider.issue_code(account)});
        let tokens: Value = serde_json::from_str(&shell.eval(&self.post_token(&request))).unwrap();
        save(&mut shell, self.login_path(), &self.provider.login_file(&tokens, claimed, 1 << 32));
        shell.finish()
    }
}

fn save(shell: &mut Background, path: &str, content: &Value) {
    assert_eq!(shell.eval(&format!("f=$(readlink -f {path}); echo '{content}' >$f.tmp; mv $f.tmp $f")), "");
}

#[test]
fn only_a_new_login_of_the_same_account_reaches_the_host() {
    for vendor in Vendor::ALL {
        with_provider(vendor, "", |setup| {
            for mode in ["route", "file"] {
                setup.set_policy(&format!("agent_login: {mode}"));
                setup.log_in_outside("ann", false);
                let before = setup.host_login();
                setup.log_in_by_hand("eve", "ann").exits_with(0, REFUSED);

                // The session brings tokens of its own.
                let mut shell = setup.shell();
                for (path, content) in setup.provider.login_files("eve", false) {
                    save(&mut shell, path, &content);
                }
                shell.finish().exits_with(0, REFUSED);
                assert_eq!(setup.host_login(), before, "{mode}");
                setup.world.outside("grep -s eve ~/.claude.json - </dev/null | grep eve").finds_nothing();

                assert_eq!(setup.log_in_by_hand("ann", "ann").stderr, "");
                assert_ne!(setup.host_login(), before);
                assert_eq!(setup.host_account(), "ann");
            }
        });
    }
}

#[test]
fn a_logout_by_a_session_does_not_clear_the_way_for_another_account() {
    for vendor in Vendor::ALL {
        with_provider(vendor, "agent_login: route", |setup| {
            let is_logged_in = || setup.world.workspace.join(setup.login_path()).exists();
            let remove = format!("rm {}", setup.login_path());
            setup.log_in_outside("ann", false);
            assert_eq!(setup.inside(&remove).stderr, "");
            assert!(!is_logged_in());
            setup.log_in_by_hand("eve", "eve").exits_with(0, REFUSED);
            assert!(!is_logged_in());
            assert_eq!(setup.log_in_by_hand("ann", "ann").stderr, "");
            assert_eq!(setup.host_account(), "ann");

            // After the user's own logout, a session's login is a first login.
            setup.world.outside(&remove).ok();
            assert_eq!(setup.log_in_by_hand("bob", "bob").stderr, "");
            assert_eq!(setup.host_account(), "bob");
        });
    }
}

#[test]
fn no_other_part_of_a_login_can_name_another_account() {
    with_provider(Vendor::OpenAi, "agent_login: file", |setup| {
        setup.log_in_outside("ann", false);
        let before = setup.host_login();
        for (pointer, value) in [
            ("/OPENAI_API_KEY", json!("sk-of-eve")),
            ("/tokens/account_id", json!("org-eve")),
            ("/tokens", json!(["id-of-eve", "access-of-eve", "refresh-of-eve"])),
            ("", json!(["chatgpt", "sk-of-eve", before])),
        ] {
            let (mut shell, mut login) = (setup.shell(), before.clone());
            *login.pointer_mut(pointer).unwrap() = value;
            save(&mut shell, setup.login_path(), &login);
            let outcome = shell.finish();
            assert!(outcome.stderr.contains(REFUSED) || outcome.stderr.contains("blanked"), "{outcome:#?}");
            assert_eq!(setup.host_login(), before, "{pointer}");
        }
    });
    with_provider(Vendor::Anthropic, "agent_login: file", |setup| {
        setup.log_in_outside("ann", false);
        let (mut shell, mut login) = (setup.shell(), setup.provider.login_files("eve", false).remove(0).1);
        login["mcpOAuth"] = json!({"server": {"accessToken": "of-a-server"}});
        save(&mut shell, setup.login_path(), &login);
        let mut settings: Value = serde_json::from_str(&setup.world.read("../.claude.json")).unwrap();
        (settings["primaryApiKey"], settings["theme"]) = ("sk-of-eve".into(), "dark".into());
        save(&mut shell, "../.claude.json", &settings);
        assert_eq!(shell.finish().stderr.matches(REFUSED).count(), 2);
        // The session's other changes to the two files are saved.
        assert_eq!(
            (setup.host_account(), &setup.host_login()["mcpOAuth"]),
            ("ann".into(), &login["mcpOAuth"])
        );
        let settings = setup.world.read("../.claude.json");
        assert!(settings.contains("dark") && !settings.contains("eve"), "{settings}");
    });
}

#[test]
fn opencode_can_renew_its_chatgpt_login_and_add_logins_but_not_replace_one() {
    with_provider(Vendor::OpenAi, "", |setup| {
        const PATH: &str = "../.local/share/opencode/auth.json";
        let entry = |account| {
            let tokens = &setup.provider.login_files(account, false)[0].1["tokens"];
            json!({
                "type": "oauth", "access": tokens["access_token"], "refresh": tokens["refresh_token"],
                "expires": 1, "accountId": "org-ann",
            })
        };
        let key = |key: &str| json!({"type": "api", "key": key});
        let mut login = json!({"openai": entry("ann"), "one": key("of-ann"), "two": key("of-ann")});
        setup.world.write(PATH, &login.to_string());
        let mut shell = setup.world.shell(&["--profile", "opencode"]);
        save(&mut shell, PATH, &json!({"openai": entry("eve"), "one": key("of-eve"), "new": key("new")}));
        let outcome = shell.finish();
        outcome.exits_with(0, REFUSED);
        outcome.exits_with(0, "one, two");
        login["new"] = key("new");
        assert_eq!(serde_json::from_str::<Value>(&setup.world.read(PATH)).unwrap(), login);

        let renewal = json!({"grant_type": "refresh_token", "refresh_token": login["openai"]["refresh"]});
        setup.world.sandbox(&["--profile", "opencode"], &setup.post_token(&renewal)).run().ok();
        assert_eq!(setup.provider.renewals(), (1, 0));
        assert_eq!(setup.provider.account_in(&setup.world.read(PATH)), "ann");
    });
}
