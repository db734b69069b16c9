//! With a routed login, a session has only placeholders, and the real tokens stay in the user's file.

use serde_json::json;

use super::{Setup, Vendor, json_field, with_provider};
use crate::harness::{CANARY, wait_until};

const WHOAMI: &str = r#"curl -sS -H "Authorization: Bearer $access" https://chatgpt.com/whoami"#;

/// A script that reads the tokens of Codex's login into variables.
fn read_tokens() -> String {
    let read = |name| format!("{name}=$(<~/.codex/auth.json {})", json_field(&format!("{name}_token")));
    ["access", "refresh", "id"].map(read).join("; ")
}

fn renew(setup: &Setup) -> String {
    setup.post_token(&json!({"grant_type": "refresh_token", "refresh_token": "$refresh"}))
}

#[test]
fn no_token_or_key_is_readable_inside_unless_agent_login_is_file() {
    for vendor in Vendor::ALL {
        with_provider(vendor, "agent_login: route", |setup| {
            setup.log_in_outside("ann", false);
            let (world, key) = (&setup.world, setup.provider.issue_key("ann"));
            world.outside(&format!("cp {0} {0}.bak", setup.login_path())).ok();
            match vendor {
                Vendor::OpenAi => {
                    let mut login = setup.host_login();
                    login["OPENAI_API_KEY"] = key.into();
                    world.write(setup.login_path(), &login.to_string());
                }
                Vendor::Anthropic => {
                    world.write("../.claude.json", &json!({"primaryApiKey": key}).to_string())
                }
                Vendor::Google => world.write("../.gemini/gemini-credentials.json", &key),
            }
            let before = world.read(setup.login_path());
            let search = format!("grep -Rs -o -h {CANARY}- ~/.{}* | wc -l", vendor.agent());
            let outcome = setup.inside(&format!("grep -q stand-in {}; {search}", setup.login_path()));
            assert_eq!((outcome.ok(), outcome.stderr.as_str()), ("0", ""));
            assert_eq!(world.read(setup.login_path()), before);

            setup.set_policy("agent_login: file");
            assert!(setup.inside(&search).ok().parse::<u32>().unwrap() >= 4);
        });
    }
}

#[test]
fn a_placeholder_becomes_its_token_only_where_that_token_belongs() {
    with_provider(Vendor::OpenAi, "domains: other.test", |setup| {
        setup.log_in_outside("ann", false);
        let mut shell = setup.shell();
        let mut run = |script: &str| shell.eval(&format!("{}; {script}", read_tokens()));
        assert_eq!(run(WHOAMI), "ann");
        let echo = run(&WHOAMI.replace("whoami", "echo -H \"X-Other: $access\""));
        assert!(echo.contains("Bearer [REDACTED:$LOGIN]") && echo.contains("stand-in"), "{echo}");
        for elsewhere in [
            WHOAMI.replace("chatgpt.com", "other.test"),
            WHOAMI.replace("$access", "$refresh"),
            WHOAMI.replace("$access", "$id"),
        ] {
            assert!(run(&elsewhere).contains("unauthorized"), "{elsewhere}");
        }
        assert_eq!(setup.provider.server.request_heads().matches(CANARY).count(), 2);

        // The mock echoes the parameters of a request that it refuses.
        let echo = run(&setup
            .post_token(&json!({"grant_type": "other", "refresh_token": "$refresh", "note": "$access"})));
        assert_eq!((echo.matches("stand-in").count(), echo.contains("REDACTED")), (2, false), "{echo}");
        for ambiguous in [
            format!("{}?grant_type=authorization_code", renew(setup)),
            setup.post_token(
                &json!({"grant_type": "refresh_token", "refresh_token": "$refresh", "code": "c"}),
            ),
            format!("{} -H 'Content-Encoding: gzip'", renew(setup)),
        ] {
            assert!(run(&ambiguous).contains("this endpoint handles the agent's login"), "{ambiguous}");
        }
        assert_eq!(setup.provider.renewals(), (0, 0));
        let renewed = run(&renew(setup));
        assert_eq!((renewed.matches("stand-in").count(), renewed.contains(CANARY)), (3, false), "{renewed}");
    });
}

