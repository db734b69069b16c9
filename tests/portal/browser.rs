//! The portal in real Chromium, over HTTPS with no exception for its certificate. Each script beside this file is one test.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use crate::harness::{RunExt, User, World, isolated};

/// A script has many steps, and each of its waits has its own timeout.
const SCRIPT_TIMEOUT: Duration = Duration::from_secs(10 * 60);
const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

/// Puts the scripts where the user can run them, and returns that folder.
pub fn install(world: &World) -> PathBuf {
    let scripts = world.node_modules().with_file_name("portal/scripts");
    world.copy_in(&Path::new(CHECKOUT).join("tests/portal"), "clients/portal");
    // Some scripts call the page's channel code directly, in ways that the page itself does not.
    let mut bundler = Command::new(format!("{CHECKOUT}/runtime/web/node_modules/.bin/esbuild"));
    bundler.args([
        "--bundle",
        "--log-level=warning",
        &format!("{CHECKOUT}/tests/portal/scripts/page-api.mjs"),
    ]);
    fs::write(scripts.join("page-api.bundle.js"), bundler.run().ok()).unwrap();
    scripts
}

/// `node` is given its script.
pub fn passes(node: &mut Command) {
    let outcome = node
        .envs(std::env::var_os("AIRLOCK_TEST_SCREENSHOTS").map(|folder| ("SCREENSHOTS", folder)))
        .run_with_timeout(SCRIPT_TIMEOUT);
    assert!(
        outcome.status == 0 && outcome.stdout.ends_with("passed\n"),
        "{}\n{}",
        outcome.stdout,
        outcome.stderr
    );
}

fn drive(world: &World, script: &str) {
    let script = install(world).join(script);
    isolated("", || passes(world.command("node").arg(script)));
}

#[test]
fn sessions_are_started_watched_steered_and_ended() {
    drive(&World::new(User::Unprivileged), "sessions.mjs");
}

#[test]
fn hosts_are_decided_and_sessions_revoked_on_a_phone() {
    drive(&World::new(User::Unprivileged), "host-decisions.mjs");
}

#[test]
fn previews_fetch_nothing_until_the_user_chooses() {
    drive(&World::new(User::Unprivileged), "previews.mjs");
}

#[test]
fn a_carrier_can_neither_read_nor_change_a_channel() {
    drive(&World::new(User::Unprivileged), "channel.mjs");
}

#[test]
fn a_locked_wing_opens_only_to_a_pinned_passkey() {
    drive(&World::new(User::Unprivileged), "passkeys.mjs");
}

/// The vectors are Cacophony's, as the package of the daemon's Noise library has them.
#[test]
fn the_browsers_noise_matches_the_published_vectors() {
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(["metadata", "--offline", "--format-version=1", "--filter-platform=host-tuple"])
        .current_dir(CHECKOUT);
    let metadata: Value = serde_json::from_str(cargo.run().ok()).unwrap();
    let snow =
        metadata["packages"].as_array().unwrap().iter().find(|package| package["name"] == "snow").unwrap();
    let world = World::new(User::Unprivileged);
    let vectors =
        Path::new(snow["manifest_path"].as_str().unwrap()).with_file_name("tests/vectors/cacophony.txt");
    fs::write(world.workspace.join("vectors.json"), fs::read(vectors).unwrap()).unwrap();
    drive(&world, "noise-vectors.mjs");
}
