//! This version reads every file that released versions stored, and loses nothing in them.
//! `fixtures/released/README.md` describes how the files were made.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Background, RunExt, User, World, isolated, wait_until};

const RELEASE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/released/b2b899a");
const ROOST: &str = "http://localhost:8081";

/// Runs `test` for each user, with the released files as the home folder. Approvals and remembered settings
/// belong to a path, so that folder is mounted where the files were made.
fn with_released_files(test: impl Fn(&World) + Sync) {
    for user in User::BOTH {
        isolated("", || {
            let mut world = World::new(user);
            // Git keeps neither these modes nor empty folders.
            let install = r#"cp -r "$0/home/." "$1"; cp -r "$0/shown" "$1/.."
                cd "$1"; mkdir -p scratch reference project/src; chown -R "$2:$2" .; chmod -R go= .
                mount -t tmpfs none /home; mkdir /home/user; mount --bind "$1" /home/user"#;
            let id = user.id().to_string();
            Command::new("sh").args(["-ec", install, RELEASE]).arg(&world.home).arg(id).run().ok();
            world.home = PathBuf::from("/home/user");
            (world.workspace, world.state) = (world.home.join("project"), world.home.join(".airlock"));
            world.outside("git init -q").ok();
            test(&world);
        });
    }
}

/// The saved output of a command of the released version.
fn released_output(world: &World, name: &str) -> Value {
    serde_json::from_slice(&fs::read(world.root.join(format!("shown/{name}.json"))).unwrap()).unwrap()
}

/// The first key or item of `released` that `current` lacks. A later version may add more.
fn missing(current: &Value, released: &Value) -> Option<String> {
    match (current, released) {
        (Value::Object(current), Value::Object(released)) => released.iter().find_map(|(key, released)| {
            let lacking =
                current.get(key).map_or(Some(released.to_string()), |current| missing(current, released))?;
            Some(format!("{key}: {lacking}"))
        }),
        (Value::Array(current), Value::Array(released)) => released
            .iter()
            .find(|released| current.iter().all(|current| missing(current, released).is_some()))
            .map(Value::to_string),
        (Value::Number(current), Value::Number(released)) if current.as_f64() == released.as_f64() => None,
        _ => (current != released).then(|| released.to_string()),
    }
}

#[track_caller]
fn assert_includes(current: &Value, released: &Value) {
    assert_eq!(missing(current, released), None, "{current}");
}

#[test]
fn released_policies_bases_profiles_and_approvals_keep_their_meaning() {
    with_released_files(|world| {
        let released = released_output(world, "explain-helper");
        assert_eq!((&released["trust"], &released["tools"][0]["name"]), (&json!("approved"), &json!("show")));
        assert_includes(&world.json(&["explain", "helper"]), &released);
        let script = "show KEY; echo $HELPER_UPDATES";
        assert_eq!(world.sandbox(&["--profile", "helper"], script).run().ok(), "[REDACTED:PAIR.KEY]\noff");

        world.outside("mv egg.yaml ~/old.yaml").ok();
        world.inside("true").exits_with(125, "trust --revoke");
        world.outside("sed s/project.example/other.example/ ~/old.yaml >egg.yaml").ok();
        world.inside("true").exits_with(125, "airlock trust");
    });
}

#[test]
fn an_accepted_gap_stays_accepted() {
    with_released_files(|world| {
        world.limit_landlock_version(0);
        // Without Landlock there is no write broker either, which is a gap that the release did not have.
        let outcome = world.inside("true");
        outcome.exits_with(125, "unbrokered");
        assert!(!outcome.stderr.contains("no-landlock"), "{outcome:?}");
        fs::remove_file(world.state.join("accepted-gaps.json")).unwrap();
        world.inside("true").exits_with(125, "no-landlock");
    });
}

#[test]
fn remembered_settings_reach_only_sessions_in_their_workspace() {
    with_released_files(|world| {
        let read = |folder: &str, profile: &str, file: &str| -> Value {
            let flags = ["-C", folder, "--profile", profile];
            let outcome = world.sandbox(&flags, &format!("cat {file} || echo {{}}")).run();
            serde_json::from_str(outcome.ok()).unwrap()
        };
        let remembered = |folder| {
            let claude = read(folder, "claude", "~/.claude.json");
            let helper = read(folder, "helper", "~/.helper/settings.json");
            json!([claude["projects"]["/home/user/project"]["hasTrustDialogAccepted"], helper["trusted"]])
        };
        for _ in 0..2 {
            assert_eq!(remembered("."), json!([true, "remembered-value"]));
        }
        assert_eq!(remembered("../scratch"), json!([null, null]));
    });
}

#[test]
fn released_audit_logs_can_be_shown_verified_and_continued() {
    with_released_files(|world| {
        assert_eq!(world.outside("airlock audit verify").ok(), released_output(world, "audit-verify"));
        assert_includes(&world.json(&["session", "list", "--all"]), &released_output(world, "session-list"));
        world.sandbox(&["--name", "later"], "true").run().ok();
        world.outside("airlock daemon stop; airlock audit verify").ok();
        let current = world.events("");
        let released = released_output(world, "daemon-logs");
        let (old, new) = current.split_at(released.as_array().unwrap().len());
        assert_eq!(Value::from(old), released);
        assert!(new[0]["seq"] == old.len() + 1 && new.iter().any(|record| record["name"] == "later"));
        assert!(world.outside("airlock daemon logs").ok().contains("refused.example.test"));

        world.outside("sed -i s/refused.example/changed.example/ ~/.airlock/audit.log*").ok();
        world.outside("airlock audit verify").exits_with(1, "audit.log");
    });
}

