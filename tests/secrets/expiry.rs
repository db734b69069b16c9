//! The manual's recipe for AWS: credentials are renewed before they expire, and never served after.

use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::harness::{RunExt, User, World, wait_until, yaml_examples};

/// In place of `aws`. As a source it prints the next line of a named pipe, so the test decides when each
/// read ends. As a tool it prints its key's id in a form that is not redacted.
const AWS: &str = r#"#!/bin/sh
if [ "$1" = configure ]; then head -n 1 ~/.aws/answers; else echo "$AWS_ACCESS_KEY_ID" | rev; fi"#;
const CALL: &str = "{ aws sts get-caller-identity || echo $? | rev; } | rev";

fn set_up(world: &World) {
    let recipes = yaml_examples("docs/secrets.md");
    let recipe = recipes.iter().find(|text| text.contains("export-credentials")).unwrap();
    world.user_policy(&recipe.replace("    expires:", "    timeout: 5m\n    expires:"));
    std::fs::write(world.root.join("bin/aws"), AWS).unwrap();
    std::fs::set_permissions(world.root.join("bin/aws"), PermissionsExt::from_mode(0o755)).unwrap();
    world.outside("mkfifo ~/.aws/answers").ok();
}

/// Waits until the daemon reads the source, and answers with credentials that last `seconds` from then.
fn answer(world: &World, id: &str, seconds: i32) -> SystemTime {
    let script = format!(
        r#"exec 3>~/.aws/answers; end=$(($(date +%s) + {seconds})); echo $end
        printf '{{"AccessKeyId": "{id}", "SecretAccessKey": "key-{id}", "SessionToken": "token-{id}", "Expiration": "%s"}}\n' \
            "$(TZ=UTC+8 date -Iseconds -d @$end)" >&3"#
    );
    let outcome = world.command("timeout").args(["60", "sh", "-ec", &script]).run();
    UNIX_EPOCH + Duration::from_secs(outcome.ok().parse().unwrap())
}

#[test]
fn a_secret_is_renewed_before_it_expires_and_never_served_after() {
    User::both_in_parallel(|user| {
        let world = World::new(user);
        set_up(&world);
        let mut shell = world.airlock(&["run", "sh"]).background();
        let first = answer(&world, "FIRSTKEY", 14);
        assert_eq!(shell.eval(CALL), "FIRSTKEY");
        let second = answer(&world, "SECONDKEY", 8);
        assert!(SystemTime::now() < first);
        wait_until("it is renewed", || shell.eval(CALL) == "SECONDKEY");

        // The source gives no answer in time.
        wait_until("the second key expires", || SystemTime::now() >= second);
        let refusal = shell.eval(CALL);
        assert!(refusal.contains("has expired") && refusal.ends_with(" 125"), "{refusal}");
        answer(&world, "THIRDKEY", 900);
        wait_until("it has recovered", || shell.eval(CALL) == "THIRDKEY");
    });
}

#[test]
fn credentials_that_have_already_expired_stop_the_launch() {
    for world in World::each() {
        set_up(&world);
        let mut launch = world.airlock(&["run", "true"]).background();
        answer(&world, "FIRSTKEY", -1);
        launch.wait().exits_with(125, "the secret AWS expired at");
        let mut launch = world.airlock(&["run", "true"]).background();
        answer(&world, "SECONDKEY", 900);
        launch.wait().ok();
    }
}
