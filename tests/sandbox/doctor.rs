//! `airlock doctor`, and which backend `auto` picks on a machine that restricts namespaces.

use serde_json::{Value, json};

use crate::harness::{Outcome, RunExt, User, World};

/// Runs `script` as root of a user namespace in which no user, mount or network namespace can be created.
fn restricted(world: &World, script: &str) -> Outcome {
    let setup = "for kind in user mnt net; do echo 0 >/proc/sys/user/max_${kind}_namespaces; done; \
        trap 'airlock daemon stop' EXIT";
    world.command("unshare").args(["-Ur", "sh", "-ec", &format!("{setup}; {script}")]).run()
}

fn available(report: &Value) -> Value {
    ["namespaces", "bwrap", "landlock", "seatbelt"]
        .map(|name| report["backends"][name]["available"].clone())
        .into()
}

#[test]
fn doctor_tries_each_backend_and_starts_no_daemon() {
    for world in World::each() {
        let report = world.json(&["doctor"]);
        assert_eq!(available(&report), json!([true, true, true, false]));
        assert_eq!(report["limits"]["available"], world.user == User::Root);
        assert!(world.outside("airlock doctor").ok().contains("`airlock run` uses namespaces."));
        world.outside("airlock daemon status").exits_with(1, "no daemon");
        world.sandbox(&["--sandbox", "seatbelt"], "true").run().exits_with(125, "it is for macOS");
    }
}

#[test]
fn a_backend_trial_that_is_killed_leaves_no_folder() {
    for world in World::each() {
        // strace sends the signal after `mkdir` has succeeded.
        let outcome = world.outside(
            "strace -f -qq -e trace=/mkdir -e inject=/mkdir:signal=TERM airlock explain --sandbox landlock",
        );
        let mkdir_call =
            outcome.stderr.lines().find(|line| line.contains("airlock-probe-") && line.ends_with("= 0"));
        let folder =
            mkdir_call.and_then(|line| line.split('"').nth(1)).unwrap_or_else(|| panic!("{outcome:?}"));
        assert!(
            outcome.stderr.contains("killed by SIGTERM") && !std::path::Path::new(folder).exists(),
            "{outcome:?}"
        );
    }
}

#[test]
fn without_namespaces_the_error_gives_the_failed_operation_the_gaps_and_the_fix() {
    let world = World::new(User::Root);
    let report: Value = serde_json::from_str(restricted(&world, "airlock doctor --json").ok()).unwrap();
    assert_eq!(available(&report), json!([false, false, true, false]));
    assert!(report["backends"]["namespaces"]["fix"].as_str().unwrap().contains("max_"));
    let refused = restricted(&world, "airlock run touch ran");
    for message in
        ["the landlock backend cannot enforce", "cannot create the user and PID namespaces", "--accept-gaps"]
    {
        refused.exits_with(125, message);
    }
    assert!(!world.workspace.join("ran").exists());
    restricted(&world, "airlock run --sandbox namespaces --accept-gaps true")
        .exits_with(125, "does not work here");
    restricted(&world, "airlock run --accept-gaps cat ~/.netrc").exits_with(1, "Permission denied");
    let started = world.events("session.start").pop().unwrap();
    assert!(
        started["backend"] == "landlock" && started["passed_over"][1].to_string().contains("bwrap"),
        "{started}"
    );
}

#[test]
fn doctor_reports_a_masked_proc() {
    let world = World::new(User::Unprivileged);
    let script =
        "mount --bind /dev/null /proc/uptime; setpriv --reuid 1 --regid 1 --clear-groups airlock doctor";
    let outcome = world.command_as(User::Root, "unshare").args(["-m", "sh", "-ec", script]).run();
    assert!(
        outcome.ok().contains("leave /proc unmasked") && outcome.stdout.contains("uses landlock"),
        "{outcome:?}"
    );
}

/// A script replaces `apparmor_parser`, so that the test needs no AppArmor.
#[test]
fn fix_installs_an_apparmor_profile_only_for_a_program_that_only_root_can_replace() {
    let world = World::new(User::Root);
    let machine = r#"cp -a /etc etc; mount --bind etc /etc; mount -t tmpfs -o mode=755 none /opt
        cp ../../bin/airlock /opt
        mkdir -p sbin /etc/apparmor.d/abi
        printf '#!/bin/sh\ngrep -q userns "$3" && exit ${PARSER:-0}' >sbin/apparmor_parser
        chmod +x sbin/*; mount --bind sbin /usr/sbin; trap 'cat /etc/apparmor.d/opt.* 2>&- || true' EXIT"#;
    let fix = |script: &str| {
        world
            .command("unshare")
            .args(["-m", "sh", "-ec", &format!("rm -rf etc; {machine}; {script} doctor --fix")])
            .run()
    };
    let apparmor = "touch /etc/apparmor.d/abi/4.0";
    for (script, message) in [
        (format!("{apparmor}; airlock"), "sudo install -o root -g root -m 755"),
        (format!("{apparmor}; chmod g+w /opt; /opt/airlock"), "others can write /opt;"),
        (format!("{apparmor}; chown 1 /opt/airlock; /opt/airlock"), "others can write /opt/airlock"),
        (
            format!("{apparmor}; mkdir '/opt/*'; mv /opt/airlock '/opt/*'; '/opt/*/airlock'"),
            "has special characters",
        ),
        (format!("{apparmor}; setpriv --reuid 1 /opt/airlock"), "only root"),
        (format!("{apparmor}; PARSER=1 /opt/airlock"), "nothing is installed"),
        ("rm -f /etc/apparmor.d/abi/4.0; /opt/airlock".to_owned(), "no AppArmor 4"),
    ] {
        let outcome = fix(&script);
        outcome.exits_with(1, message);
        assert_eq!(outcome.stdout, "");
    }
    assert!(
        fix(&format!("{apparmor}; /opt/airlock"))
            .ok()
            .contains("profile opt.airlock /opt/airlock flags=(unconfined) {\n  userns,")
    );
}
