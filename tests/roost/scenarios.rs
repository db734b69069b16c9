//! A roost, its wings and their clients, each in a network namespace of its own, with a real OpenID provider and real
//! Chromium. Each script here but `harness.mjs` and `providers.mjs` is one test.

use std::path::Path;

use crate::harness::{User, World, isolated};
use crate::portal::browser::{install, passes};

fn drive(script: &str) {
    let world = World::new(User::Root);
    install(&world);
    let scripts = world.copy_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/roost"), "clients/roost");
    let key = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    let certificates = format!(
        "cd ../..; {key} -subj /CN=test -keyout ca.key -out ca.pem
         {key} -subj /CN=roost.test -CA ca.pem -CAkey ca.key -keyout server.key -out server.pem \
             -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:roost.test,DNS:id.test,DNS:github.test"
    );
    world.outside(&certificates).ok();
    isolated("10.8.0.1 roost.test id.test github.test", || {
        let mut node = world.command("node");
        node.current_dir(&world.root).env("NODE_EXTRA_CA_CERTS", world.root.join("ca.pem"));
        passes(node.arg(scripts.join("scripts").join(script)));
    });
}

#[test]
fn two_wings_are_reached_through_a_roost_that_can_neither_read_nor_replace_them() {
    drive("two-wings.mjs");
}

#[test]
fn a_wing_holds_remote_callers_to_its_own_policy() {
    drive("wing-policy.mjs");
}

#[test]
fn members_of_a_shared_wing_are_kept_apart_and_can_be_removed() {
    drive("shared-wing.mjs");
}

#[test]
fn mcp_over_http_needs_consent_and_has_the_same_bounds() {
    drive("mcp-over-http.mjs");
}

#[test]
fn a_roost_with_no_provider_is_one_users_on_loopback() {
    drive("single-user.mjs");
}
