//! The manual's recipe for AWS: credentials are renewed before they expire, and never served after.

use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::harness::{RunExt, User, World, wait_until, yaml_examples};

/// A fake `aws`. As a secret's source it prints the next line from a named pipe, so the test decides when each read
/// ends. As a tool it prints its key's id reversed, so that the id is not redacted.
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

/// Waits until the daemon reads the source, and supplies credentials that last `seconds`. Returns their expiry.
fn supply_credentials(world: &World, id: &str, seconds: i32) -> SystemTime {
    let script = format!(
        r#"exec 3>~/.aws/answers; end=$(($(date +%s) + {seconds})); echo $end
        printf '{{"AccessKeyId": "{id}", "SecretAccessKey": "key-{id}", %s, "Expiration": "%s"}}\n' \
            '"SessionToken": "token-{id}"' \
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
        let first = supply_credentials(&world, "FIRSTKEY", 14);
        assert_eq!(shell.eval(CALL), "FIRSTKEY");
        let second = supply_credentials(&world, "SECONDKEY", 8);
        assert!(SystemTime::now() < first);
        wait_until("the secret is renewed", || shell.eval(CALL) == "SECONDKEY");

        // The source supplies no new credentials before the expiry.
        wait_until("the second key expires", || SystemTime::now() >= second);
        let refusal = shell.eval(CALL);
        assert!(refusal.contains("has expired") && refusal.ends_with(" 125"), "{refusal}");
        supply_credentials(&world, "THIRDKEY", 900);
        wait_until("the secret is available again", || shell.eval(CALL) == "THIRDKEY");
    });
}

#[test]
fn credentials_that_have_already_expired_stop_the_launch() {
    for world in World::each() {
        set_up(&world);
        let mut launch = world.airlock(&["run", "true"]).background();
        supply_credentials(&world, "FIRSTKEY", -1);
        launch.wait().exits_with(125, "the secret AWS expired at");
        let mut launch = world.airlock(&["run", "true"]).background();
        supply_credentials(&world, "SECONDKEY", 900);
        launch.wait().ok();
    }
}