#[test]
fn sessions_that_renew_together_use_the_refresh_token_once() {
    with_provider(Vendor::OpenAi, "", |setup| {
        setup.log_in_outside("ann", true);
        let mut shells = ["namespaces", "bwrap", "landlock"]
            .map(|backend| setup.world.shell(&["--profile", "codex", "--sandbox", backend, "--accept-gaps"]));
        let paused = setup.provider.token_endpoint.lock().unwrap();
        for shell in &mut shells {
            shell.send(&format!(
                "{}; access=$({} | {}); {WHOAMI}; echo",
                read_tokens(),
                renew(setup),
                json_field("access_token")
            ));
        }
        wait_until("every session has sent its renewal", || setup.world.events("net.request").len() == 3);
        drop(paused);
        for shell in &mut shells {
            assert_eq!(shell.read_line(), "ann");
            assert_eq!(shell.finish().stderr, "");
        }
        assert_eq!((setup.provider.renewals(), setup.host_account()), ((1, 0), "ann".into()));
    });
}

#[test]
fn a_renewal_reaches_the_host_even_if_its_client_is_gone() {
    with_provider(Vendor::OpenAi, "", |setup| {
        setup.log_in_outside("ann", true);
        let (before, mut shell) = (setup.host_login(), setup.shell());
        let paused = setup.provider.token_endpoint.lock().unwrap();
        shell.send(&format!("{}; {} &", read_tokens(), renew(setup)));
        wait_until("the provider has the renewal", || {
            setup.provider.server.request_heads().contains("/token")
        });
        shell.send("kill $!; wait; echo killed");
        assert_eq!(shell.read_line(), "killed");
        drop(paused);
        wait_until("the host has the new tokens", || setup.host_login() != before);
        assert_eq!(setup.host_account(), "ann");
    });
}

#[test]
fn a_placeholder_is_never_written_to_the_hosts_file() {
    with_provider(Vendor::OpenAi, "", |setup| {
        setup.log_in_outside("ann", false);
        let before = setup.host_login();
        for edit in [
            "s/refresh_token-/refresh_token-0/".to_owned(),
            "s/\\\"auth_mode\\\"/\\\"copy\\\": \\\"$access\\\", &/".to_owned(),
            "s/\\\"OPENAI_API_KEY\\\": null/\\\"OPENAI_API_KEY\\\": \\\"$refresh\\\"/".to_owned(),
        ] {
            let edit =
                format!("cp auth.json /tmp; sed -i \"{edit}\" auth.json; ! cmp -s auth.json /tmp/auth.json");
            setup.inside(&format!("{}; cd ~/.codex; {edit}", read_tokens())).ok();
            assert_eq!(setup.host_login(), before);
        }
        // A copy from before a renewal does not bring the old tokens back.
        let restore = format!("cp ~/.codex/auth.json /tmp; {} >/dev/null", renew(setup));
        let wait = "while cmp -s /tmp/auth.json ~/.codex/auth.json; do sleep 0.01; done";
        setup.inside(&format!("{}; {restore}; {wait}; cp /tmp/auth.json ~/.codex", read_tokens())).ok();
        assert_eq!(setup.host_account(), "ann");

        assert_eq!(
            setup
                .inside("sed -i 's/\"last_refresh\": \"..../\"last_refresh\": \"1999/' ~/.codex/auth.json")
                .stderr,
            ""
        );
        assert!(setup.host_login()["last_refresh"].as_str().unwrap().starts_with("1999"));
        assert_eq!(setup.host_account(), "ann");
    });
}

#[test]
fn a_logout_on_the_host_ends_a_sessions_use_of_the_login_and_a_reload_does_not() {
    with_provider(Vendor::OpenAi, "", |setup| {
        setup.log_in_outside("ann", false);
        let mut shell = setup.world.shell(&["--name", "s", "--profile", "codex"]);
        shell.send(&read_tokens());
        setup.set_policy("agent_login: file");
        setup.world.outside("airlock session reload s").exits_with(0, "the change to agent_login");
        assert_eq!(shell.eval(WHOAMI), "ann");
        setup.world.outside("rm ~/.codex/auth.json").ok();
        assert!(shell.eval(WHOAMI).contains("unauthorized"));
        assert!(shell.eval(&renew(setup)).contains("the host is logged out"));
    });
}

