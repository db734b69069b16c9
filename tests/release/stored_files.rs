//! The files that released versions stored open whole. `fixtures/released/README.md` says how they were made.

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

/// What the released version printed.
fn shown(world: &World, name: &str) -> Value {
    serde_json::from_slice(&fs::read(world.root.join(format!("shown/{name}.json"))).unwrap()).unwrap()
}

/// The first key or item of `then` that `now` lacks. A later version may add more.
fn missing(now: &Value, then: &Value) -> Option<String> {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => then.iter().find_map(|(key, then)| {
            let lacking = now.get(key).map_or(Some(then.to_string()), |now| missing(now, then))?;
            Some(format!("{key}: {lacking}"))
        }),
        (Value::Array(now), Value::Array(then)) => {
            then.iter().find(|then| now.iter().all(|now| missing(now, then).is_some())).map(Value::to_string)
        }
        (Value::Number(now), Value::Number(then)) if now.as_f64() == then.as_f64() => None,
        _ => (now != then).then(|| then.to_string()),
    }
}

#[track_caller]
fn assert_includes(now: &Value, then: &Value) {
    assert_eq!(missing(now, then), None, "{now}");
}

#[test]
fn policies_bases_a_profile_and_their_approval_mean_what_they_did() {
    with_released_files(|world| {
        let then = shown(world, "explain-helper");
        assert_eq!((&then["trust"], &then["tools"][0]["name"]), (&json!("approved"), &json!("show")));
        assert_includes(&world.json(&["explain", "helper"]), &then);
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
        world.inside("true").ok();
        fs::remove_file(world.state.join("accepted-gaps.json")).unwrap();
        world.inside("true").exits_with(125, "no-landlock");
    });
}

#[test]
fn remembered_settings_reach_a_session_in_their_workspace_alone() {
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
fn the_audit_logs_are_shown_verified_and_continued() {
    with_released_files(|world| {
        assert_eq!(world.outside("airlock audit verify").ok(), shown(world, "audit-verify"));
        assert_includes(&world.json(&["session", "list", "--all"]), &shown(world, "session-list"));
        world.sandbox(&["--name", "later"], "true").run().ok();
        world.outside("airlock daemon stop; airlock audit verify").ok();
        let (now, then) = (world.events(""), shown(world, "daemon-logs"));
        let (old, new) = now.split_at(then.as_array().unwrap().len());
        assert_eq!(Value::from(old), then);
        assert!(new[0]["seq"] == old.len() + 1 && new.iter().any(|record| record["name"] == "later"));
        assert!(world.outside("airlock daemon logs").ok().contains("refused.example.test"));

        world.outside("sed -i s/refused.example/changed.example/ ~/.airlock/audit.log*").ok();
        world.outside("airlock audit verify").exits_with(1, "audit.log");
    });
}

/// The program reads neither of these again. They are the user's to play, and to recover from.
#[test]
fn recordings_and_unsaved_state_are_kept_and_recordings_keep_their_form() {
    with_released_files(|world| {
        let recording = |id: &str| -> Vec<Value> {
            let text = fs::read_to_string(world.state.join(format!("recordings/{id}.cast"))).unwrap();
            text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
        };
        let sessions = shown(world, "session-list");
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

/// The tokens would expire, so their deadlines are first moved on by their age.
fn start_roost(world: &World) -> Background {
    let script = "import sqlite3, sys
sqlite3.connect(sys.argv[1]).execute('UPDATE tokens SET expires = expires + unixepoch() - created').connection.commit()";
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
        let then = shown(world, "wing-status");
        assert_eq!((&then["locked"], then["passkeys"].as_array().unwrap().len()), (&json!(true), 2));
        assert_includes(&world.json(&["wing", "status"]), &then);
        wait_until("the roost lists it", || world.json(&["wing", "list"])[0]["online"] == true);
        assert_includes(&world.json(&["wing", "list"]), &shown(world, "wing-list"));

        // The refusal comes through the channel to the pinned key, and names the client's key.
        let mut client = world.airlock(&["mcp", "connect"]).background();
        let mut ask = |method: &str, params: Value| -> Value {
            client.send(&json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string());
            serde_json::from_str(&client.read_line()).unwrap()
        };
        let about = json!({"name": "test", "version": "1"});
        ask("initialize", json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": about}));
        let answer = ask("tools/call", json!({"name": "terminal_list", "arguments": {"wing": "laptop"}}));
        let link = shown(world, "locked").as_str().unwrap().rsplit(' ').next().unwrap().to_owned();
        assert!(link.contains("?approve=") && answer.to_string().contains(&link), "{answer}");
    });
}

#[test]
fn a_roost_keeps_its_providers_accounts_organisations_and_tokens() {
    with_released_files(|world| {
        let _roost = start_roost(world);
        assert_eq!(world.outside(&format!("curl -sS {ROOST}/auth/providers")).ok(), r#"["oidc","github"]"#);
        assert_includes(&world.json(&["org", "list"]), &shown(world, "org-list"));
        let mut tokens = shown(world, "token-list");
        assert_eq!(tokens.as_array().unwrap().len(), 4);
        for token in tokens.as_array_mut().unwrap() {
            token.as_object_mut().unwrap().retain(|key, value| key != "expires" || value.is_null());
        }
        assert_includes(&world.json(&["token", "list"]), &tokens);

        let refresh = shown(world, "mcp-token")["refresh_token"].as_str().unwrap().to_owned();
        let renew =
            format!("curl -sS {ROOST}/oauth/token -d grant_type=refresh_token -d refresh_token={refresh}");
        assert!(world.outside(&renew).ok().contains("access_token"));
        assert!(world.outside(&renew).ok().contains("invalid_grant"));
        // All that the roost has of Bob is his account.
        let forget = "AIRLOCK_DIR=~/roost airlock roost forget bob@example.test";
        world.outside(forget).ok();
        world.outside(forget).exits_with(1, "knows no bob@example.test");
    });
}