/// Airlock never reads these files again, but the user may play the recordings and recover the state.
#[test]
fn released_recordings_and_unsaved_state_are_kept() {
    with_released_files(|world| {
        let recording = |id: &str| -> Vec<Value> {
            let text = fs::read_to_string(world.state.join(format!("recordings/{id}.cast"))).unwrap();
            text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
        };
        let sessions = released_output(world, "session-list");
        let old = sessions.as_array().unwrap().iter().find(|session| session["name"] == "recorded").unwrap();
        let new = world.outside("airlock run -d --profile helper echo recorded-output");
        world.outside(&format!("airlock session wait {}; airlock daemon restart --force", new.ok())).ok();
        for lines in [old["id"].as_str().unwrap(), new.ok()].map(recording) {
            assert_includes(&lines[0], &json!({"version": 2, "width": 80, "height": 24}));
            assert_includes(&lines[1], &json!(["o", "recorded-output\r\n"]));
        }
        let unsaved = world.outside("cat ~/.airlock/stand-ins/*.unsaved/token.json");
        assert_eq!(unsaved.ok(), r#"{"token": "unsaved-login"}"#);
    });
}

#[test]
fn the_portal_serves_under_the_stored_authority() {
    with_released_files(|world| {
        world.outside("cp ~/.airlock/local-tls/ca.pem ~/released.pem").ok();
        let mut portal = world.airlock(&["serve", "--local", "--https"]).background();
        assert!(portal.read_line().starts_with("https://localhost:8443"));
        world.outside("curl -sS --cacert ~/released.pem https://localhost:8443/").ok();
        world.outside("curl -sS https://localhost:8443/").exits_with(60, "certificate");
    });
}

/// Starts the roost on the released database, after extending its tokens, which would have expired by now.
fn start_roost(world: &World) -> Background {
    let script = "import sqlite3, sys
sqlite3.connect(sys.argv[1]).execute('UPDATE tokens SET expires = expires + unixepoch() - \
        created').connection.commit()";
    let state = world.home.join("roost");
    world.command("python3").args(["-c", script]).arg(state.join("roost.db")).run().ok();
    let mut roost = world.airlock(&["roost", "start"]).env("AIRLOCK_DIR", state).background();
    assert_eq!(roost.read_line(), format!("serving {ROOST} on localhost:8081"));
    roost
}

#[test]
fn a_wing_and_its_client_keep_their_settings_keys_pins_passkeys_and_tokens() {
    with_released_files(|world| {
        let _roost = start_roost(world);
        world.outside("airlock wing start").ok();
        wait_until("the wing is online", || world.json(&["wing", "status"])["uplink"]["connected"] == true);
        let released = released_output(world, "wing-status");
        assert_eq!((&released["locked"], released["passkeys"].as_array().unwrap().len()), (&json!(true), 2));
        assert_includes(&world.json(&["wing", "status"]), &released);
        wait_until("the roost lists the wing", || world.json(&["wing", "list"])[0]["online"] == true);
        assert_includes(&world.json(&["wing", "list"]), &released_output(world, "wing-list"));

        // The refusal comes through the channel to the pinned key, and names the client's key.
        let mut client = world.airlock(&["mcp", "connect"]).background();
        let mut request = |method: &str, params: Value| -> Value {
            client.send(&json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string());
            serde_json::from_str(&client.read_line()).unwrap()
        };
        let client_info = json!({"name": "test", "version": "1"});
        request(
            "initialize",
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client_info}),
        );
        let response =
            request("tools/call", json!({"name": "terminal_list", "arguments": {"wing": "laptop"}}));
        let link = released_output(world, "locked").as_str().unwrap().rsplit(' ').next().unwrap().to_owned();
        assert!(link.contains("?approve=") && response.to_string().contains(&link), "{response}");
    });
}

#[test]
fn a_roost_keeps_its_providers_accounts_organisations_and_tokens() {
    with_released_files(|world| {
        let _roost = start_roost(world);
        assert_eq!(world.outside(&format!("curl -sS {ROOST}/auth/providers")).ok(), r#"["oidc","github"]"#);
        assert_includes(&world.json(&["org", "list"]), &released_output(world, "org-list"));
        let mut tokens = released_output(world, "token-list");
        assert_eq!(tokens.as_array().unwrap().len(), 4);
        for token in tokens.as_array_mut().unwrap() {
            token.as_object_mut().unwrap().retain(|key, value| key != "expires" || value.is_null());
        }
        assert_includes(&world.json(&["token", "list"]), &tokens);

        let refresh = released_output(world, "mcp-token")["refresh_token"].as_str().unwrap().to_owned();
        let renew =
            format!("curl -sS {ROOST}/oauth/token -d grant_type=refresh_token -d refresh_token={refresh}");
        assert!(world.outside(&renew).ok().contains("access_token"));
        assert!(world.outside(&renew).ok().contains("invalid_grant"));
        // Bob has only an account, so forgetting him is the only way to show that the account was loaded.
        let forget = "AIRLOCK_DIR=~/roost airlock roost forget bob@example.test";
        world.outside(forget).ok();
        world.outside(forget).exits_with(1, "has no user bob@example.test");
    });
}
