//! A roost, its wings and their clients, each in its own network namespace, with a real OpenID provider and real
//! Chromium. Each test runs one script in `scripts/`.

use std::path::Path;

use crate::harness::{User, World, isolated};
use crate::portal::browser::{assert_script_passes, install_scripts};

fn run_script(script: &str) {
    let world = World::new(User::Root);
    install_scripts(&world);
    let scripts = world.copy_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/roost"), "clients/roost");
    let key = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    let certificates = format!(
        "cd ../..; {key} -subj /CN=test -keyout ca.key -out ca.pem
         {key} -subj /CN=roost.test -CA ca.pem -CAkey ca.key -keyout server.key -out server.pem \
             -addext basicConstraints=CA:FALSE -addext \
             subjectAltName=DNS:roost.test,DNS:id.test,DNS:github.test"
    );
    world.outside(&certificates).ok();
    isolated("10.8.0.1 roost.test id.test github.test", || {
        let mut node = world.command("node");
        node.current_dir(&world.root).env("NODE_EXTRA_CA_CERTS", world.root.join("ca.pem"));
        assert_script_passes(node.arg(scripts.join("scripts").join(script)));
    });
}

#[test]
fn a_roost_can_neither_read_nor_impersonate_the_wings_that_it_connects() {
    run_script("two-wings.mjs");
}

#[test]
fn a_wing_enforces_its_own_policy_on_remote_callers() {
    run_script("wing-policy.mjs");
}

#[test]
fn members_of_a_shared_wing_are_isolated_from_each_other() {
    run_script("shared-wing.mjs");
}

#[test]
fn mcp_over_http_needs_consent_and_has_the_same_bounds() {
    run_script("mcp-over-http.mjs");
}

#[test]
fn a_roost_with_no_provider_serves_one_user_on_loopback() {
    run_script("single-user.mjs");
}