#[test]
fn an_api_key_that_is_made_inside_reaches_only_the_host() {
    with_provider(Vendor::Anthropic, "agent_login: route", |setup| {
        setup.log_in_outside("ann", false);
        let outcome = setup.inside(&format!(
            r#"access=$(<~/.claude/.credentials.json {})
               key=$(curl -sS -X POST -H "Authorization: Bearer $access" \
                   https://api.anthropic.com/api/oauth/claude_cli/create_api_key | {})
               sed -i "1s/{{/{{\"primaryApiKey\": \"$key\", /" ~/.claude/.claude.json
               curl -sS -H "x-api-key: $key" https://api.anthropic.com/whoami; echo " $key""#,
            json_field("accessToken"),
            json_field("raw_key")
        ));
        assert!(
            outcome.ok().starts_with("ann airlock-stand-in-for-") && outcome.stderr.is_empty(),
            "{outcome:#?}"
        );
        let settings = setup.world.read("../.claude.json");
        assert!(
            settings.contains(&format!("sk-key-{CANARY}")) && !settings.contains("stand-in"),
            "{settings}"
        );
    });
}

#[test]
fn a_login_that_cannot_be_given_placeholders_is_not_shown() {
    with_provider(Vendor::OpenAi, "", |setup| {
        let (world, path) = (&setup.world, setup.login_path());
        world.write(path, &format!(r#"{{"tokens": {{"access_token": "{CANARY}", "#));
        assert_eq!(setup.inside("cat ~/.codex/auth.json").ok(), "");
        assert!(world.read(path).contains(CANARY));

        world.write(path, &json!({"bedrock_api_key": {"api_key": CANARY}}).to_string());
        setup.inside("true").exits_with(125, "set network: {agent_login: file}");

        setup.log_in_outside("ann", false);
        let with = |policy: &str| {
            let script = "airlock run --profile codex --policy ~/policy.yaml cat ~/.codex/auth.json";
            world.write("../policy.yaml", policy);
            world.outside(script)
        };
        for rule in ["deny-write:~/.codex", "ro:~/.codex/auth.json"] {
            with(&format!("fs: ['{rule}']"))
                .exits_with(125, "would show this file with the agent's real login");
            assert!(with(&format!("fs: ['{rule}']\nnetwork: {{agent_login: file}}")).ok().contains(CANARY));
        }
        with("fs: ['deny:~/.codex/auth.json']").fails_with(crate::harness::NOT_FOUND);
    });
}

#[test]
fn a_routed_session_gets_no_login_to_an_mcp_server_and_the_host_keeps_it() {
    with_provider(Vendor::Anthropic, "agent_login: route", |setup| {
        setup.log_in_outside("ann", false);
        let mut login = setup.host_login();
        (login["mcpOAuth"], login["deviceToken"]) =
            (json!({"server": {"accessToken": CANARY}}), CANARY.into());
        setup.world.write(setup.login_path(), &login.to_string());
        let edit = r#"sed -i 's/"max"/"pro"/; 1s/{/{"mcpOAuth": {"server": {"accessToken": "new"}},/'"#;
        let outcome = setup.inside(&format!("cat {0}; {edit} {0}", setup.login_path()));
        outcome.exits_with(0, "mcpOAuth.server");
        assert!(!outcome.stdout.contains(CANARY), "{outcome:#?}");
        login["claudeAiOauth"]["subscriptionType"] = "pro".into();
        assert_eq!(setup.host_login(), login);

        assert_eq!(setup.inside(&format!("rm {}", setup.login_path())).stderr, "");
        login.as_object_mut().unwrap().remove("claudeAiOauth");
        assert_eq!(setup.host_login(), login);
    });
}

#[test]
fn a_program_with_a_credential_of_its_own_gets_real_tokens_for_that() {
    with_provider(Vendor::Google, "agent_login: route", |setup| {
        setup.log_in_outside("ann", false);
        let (before, own) = (setup.host_login(), setup.provider.login_files("robot", false).remove(0).1);
        let request = json!({"grant_type": "refresh_token", "refresh_token": own["refresh_token"]});
        assert!(setup.inside(&setup.post_token(&request)).ok().contains(&format!("access-{CANARY}")));
        assert_eq!(setup.host_login(), before);
    });
}

#[test]
fn a_key_that_is_typed_inside_as_the_first_login_is_replaced_once_it_is_saved() {
    with_provider(Vendor::OpenAi, "", |setup| {
        let (mut shell, key) = (setup.shell(), setup.provider.issue_key("ann"));
        shell.eval(&format!("echo '{}' >~/.codex/auth.json", json!({"OPENAI_API_KEY": key})));
        wait_until("the copy has no key", || shell.eval("cat ~/.codex/auth.json").contains("stand-in"));
        let read_key = format!("access=$(<~/.codex/auth.json {})", json_field("OPENAI_API_KEY"));
        assert_eq!(shell.eval(&format!("{read_key}; {WHOAMI}")), "ann");
        assert_eq!(
            (shell.finish().stderr.as_str(), &setup.host_login()["OPENAI_API_KEY"]),
            ("", &json!(key))
        );
    });
}
